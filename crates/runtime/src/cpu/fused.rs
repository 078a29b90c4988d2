//! Runs all the layers of a small network on one block of rows, which stays in the level 1 cache.
//!
//! Each lane of a vector holds one row, and weights are broadcast. So no width is padded, nothing is summed across lanes,
//! and features that come as columns need no transposing. Products are added in the order of the kernels for one layer,
//! so the results are equal, and those kernels take the rows that do not fill a block.

use pulp::{Simd, WithSimd};

use super::elementwise::Activate;
use super::isa::Isa;
use super::layer::Layer;
use super::lookahead::Lookahead;
use super::narrow::{self, sum_by_halves};
use super::panels::{Panels, block_rows, block_shape};
use super::transpose::transpose_tile;
use super::{Cpu, Tile};
use crate::base::aligned::LINE;
use crate::ir::{Activation, Graph, Linear, Op};

/// The most values of a row at any layer. Wider rows would not stay in cache.
const MOST_WIDTH: usize = 320;
/// From this many vectors of outputs on, a layer after a ReLU gains more by skipping zeros.
const SKIPPING_VECTORS: usize = 8;
/// Transposing a feature takes about as long as this many multiply-adds.
const TRANSPOSING_WORK: usize = 8;

pub(super) struct FusedLayers {
    isa: Isa,
    layers: Vec<(Operation, Activation)>,
    features: usize,
    outputs: usize,
    widest: usize,
    /// The multiply-adds of a row that the kernels for one layer spend on padding.
    padding: usize,
}

enum Operation {
    Panels(Panels),
    /// Each output's bias and weights.
    Narrow(Vec<(f32, Vec<f32>)>),
    /// Each value's scale and shift.
    Affine(Vec<[f32; 2]>),
    Identity,
}

/// The rows that are to be scored.
#[derive(Clone, Copy)]
pub(super) enum Features<'a> {
    Rows(&'a [f32]),
    Columns(&'a [&'a [f32]]),
}

impl FusedLayers {
    /// The chain of operators at the start of `graph`, if it has all of the linear layers and they are small.
    pub fn of(cpu: Cpu, graph: &Graph) -> Option<Self> {
        let (lanes, _) = cpu.isa.lanes_and_registers();
        let length = graph.nodes.iter().rposition(|node| matches!(node.op, Op::Linear(_)))?;
        let (chain, rest) = graph.nodes.split_at(length + 1);
        let widest = chain.iter().map(|node| node.width()).max()?;
        let is_read_later = rest.iter().flat_map(|node| &node.inputs).any(|&input| input < length);
        if lanes == 1 || widest > MOST_WIDTH || is_read_later || graph.output < length {
            return None;
        }
        let mut layers: Vec<(Operation, Activation)> = Vec::new();
        for (id, node) in chain.iter().enumerate().skip(1) {
            let follows_relu = layers.last().is_some_and(|layer| layer.1 == Activation::Relu);
            layers.push(match &node.op {
                _ if node.inputs != [id - 1] => return None,
                Op::Linear(linear) if Layer::rounds(cpu, graph, id, crate::ir::AnyLinear::Plain(linear)) => {
                    return None;
                }
                Op::Linear(linear) if follows_relu && linear.outputs() >= SKIPPING_VECTORS * lanes => {
                    return None;
                }
                Op::Linear(linear) => (Operation::linear(cpu.isa, linear), linear.activation),
                Op::Affine(affine) => {
                    let terms = affine.scale.iter().zip(&affine.shift);
                    let terms = terms.map(|(&scale, &shift)| [scale as f32, shift as f32]);
                    (Operation::Affine(terms.collect()), affine.activation)
                }
                &Op::Activation(activation) => (Operation::Identity, activation),
                _ => return None,
            });
        }
        let padding = chain.iter().map(|node| match &node.op {
            Op::Linear(linear) if linear.outputs() > narrow::MAX_OUTPUTS => {
                linear.inputs() * (linear.outputs().next_multiple_of(lanes) - linear.outputs())
            }
            _ => 0,
        });
        let (features, outputs) = (chain[0].width(), chain[length].width());
        Some(Self { isa: cpu.isa, layers, features, outputs, widest, padding: padding.sum() })
    }

    /// The number of operators, which are the graph's first.
    pub fn operators(&self) -> usize {
        self.layers.len()
    }

    /// How many of the first `rows` rows it is the faster kernel for.
    pub fn rows_taken(&self, features: Features, rows: usize) -> usize {
        match features {
            Features::Rows(_) if self.padding <= TRANSPOSING_WORK * self.features => 0,
            _ => rows - rows % block_rows(self.isa),
        }
    }

    /// The working values of [`run`](Self::run): a layer's operand and its result.
    pub fn scratch_len(&self) -> usize {
        2 * self.widest * block_rows(self.isa)
    }

    pub fn bytes(&self) -> usize {
        let values = |(operation, _): &(Operation, _)| match operation {
            Operation::Panels(panels) => panels.bytes() / size_of::<f32>(),
            Operation::Narrow(outputs) => outputs.iter().map(|output| 1 + output.1.len()).sum(),
            Operation::Affine(terms) => 2 * terms.len(),
            Operation::Identity => 0,
        };
        self.layers.iter().map(values).sum::<usize>() * size_of::<f32>()
    }

