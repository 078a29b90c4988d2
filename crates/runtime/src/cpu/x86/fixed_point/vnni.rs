//! Multiplies rows of bytes with panels of them, on AVX-512.

use std::arch::x86_64::*;

use super::rows::{quantize, round_wide};
use super::{FixedPointLinear, SLAB};
use crate::base::aligned::LINE;
use crate::cpu::linear::MatrixProduct;
use crate::cpu::lookahead::Lookahead;
use crate::cpu::x86::words::{ROWS, add_products};

/// Rounds the rows into `scratch`, and runs every panel over them.
#[target_feature(enable = "avx512f,avx512bw,avx512vnni,popcnt")]
pub(super) fn multiply(mut product: MatrixProduct<FixedPointLinear>, scratch: &mut [f32]) {
    let (layer, panels) = (product.layer, &product.layer.panels);
    quantize(layer, product.input, scratch, |values, scales, to| round_wide(layer, values, scales, to));
    for (column, weights, next) in panels.layout.panels(&panels.weights) {
        match weights.len() / panels.layout.words / LINE {
            1 => panel::<1>(&mut product, scratch, column, weights, next),
            2 => panel::<2>(&mut product, scratch, column, weights, next),
            3 => panel::<3>(&mut product, scratch, column, weights, next),
            _ => panel::<4>(&mut product, scratch, column, weights, next),
        }
    }
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512vnni")]
fn panel<const VECTORS: usize>(
    product: &mut MatrixProduct<FixedPointLinear>,
    scratch: &[f32],
    column: usize,
    weights: &[f32],
    mut next_panel: Lookahead,
) {
    let (layer, rows) = (product.layer, product.input.rows);
    let (stride, scales_start, slabs) =
        (layer.scratch_stride(), layer.scales_start(), layer.inputs.div_ceil(SLAB));
    let lines = (weights.len() / LINE).div_ceil(rows.div_ceil(ROWS) * slabs);
    let weights: &[[__m512i; VECTORS]] = bytemuck::cast_slice(weights).as_chunks().0;
    let scales: &[[[__m512; VECTORS]; 2]] =
        bytemuck::cast_slice(layer.panels.scales_from(column)).as_chunks().0.as_chunks().0;
    let bias: &[__m512; VECTORS] = &bytemuck::cast_slice(&layer.panels.bias[column..]).as_chunks().0[0];
    let floor = _mm512_set1_ps(if product.relu { 0.0 } else { f32::NEG_INFINITY });
    let multiply_add = |sum, operand, weight| _mm512_dpbusd_epi32(sum, operand, weight);
    for first in (0..rows).step_by(ROWS) {
        let block = &scratch[first * stride..][..ROWS * stride];
        if (0..ROWS).all(|row| layer.is_left_out(block, row)) {
            continue;
        }
        product.next_rows.fetch(2 * ROWS);
        product.fetch_results(first..first + ROWS, column, VECTORS);
        let mut totals = [*bias; ROWS];
        for (slab, (weights, [scales, weight_sums])) in weights.chunks(SLAB / 4).zip(scales).enumerate() {
            next_panel.fetch(lines);
            let mut sums = [[_mm512_setzero_si512(); VECTORS]; ROWS];
            // SAFETY: this function has the instructions.
            unsafe { add_products(&mut sums, (&block[slab * SLAB / 4..], stride), weights, multiply_add) };
            // The registers are for the sums, so the totals must stay in memory.
            for (row, (totals, sums)) in std::hint::black_box(&mut totals).iter_mut().zip(sums).enumerate() {
                let numbers = &block[row * stride + scales_start + 2 * slab..][..2];
                let (scale, offset) = (_mm512_set1_ps(numbers[0]), _mm512_set1_ps(numbers[1]));
                for vector in 0..VECTORS {
                    let scaled = _mm512_mul_ps(_mm512_cvtepi32_ps(sums[vector]), scales[vector]);
                    totals[vector] = _mm512_fmadd_ps(
                        scaled,
                        scale,
                        _mm512_fmadd_ps(weight_sums[vector], offset, totals[vector]),
                    );
                }
            }
        }
        for (row, totals) in (first..rows).zip(&totals) {
            let results = &mut product.output[row * product.output_stride + column..][..VECTORS * LINE];
            for (result, &total) in results.as_chunks_mut::<LINE>().0.iter_mut().zip(totals) {
                *result = bytemuck::cast(_mm512_max_ps(floor, total));
            }
        }
    }
}
