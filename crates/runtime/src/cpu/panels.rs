//! The matrix kernel for a block of rows that lie across the lanes of a few vectors. Weights are broadcast.

use pulp::Simd;

use super::isa::Isa;
use super::linear::finish;
use crate::ir::Linear;

/// A linear layer, as panels of a few outputs. Each has its number of outputs, and then their biases followed by their
/// weights for one input after another.
pub(super) struct Panels(Vec<(usize, Vec<f32>)>);

/// The vectors of rows in a block, and the most outputs of a panel. Their sums fill three quarters of the registers.
pub(super) const fn block_shape(registers: usize) -> (usize, usize) {
    if registers >= 32 { (3, 8) } else { (2, 6) }
}

pub(super) fn block_rows(isa: Isa) -> usize {
    let (lanes, registers) = isa.lanes_and_registers();
    lanes * block_shape(registers).0
}

impl Panels {
    pub fn new(isa: Isa, linear: &Linear) -> Self {
        let mut outputs = linear.bias.iter().copied().zip(linear.weights.chunks_exact(linear.inputs()));
        // Nearly equal panels, because a thin one has too few sums to keep the processor busy.
        let count = linear.outputs().div_ceil(block_shape(isa.lanes_and_registers().1).1);
        let panel = |index: usize| {
            let outputs: Vec<_> = outputs.by_ref().take((linear.outputs() + index) / count).collect();
            let weights = (0..linear.inputs()).flat_map(|input| outputs.iter().map(move |own| own.1[input]));
            (outputs.len(), outputs.iter().map(|own| own.0).chain(weights).collect())
        };
        Self((0..count).map(panel).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|panel| size_of_val(&panel.1[..])).sum()
    }

    /// From an entry of `operands` for each input to one of `results` for each output. Returns the number of outputs.
    #[inline(always)]
    pub fn multiply<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        operands: impl Iterator<Item = [S::f32s; VECTORS]> + Clone,
        relu: bool,
        results: &mut [[S::f32s; VECTORS]],
        mut before_each_panel: impl FnMut(),
    ) -> usize {
        let mut done = 0;
        for (outputs, weights) in &self.0 {
            before_each_panel();
            let results = &mut results[done..];
            macro_rules! run {
                ($($outputs:literal)*) => {
                    match outputs {
                        $($outputs => panel::<S, VECTORS, $outputs>(simd, operands.clone(), weights, relu, results),)*
                        _ => unreachable!("a panel has {outputs} outputs"),
                    }
                };
            }
            run!(1 2 3 4 5 6 7 8);
            done += outputs;
        }
        done
    }
}

/// Computes the first `OUTPUTS` of `results` in registers.
#[inline(always)]
fn panel<S: Simd, const VECTORS: usize, const OUTPUTS: usize>(
    simd: S,
    operands: impl Iterator<Item = [S::f32s; VECTORS]>,
    weights: &[f32],
    relu: bool,
    results: &mut [[S::f32s; VECTORS]],
) {
    let weights = weights.as_chunks::<OUTPUTS>().0;
    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; OUTPUTS];
    for (sums, &bias) in sums.iter_mut().zip(&weights[0]) {
        *sums = [simd.splat_f32s(bias); VECTORS];
    }
    for (operands, weights) in operands.zip(&weights[1..]) {
        for (sums, &weight) in sums.iter_mut().zip(weights) {
            for (sum, operand) in sums.iter_mut().zip(operands) {
                *sum = simd.mul_add_e_f32s(operand, simd.splat_f32s(weight), *sum);
            }
        }
    }
    finish(simd, sums.as_flattened_mut(), relu);
    // Indices, because an iterator would make the compiler copy the sums through the stack.
    let results = &mut results.as_chunks_mut::<OUTPUTS>().0[0];
    for output in 0..OUTPUTS {
        for vector in 0..VECTORS {
            results[output][vector] = sums[output][vector];
        }
    }
}
