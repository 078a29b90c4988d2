//! A linear layer with very few outputs, as dot products. The general kernel would leave most lanes empty.

use pulp::{Simd, WithSimd};

use super::Tile;
use super::lookahead::Lookahead;
use super::tail::Tail;
use crate::base::aligned::{Aligned, LINE};
use crate::ir::Linear;

/// The most outputs that this kernel is used for. Values this narrow are stored without padding.
pub(super) const MAX_OUTPUTS: usize = 3;

pub(super) struct NarrowLinear {
    /// Each output's weights, padded with zeros to whole cache lines.
    weights: Aligned,
    /// With no negative zero, so that no result is one.
    bias: Vec<f32>,
    inputs: usize,
}

impl NarrowLinear {
    pub fn new(linear: &Linear) -> Self {
        let inputs = linear.inputs();
        let padded = inputs.next_multiple_of(LINE);
        let mut weights = Aligned::zeroed(padded * linear.outputs());
        for (to, from) in weights.chunks_exact_mut(padded).zip(linear.weights.chunks_exact(inputs)) {
            to[..inputs].copy_from_slice(from);
        }
        Self { weights, bias: linear.bias.iter().map(|bias| bias + 0.0).collect(), inputs }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.weights[..]) + size_of_val(&self.bias[..])
    }
}

pub(super) struct DotProducts<'a, 'next> {
    pub layer: &'a NarrowLinear,
    pub input: Tile<'a>,
    pub output: &'a mut [f32],
    pub next_rows: &'a mut Lookahead<'next>,
}

impl WithSimd for DotProducts<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.layer.bias.len() {
            1 => self.run::<S, 1>(simd),
            2 => self.run::<S, 2>(simd),
            _ => self.run::<S, MAX_OUTPUTS>(simd),
        }
    }
}

impl DotProducts<'_, '_> {
    #[inline(always)]
    fn run<S: Simd, const OUTPUTS: usize>(self, simd: S) {
        let Self { layer, input, output, next_rows } = self;
        let (inputs, mut ahead, tail) = (layer.inputs, *next_rows, Tail::<S>::new::<f32>(layer.inputs));
        let (mut whole, mut last) = ([&[][..]; OUTPUTS], [simd.splat_f32s(0.0); OUTPUTS]);
        for column in 0..OUTPUTS {
            let weights = &layer.weights[column * inputs.next_multiple_of(LINE)..][..inputs];
            (whole[column], last[column]) =
                (&S::as_simd_f32s(weights).0[..inputs / S::F32_LANES], tail.load(simd, weights));
        }
        let bias: [f32; OUTPUTS] = layer.bias.as_chunks().0[0];
        for (row, results) in output.as_chunks_mut::<OUTPUTS>().0[..input.rows].iter_mut().enumerate() {
            ahead.fetch(inputs.div_ceil(LINE));
            let operands = &input.values[row * input.stride..][..inputs];
            let mut sums = [simd.splat_f32s(0.0); OUTPUTS];
            for (position, &operand) in
                S::as_simd_f32s(operands).0[..inputs / S::F32_LANES].iter().enumerate()
            {
                for column in 0..OUTPUTS {
                    sums[column] = simd.mul_add_e_f32s(operand, whole[column][position], sums[column]);
                }
            }
            for column in 0..OUTPUTS {
                if tail.exists() {
                    sums[column] = simd.mul_add_e_f32s(tail.load(simd, operands), last[column], sums[column]);
                }
                let lanes = bytemuck::cast_slice_mut(&mut sums[column..=column]);
                results[column] = sum_by_halves(lanes, |a: f32, b| a + b) + bias[column];
            }
        }
        *next_rows = ahead;
    }
}

/// Adds the second half of `terms` to the first, until one is left. There are up to 16, and a power of two.
#[inline(always)]
pub(crate) fn sum_by_halves<T: Copy>(terms: &mut [T], add: impl Fn(T, T) -> T) -> T {
    macro_rules! fold {
        ($($half:literal)*) => {$(
            if terms.len() > $half {
                for index in 0..$half {
                    terms[index] = add(terms[index], terms[index + $half]);
                }
            }
        )*};
    }
    fold!(8 4 2 1);
    terms[0]
}
