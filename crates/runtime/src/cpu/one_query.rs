//! Attention for one token of each text, without the keys and the values of the others.
//!
//! A key is `K x` for a token's state `x`, so a head's score is `(K' q) . x`: the query goes back through the keys'
//! weights once, and meets the states as they are. Likewise, the mean of the values `V x` is `V` times the mean of the
//! states. The keys' bias adds the same to every score, which the softmax ignores.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::isa::Isa;
use super::linear::{MatrixProduct, Residence};
use super::lookahead::Lookahead;
use super::rowwise::Softmax;
use super::{Tile, vectorized};
use crate::base::aligned::Aligned;
use crate::ir::{Activation, Attention, Graph, Linear, Op, PackedLinear, Span, ValueId};

pub(super) struct OneQuery {
    /// The value that has the tokens' states.
    pub states: ValueId,
    /// The attention's result.
    pub result: ValueId,
    queries: PackedLinear,
    /// For each head: from its query to a vector that meets the states, and from the mean state to its result.
    heads: Vec<[PackedLinear; 2]>,
}

/// Rows of results, each padded to whole vectors.
struct Rows {
    values: Aligned,
    stride: usize,
}

impl OneQuery {
    /// For the last attention of `graph`, if that is BERT's and directly follows the layer that makes its operand.
    pub fn of(isa: Isa, graph: &Graph) -> Option<Self> {
        let result = graph.nodes.iter().rposition(|node| matches!(node.op, Op::Attention(_)))?;
        let Op::Attention(Attention { heads, key_heads, span: Span::ALL, bias: None }) =
            graph.nodes[result].op
        else {
            return None;
        };
        let is_alone = graph.nodes[result].inputs == [result - 1] && graph.readers()[result - 1] == 1;
        let projection = graph.nodes[result - 1].op.linear().filter(|_| is_alone && heads == key_heads)?;
        let layer = (projection.activation() == Activation::Identity).then(|| projection.plain())?;

        let (inputs, width) = (layer.inputs(), graph.nodes[result].width());
        let part = |outputs: Range<usize>| Linear {
            weights: layer.weights[outputs.start * inputs..outputs.end * inputs].to_vec(),
            bias: layer.bias[outputs].to_vec(),
            activation: Activation::Identity,
        };
        let (head_width, pack) = (width / heads, |layer: &Linear| PackedLinear::new(isa.registers(), layer));
        let scale = (head_width as f32).sqrt().recip();
        let head = |first: usize| {
            let [keys, values] =
                [width + first, 2 * width + first].map(|start| part(start..start + head_width));
            let transposed = (0..inputs).flat_map(|input| keys.weights[input..].iter().step_by(inputs));
            [pack(&Linear::new(transposed.map(|weight| weight * scale).collect(), inputs)), pack(&values)]
        };
        let heads = (0..width).step_by(head_width).map(head).collect();
        Some(Self {
            states: graph.nodes[result - 1].inputs[0],
            result,
            queries: pack(&part(0..width)),
            heads,
        })
    }

    pub fn bytes(&self) -> usize {
        self.queries.bytes() + self.heads.iter().flatten().map(PackedLinear::bytes).sum::<usize>()
    }

    /// One row of results for each of `texts`, which are runs of the rows of `states`. `asking` has the row of each
    /// text's query. There is at least one text.
    pub fn run(&self, isa: Isa, states: Tile, texts: &[Range<usize>], asking: &[usize]) -> Vec<f32> {
        let (inputs, width, rows) = (self.queries.inputs, self.queries.outputs, texts.len());
        let state = |row: usize| &states.values[row * states.stride..][..inputs];
        let own = Vec::from_iter(asking.iter().map(|&row| state(row))).concat();
        let queries = multiply(isa, &self.queries, Tile { values: &own, rows, stride: inputs });

        let (mut results, mut weights) = (vec![0.0; rows * width], Vec::new());
        for ([keys, values], first) in self.heads.iter().zip((0..).step_by(width / self.heads.len())) {
            // Each row is first what meets the states, and then their mean.
            let mut vectors =
                multiply(isa, keys, Tile { values: &queries.values[first..], rows, stride: queries.stride });
            for (text, vector) in texts.iter().zip(vectors.values.chunks_exact_mut(vectors.stride)) {
                let vector = &mut vector[..inputs];
                weights.clear();
                weights.extend(text.clone().map(|row| isa.run(Dot(vector, state(row)))));
                isa.run(Softmax { log: false, width: text.len(), stride: text.len(), values: &mut weights });
                vector.fill(0.0);
                vectorized(
                    #[inline(always)]
                    || {
                        for (row, weight) in text.clone().zip(&weights) {
                            vector.iter_mut().zip(state(row)).for_each(|(sum, x)| *sum += weight * x);
                        }
                    },
                );
            }
            let of_head =
                multiply(isa, values, Tile { values: &vectors.values, rows, stride: vectors.stride });
            for (to, from) in results.chunks_exact_mut(width).zip(of_head.values.chunks_exact(of_head.stride))
            {
                to[first..][..values.outputs].copy_from_slice(&from[..values.outputs]);
            }
        }
        results
    }
}

fn multiply(isa: Isa, layer: &PackedLinear, input: Tile) -> Rows {
    let (stride, next_rows) = (layer.bias.len(), &mut Lookahead::default());
    let mut values = Aligned::zeroed(input.rows * stride);
    let (output, residence) = (&mut values[..], Residence::Cached);
    isa.run(MatrixProduct { layer, input, output, output_stride: stride, relu: false, residence, next_rows });
    Rows { values, stride }
}

struct Dot<'a>(&'a [f32], &'a [f32]);

impl WithSimd for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let ((a, a_tail), (b, b_tail)) = (S::as_simd_f32s(self.0), S::as_simd_f32s(self.1));
        let mut sum = simd.mul_f32s(simd.partial_load_f32s(a_tail), simd.partial_load_f32s(b_tail));
        for (&a, &b) in a.iter().zip(b) {
            sum = simd.mul_add_e_f32s(a, b, sum);
        }
        simd.reduce_sum_f32s(sum)
    }
}
