//! Matrix products of inputs and weights that are rounded to bf16, and added in f32.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::Avx512Bf16;
use super::words::{Layout, ROWS, WIDE_PANEL, add_products, row_stride};
use crate::base::aligned::{Aligned, LINE};
use crate::cpu::Tile;
use crate::cpu::linear::MatrixProduct;
use crate::cpu::lookahead::Lookahead;
use crate::ir::Linear;

pub(in crate::cpu) struct Bf16Linear {
    _proof: Avx512Bf16,
    inputs: usize,
    layout: Layout,
    weights: Aligned,
    bias: Aligned,
}

impl Bf16Linear {
    pub fn new(proof: Avx512Bf16, linear: &Linear) -> Self {
        let inputs = linear.inputs();
        let layout = Layout {
            outputs: linear.outputs().next_multiple_of(LINE),
            panel: WIDE_PANEL,
            words: inputs.div_ceil(2),
        };
        let (mut weights, mut bias) = (Aligned::zeroed(layout.len()), Aligned::zeroed(layout.outputs));
        bias[..linear.outputs()].copy_from_slice(&linear.bias);
        for (output, own) in linear.weights.chunks_exact(inputs).enumerate() {
            for (word, pair) in layout.of_output(&mut weights, output).zip(own.chunks(2)) {
                *word = bytemuck::cast(
                    [pair[0], pair.get(1).copied().unwrap_or(0.0)]
                        .map(|weight| bf16::from_f32(weight).to_bits()),
                );
            }
        }
        Self { _proof: proof, inputs, layout, weights, bias }
    }

    /// The working values that a row of this many inputs needs.
    pub fn scratch_per_row(inputs: usize) -> usize {
        row_stride(inputs.div_ceil(2))
    }

    pub fn bytes(&self) -> usize {
        (self.weights.len() + self.bias.len()) * size_of::<f32>()
    }
}

impl MatrixProduct<'_, '_, Bf16Linear> {
    /// `scratch` has room for whole blocks of rows.
    pub fn run(mut self, scratch: &mut [f32]) {
        let layer = self.layer;
        // SAFETY: `_proof` proves the instructions.
        unsafe {
            round_rows(self.input, layer.inputs, scratch);
            for (column, weights, next) in layer.layout.panels(&layer.weights) {
                match weights.len() / layer.layout.words / LINE {
                    1 => self.panel::<1>(scratch, column, weights, next),
                    2 => self.panel::<2>(scratch, column, weights, next),
                    3 => self.panel::<3>(scratch, column, weights, next),
                    _ => self.panel::<4>(scratch, column, weights, next),
                }
            }
        }
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    fn panel<const VECTORS: usize>(
        &mut self,
        scratch: &[f32],
        column: usize,
        weights: &[f32],
        mut next_panel: Lookahead,
    ) {
        let (rows, stride) = (self.input.rows, Bf16Linear::scratch_per_row(self.layer.inputs));
        let lines = (weights.len() / LINE).div_ceil(rows.div_ceil(ROWS));
        let weights: &[[__m512i; VECTORS]] = bytemuck::cast_slice(weights).as_chunks().0;
        let bias: &[__m512; VECTORS] = &bytemuck::cast_slice(&self.layer.bias[column..]).as_chunks().0[0];
        let floor = _mm512_set1_ps(if self.relu { 0.0 } else { f32::NEG_INFINITY });
        // SAFETY: both types are any 512 bits.
        let pairs = |words| unsafe { transmute::<__m512i, __m512bh>(words) };
        let multiply_add = |sum, operand, weight| _mm512_dpbf16_ps(sum, pairs(operand), pairs(weight));
        for first in (0..rows).step_by(ROWS) {
            self.next_rows.fetch(2 * ROWS);
            self.fetch_results(first..first + ROWS, column, VECTORS);
            let mut sums = [*bias; ROWS];
            for (part, weights) in weights.chunks(FETCH_WORDS).enumerate() {
                next_panel.fetch(lines.div_ceil(self.layer.layout.words.div_ceil(FETCH_WORDS)));
                // SAFETY: this function has the instructions.
                unsafe {
                    add_products(
                        &mut sums,
                        (&scratch[first * stride + part * FETCH_WORDS..], stride),
                        weights,
                        multiply_add,
                    )
                };
            }
            for (row, sums) in sums.into_iter().enumerate() {
                if first + row < rows {
                    let results =
                        &mut self.output[(first + row) * self.output_stride + column..][..VECTORS * LINE];
                    for (result, sum) in results.as_chunks_mut::<LINE>().0.iter_mut().zip(sums) {
                        // With the floor first, a NaN stays.
                        *result = bytemuck::cast(_mm512_max_ps(floor, sum));
                    }
                }
            }
        }
    }
}

/// The words between two requests for the next panel. Asking for many lines at once would wait for the first of them.
const FETCH_WORDS: usize = 64;

/// Fills each row of `scratch`, with zeros after the row's `inputs` values.
#[target_feature(enable = "avx512f,avx512bf16")]
fn round_rows(input: Tile, inputs: usize, scratch: &mut [f32]) {
    let round = |low: __m512, high: __m512| {
        // SAFETY: both types are any 512 bits.
        unsafe { transmute::<__m512bh, [f32; LINE]>(_mm512_cvtne2ps_pbh(high, low)) }
    };
    for (row, scratch) in
        scratch.chunks_exact_mut(Bf16Linear::scratch_per_row(inputs)).take(input.rows).enumerate()
    {
        let (whole, rest) = input.values[row * input.stride..][..inputs].as_chunks::<{ 2 * LINE }>();
        let lines = scratch.as_chunks_mut::<LINE>().0;
        for (line, &values) in lines.iter_mut().zip(whole) {
            let [low, high] = bytemuck::cast(values);
            *line = round(low, high);
        }
        if !rest.is_empty() {
            let (mask, start) = ((1u32 << rest.len()) - 1, rest.as_ptr());
            // SAFETY: the masks let only the values of `rest` be read.
            let (low, high) = unsafe {
                (
                    _mm512_maskz_loadu_ps(mask as u16, start),
                    _mm512_maskz_loadu_ps((mask >> LINE) as u16, start.wrapping_add(LINE)),
                )
            };
            lines[whole.len()] = round(low, high);
        }
    }
}
