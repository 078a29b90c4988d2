//! Kernels that normalise each row of a tile, in place.

use pulp::{Simd, WithSimd};

use super::elementwise::Activate;
use super::math::Math;
use crate::base::aligned::LINE;
use crate::ir::Activation;

pub(super) struct LayerNorm<'a> {
    /// Whether the mean is subtracted. An RMS norm leaves it.
    pub centres: bool,
    pub epsilon: f32,
    pub values: &'a mut [f32],
    pub width: usize,
    pub stride: usize,
}

impl WithSimd for LayerNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for row in self.values.chunks_exact_mut(self.stride) {
            let row = &mut row[..self.width];
            if self.centres {
                let mean = sum(simd, row) / self.width as f32;
                row.iter_mut().for_each(|x| *x -= mean);
            }
            let scale = inverse_rms(simd, row, self.epsilon);
            row.iter_mut().for_each(|x| *x *= scale);
        }
    }
}

/// `1 / sqrt(mean(x^2) + epsilon)`
#[inline(always)]
pub(super) fn inverse_rms<S: Simd>(simd: S, row: &[f32], epsilon: f32) -> f32 {
    let (vectors, tail) = S::as_simd_f32s(row);
    let tail = simd.partial_load_f32s(tail);
    let mut squares = simd.mul_f32s(tail, tail);
    for &x in vectors {
        squares = simd.mul_add_e_f32s(x, x, squares);
    }
    (simd.reduce_sum_f32s(squares) / row.len() as f32 + epsilon).sqrt().recip()
}

pub(super) struct Softmax<'a> {
    pub log: bool,
    pub values: &'a mut [f32],
    pub width: usize,
    pub stride: usize,
}

impl WithSimd for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { log, values, width, stride } = self;
        for row in values.chunks_exact_mut(stride) {
            let row = &mut row[..width];
            let largest = max(simd, row);
            row.iter_mut().for_each(|x| *x -= largest);
            if log {
                let log_sum = sum_of_exp(simd, row).ln();
                row.iter_mut().for_each(|x| *x -= log_sum);
            }
        }
        if !log {
            // One pass over the tile keeps the lanes full when there are few classes.
            Activate { activation: Activation::Exp, values }.with_simd(simd);
            for row in values.chunks_exact_mut(stride) {
                let row = &mut row[..width];
                let total = sum(simd, row);
                row.iter_mut().for_each(|x| *x /= total);
            }
        }
    }
}

#[inline(always)]
fn sum<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let (vectors, tail) = S::as_simd_f32s(row);
    let mut total = simd.partial_load_f32s(tail);
    for &x in vectors {
        total = simd.add_f32s(total, x);
    }
    simd.reduce_sum_f32s(total)
}

/// May skip a NaN, which then reaches every result through the sum.
#[inline(always)]
fn max<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let (vectors, tail) = S::as_simd_f32s(row);
    let mut largest = simd.splat_f32s(f32::NEG_INFINITY);
    for &x in vectors {
        largest = simd.max_f32s(largest, x);
    }
    tail.iter().fold(simd.reduce_max_f32s(largest), |largest, &x| if x > largest { x } else { largest })
}

#[inline(always)]
fn sum_of_exp<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let (vectors, tail) = S::as_simd_f32s(row);
    let mut padded = [f32::NEG_INFINITY; LINE];
    padded[..tail.len()].copy_from_slice(tail);
    let mut total = Math(simd).exp(S::as_simd_f32s(&padded).0[0]);
    for &x in vectors {
        total = simd.add_f32s(total, Math(simd).exp(x));
    }
    simd.reduce_sum_f32s(total)
}
