//! The kernel for rotary positions, in place.

use pulp::{Simd, WithSimd};

use super::rowwise::inverse_rms;
use crate::base::limits::MAX_HEAD_WIDTH;
use crate::ir::Rotation;

pub(super) struct Rotate<'a> {
    pub rotation: &'a Rotation,
    /// Of each row, within its text.
    pub positions: &'a [u32],
    pub values: &'a mut [f32],
    pub stride: usize,
}

impl WithSimd for Rotate<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (Rotation { frequencies, heads, key_heads, norm }, width) =
            (self.rotation, self.rotation.head_width());
        let [mut sines, mut cosines] = [[0.0; MAX_HEAD_WIDTH / 2]; 2];
        for (row, &position) in self.values.chunks_exact_mut(self.stride).zip(self.positions) {
            for ((sine, cosine), frequency) in sines.iter_mut().zip(&mut cosines).zip(frequencies) {
                (*sine, *cosine) = (position as f32 * frequency).sin_cos();
            }
            for (head, values) in row.chunks_exact_mut(width).take(heads + key_heads).enumerate() {
                if let Some(norm) = norm {
                    let factor = inverse_rms(simd, values, norm.epsilon);
                    let scales = &norm.scales[if head < *heads { 0 } else { width }..];
                    values.iter_mut().zip(scales).for_each(|(x, scale)| *x = *x * factor * scale);
                }
                let (first, second) = values.split_at_mut(width / 2);
                for ((x, y), (sine, cosine)) in first.iter_mut().zip(second).zip(sines.iter().zip(&cosines)) {
                    (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
                }
            }
        }
    }
}