    /// Scores the first `rows` rows, which are whole blocks, into rows of `output` that lie `stride` apart.
    pub fn run(
        &self,
        (features, rows): (Features, usize),
        (output, stride): (&mut [f32], usize),
        scratch: &mut [f32],
        next_rows: &mut Lookahead,
    ) {
        self.isa.run(Blocks { layers: self, features, rows, output, stride, scratch, next_rows });
    }
}

impl Operation {
    fn linear(isa: Isa, linear: &Linear) -> Self {
        if linear.outputs() > narrow::MAX_OUTPUTS {
            return Self::Panels(Panels::new(isa, linear));
        }
        let outputs = linear.bias.iter().zip(linear.weights.chunks_exact(linear.inputs()));
        Self::Narrow(outputs.map(|(bias, weights)| (bias + 0.0, weights.to_vec())).collect())
    }

    /// How many times it stops to fetch later rows.
    fn turns(&self) -> usize {
        match self {
            Self::Panels(panels) => panels.count(),
            Self::Narrow(_) => 1,
            _ => 0,
        }
    }
}

struct Blocks<'a, 'next> {
    layers: &'a FusedLayers,
    features: Features<'a>,
    rows: usize,
    output: &'a mut [f32],
    stride: usize,
    scratch: &'a mut [f32],
    next_rows: &'a mut Lookahead<'next>,
}

impl WithSimd for Blocks<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match block_shape(S::REGISTER_COUNT).0 {
            3 => self.run::<S, 3>(simd),
            _ => self.run::<S, 2>(simd),
        }
    }
}

impl Blocks<'_, '_> {
    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize>(self, simd: S) {
        let Self { layers: &FusedLayers { isa, ref layers, features: inputs, outputs, widest, .. }, .. } =
            self;
        let block = VECTORS * S::F32_LANES;
        let (mut from, mut to) = self.scratch[..2 * widest * block].split_at_mut(widest * block);
        let turns: usize = layers.iter().map(|layer| layer.0.turns()).sum();
        let (lines, mut next_rows) =
            (self.next_rows.lines().div_ceil(turns * self.rows / block), *self.next_rows);
        for first in (0..self.rows).step_by(block) {
            match self.features {
                Features::Rows(values) => {
                    let rows = Tile { values: &values[first * inputs..], rows: block, stride: inputs };
                    transpose_tile(isa, rows, inputs, from, block);
                }
                Features::Columns(columns) => {
                    for (to, column) in from.chunks_exact_mut(block).zip(columns) {
                        to.copy_from_slice(&column[first..][..block]);
                    }
                }
            }
            let mut width = inputs;
            for &(ref operation, mut activation) in layers {
                let operands = &mut S::as_mut_simd_f32s(from).0.as_chunks_mut::<VECTORS>().0[..width];
                let results = S::as_mut_simd_f32s(to).0.as_chunks_mut::<VECTORS>().0;
                match operation {
                    Operation::Panels(panels) => {
                        let relu = activation == Activation::Relu;
                        width = panels.multiply(simd, operands.iter().copied(), relu, results, || {
                            next_rows.fetch(lines)
                        });
                        if relu {
                            activation = Activation::Identity;
                        }
                        (from, to) = (to, from);
                    }
                    Operation::Narrow(outputs) => {
                        next_rows.fetch(lines);
                        for ((bias, weights), results) in outputs.iter().zip(results) {
                            for (vector, result) in results.iter_mut().enumerate() {
                                let sum = dot_product(simd, operands, vector, weights);
                                *result = simd.add_f32s(sum, simd.splat_f32s(*bias));
                            }
                        }
                        (from, to, width) = (to, from, outputs.len());
                    }
                    Operation::Affine(terms) => {
                        for (values, &[scale, shift]) in operands.iter_mut().zip(terms) {
                            for value in values {
                                *value = simd.mul_add_e_f32s(
                                    *value,
                                    simd.splat_f32s(scale),
                                    simd.splat_f32s(shift),
                                );
                            }
                        }
                    }
                    Operation::Identity => {}
                }
                if activation != Activation::Identity {
                    isa.run(Activate { activation, values: &mut from[..width * block] });
                }
            }
            let results = Tile { values: from, rows: outputs, stride: block };
            transpose_tile(isa, results, block, &mut self.output[first * self.stride..], self.stride);
        }
        *self.next_rows = next_rows;
    }
}

/// For one vector of rows. Each partial sum here is one lane of the sum in [`narrow`].
#[inline(always)]
fn dot_product<S: Simd, const VECTORS: usize>(
    simd: S,
    operands: &[[S::f32s; VECTORS]],
    vector: usize,
    weights: &[f32],
) -> S::f32s {
    let (lanes, mut sums) = (S::F32_LANES, [simd.splat_f32s(0.0); LINE]);
    for (operands, weights) in operands.chunks_exact(lanes).zip(weights.chunks_exact(lanes)) {
        for lane in 0..lanes {
            sums[lane] =
                simd.mul_add_e_f32s(operands[lane][vector], simd.splat_f32s(weights[lane]), sums[lane]);
        }
    }
    let left_over = weights.len() - weights.len() % lanes..weights.len();
    for (lane, sum) in sums[..lanes].iter_mut().enumerate() {
        // The last vector of a row overlaps the one before it.
        let input = weights.len().saturating_sub(lanes) + lane;
        if left_over.contains(&input) {
            *sum = simd.mul_add_e_f32s(operands[input][vector], simd.splat_f32s(weights[input]), *sum);
        }
    }
    sum_by_halves(
        &mut sums[..lanes],
        #[inline(always)]
        |a, b| simd.add_f32s(a, b),
    )
}
