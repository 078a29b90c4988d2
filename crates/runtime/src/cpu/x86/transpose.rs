//! Transposes squares of values in registers.

use std::arch::x86_64::*;

use pulp::x86::V4;

use super::Avx2;
use crate::cpu::Tile;

impl Avx2 {
    /// Writes the values of eight `lines` side by side, in rows of `to` that lie `stride` apart. Each line has at least eight.
    pub fn transpose(self, lines: [&[f32]; 8], to: &mut [f32], stride: usize) {
        // SAFETY: `self` proves the instructions.
        unsafe { transpose(lines, to, stride) }
    }
}

#[target_feature(enable = "avx2")]
fn transpose(lines: [&[f32]; 8], to: &mut [f32], stride: usize) {
    let length = lines[0].len();
    assert!(length >= 8 && lines.iter().all(|line| line.len() == length));
    assert!((length - 1).checked_mul(stride).is_some_and(|last| last < to.len() && to.len() - last >= 8));
    for start in (0..length).step_by(8) {
        // The last square may overlap the one before it.
        let start = start.min(length - 8);
        // SAFETY: by the assertion, each line has eight values from `start` on.
        let load = |line: usize| unsafe { _mm256_loadu_ps(lines[line].as_ptr().add(start)) };
        let [a, b, c, d, e, f, g, h] =
            [load(0), load(1), load(2), load(3), load(4), load(5), load(6), load(7)];
        let (first, second) = (interleave(a, b, c, d), interleave(e, f, g, h));
        for row in 0..4 {
            let (low, high) = (
                _mm256_permute2f128_ps::<0x20>(first[row], second[row]),
                _mm256_permute2f128_ps::<0x31>(first[row], second[row]),
            );
            // SAFETY: by the assertion, `to` has room for eight values in each of `length` rows.
            unsafe {
                _mm256_storeu_ps(to.as_mut_ptr().add((start + row) * stride), low);
                _mm256_storeu_ps(to.as_mut_ptr().add((start + row + 4) * stride), high);
            }
        }
    }
}

/// Transposes the square of four by four in each half of the vectors.
#[inline]
#[target_feature(enable = "avx2")]
fn interleave(a: __m256, b: __m256, c: __m256, d: __m256) -> [__m256; 4] {
    let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    [
        _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
        _mm256_shuffle_ps::<0xEE>(ab_low, cd_low),
        _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
        _mm256_shuffle_ps::<0xEE>(ab_high, cd_high),
    ]
}

/// Writes the first `width` values of each row of `from` as a column of `to`, whose rows lie `stride` apart.
pub(in crate::cpu) fn transpose_wide(_: V4, from: Tile, width: usize, to: &mut [f32], stride: usize) {
    let fits = |rows: usize, width: usize, stride: usize, len: usize| {
        rows.checked_sub(1)
            .and_then(|last| last.checked_mul(stride)?.checked_add(width))
            .is_some_and(|end| end <= len)
    };
    assert!(
        fits(from.rows, width, from.stride, from.values.len()) && fits(width, from.rows, stride, to.len())
    );
    // SAFETY: `V4` proves the instructions, and the assertion the bounds.
    unsafe { squares_of_sixteen(from, width, to, stride) }
}

/// # Safety
/// `from` has its rows of `width` values, and `to` has room for them as columns.
#[target_feature(enable = "avx512f")]
unsafe fn squares_of_sixteen(from: Tile, width: usize, to: &mut [f32], stride: usize) {
    let mask = |count: usize| u16::MAX >> (16 - count);
    for top in (0..from.rows).step_by(16) {
        let rows = (from.rows - top).min(16);
        for left in (0..width).step_by(16) {
            let columns = (width - left).min(16);
            let mut square = [_mm512_setzero_ps(); 16];
            for (row, vector) in square.iter_mut().enumerate() {
                let start = (top + row.min(rows - 1)) * from.stride + left;
                // SAFETY: the row is one of the tile's, and the mask ends with it.
                *vector = unsafe { _mm512_maskz_loadu_ps(mask(columns), from.values.as_ptr().add(start)) };
            }
            // Four perfect shuffles of the rows transpose them.
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            for _ in 0..4 {
                let before = square;
                for row in 0..8 {
                    square[2 * row] = _mm512_permutex2var_ps(before[row], low, before[row + 8]);
                    square[2 * row + 1] = _mm512_permutex2var_ps(before[row], high, before[row + 8]);
                }
            }
            for (column, &vector) in square.iter().enumerate() {
                if column < columns {
                    let start = (left + column) * stride + top;
                    // SAFETY: `to` has a row for this column, and the mask ends with it.
                    unsafe { _mm512_mask_storeu_ps(to.as_mut_ptr().add(start), mask(rows), vector) };
                }
            }
        }
    }
}
