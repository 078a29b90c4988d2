//! The screen of a search in integers: bytes with AVX-512, and 16 bits with AVX2.
//!
//! Each vector is rounded to whole multiples of a step of its own, and the length of what that takes away is measured.
//! The product of the integers is exact. By Cauchy-Schwarz, the true product is at most
//! `length(query) * error(row) + error(query) * length(row)` larger, so a pair survives if that sum does.

use std::arch::x86_64::*;

use super::words::{ROWS, WIDE_PANEL, add_products, row_stride};
use super::{Avx2, Vnni};
use crate::base::aligned::{Aligned, LINE};
use crate::cpu::isa::Isa;
use crate::cpu::narrow::sum_by_halves;

/// In wider vectors, a sum of products of bytes could overflow.
const MOST_WIDTH: usize = 1 << 16;
/// The square of this fits 31 bits.
const MOST_LENGTH: f32 = 46_000.0;
/// The queries of a panel for AVX2, which are two vectors.
const NARROW_PANEL: usize = 16;

#[derive(Clone, Copy)]
enum Integers {
    /// A row's are stored with 128 added, because the instruction takes one side unsigned.
    Bytes(Vnni),
    Shorts(Avx2),
}

/// A vector's step, and upper bounds on its length and on the length of its rounding error.
#[derive(Clone, Copy, Default)]
struct Rounded {
    step: f32,
    length: f32,
    error: f32,
}

pub(in crate::cpu) struct RoundedQueries {
    integers: Integers,
    width: usize,
    /// Panel after panel. Each has a 32-bit word of every query in turn: first what its sum starts at, its step, its
    /// length and its error, and then its integers.
    panels: Aligned,
}

/// The words of a query that come before its integers.
const TERMS: usize = 4;

/// Working memory for a tile of rows.
#[derive(Default)]
pub(in crate::cpu) struct RoundedRows {
    words: Vec<f32>,
    rounded: Vec<Rounded>,
    /// For each panel and row, a bit for each query that survives.
    masks: Vec<u64>,
}

impl Integers {
    fn panel(self) -> usize {
        if let Self::Bytes(_) = self { WIDE_PANEL } else { NARROW_PANEL }
    }

    /// The 32-bit words that hold this many.
    fn words(self, width: usize) -> usize {
        width.div_ceil(if let Self::Bytes(_) = self { 4 } else { 2 })
    }

    /// Rounds each of `vectors` into a row of `words`, and adds `bias` to its integers.
    fn round(self, vectors: &[f32], width: usize, bias: i32, words: &mut [f32], rounded: &mut [Rounded]) {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn to_bytes(vector: &[f32], bias: i32, words: &mut [f32]) -> Rounded {
            round(vector, 127.0, bytemuck::cast_slice_mut(words), |bits| bits.wrapping_add_signed(bias) as u8)
        }
        #[target_feature(enable = "avx2,fma")]
        fn to_shorts(vector: &[f32], words: &mut [f32]) -> Rounded {
            let largest = (MOST_LENGTH / (vector.len() as f32).sqrt()).floor().min(i16::MAX.into());
            round(vector, largest, bytemuck::cast_slice_mut(words), |bits| bits as u16)
        }
        let rows = vectors.chunks_exact(width).zip(words.chunks_exact_mut(self.stride(width)));
        for ((vector, words), rounded) in rows.zip(rounded) {
            // SAFETY: the integers prove their instructions.
            *rounded = unsafe {
                match self {
                    Self::Bytes(_) => to_bytes(vector, bias, words),
                    Self::Shorts(_) => to_shorts(vector, words),
                }
            };
        }
    }

    fn stride(self, width: usize) -> usize {
        row_stride(self.words(width.next_multiple_of(LINE)))
    }
}

/// Writes integers up to `largest` in size, and zeros after them up to a multiple of 16. `store` gets a word whose low
/// bits are one.
#[inline(always)]
fn round<T>(vector: &[f32], largest: f32, integers: &mut [T], store: impl Fn(u32) -> T) -> Rounded {
    /// Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let size = f32::from_bits(vector.iter().fold(0, |size, value| size.max(value.abs().to_bits())));
    let step = size.max(1e-30) / largest;
    let (factor, (whole, rest)) = (step.recip(), vector.as_chunks::<LINE>());
    let (mut squares, mut errors, mut last) = ([0f32; LINE], [0f32; LINE], [0.0; LINE]);
    let integers = integers.as_chunks_mut::<LINE>().0;
    macro_rules! visit {
        ($values:expr, $integers:expr) => {
            for lane in 0..LINE {
                let scaled = $values[lane] * factor;
                let error = scaled - (scaled + ROUND - ROUND);
                $integers[lane] = store((scaled + ROUND).to_bits());
                squares[lane] = scaled.mul_add(scaled, squares[lane]);
                errors[lane] = error.mul_add(error, errors[lane]);
            }
        };
    }
    for (values, integers) in whole.iter().zip(&mut *integers) {
        visit!(values, integers);
    }
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
        visit!(last, integers[whole.len()]);
    }
    // The margins are for the rounding of these sums, of the scaling, and of the comparison in the kernel.
    let root = |mut sums: [f32; LINE]| sum_by_halves(&mut sums, |a, b| a + b).sqrt() * 1.001;
    let error = root(errors) + 1e-5 * root(squares) + 1e-6;
    Rounded { step, length: step * (root(squares) + error), error: step * error }
}

impl RoundedQueries {
    /// `None` if integers are no faster than f32 on this processor.
    pub fn new(isa: Isa, queries: &[f32], width: usize) -> Option<Self> {
        let integers = match isa.avx512() {
            _ if width > MOST_WIDTH => return None,
            Some(avx512) => Integers::Bytes(Vnni::detect(avx512)?),
            None => Integers::Shorts(isa.avx2()?),
        };
        let (count, panel, stride) = (queries.len() / width, integers.panel(), integers.stride(width));
        let (mut words, mut rounded) = (vec![0.0; count * stride], vec![Rounded::default(); count]);
        integers.round(queries, width, 0, &mut words, &mut rounded);
        let depth = TERMS + integers.words(width);
        let mut panels = Aligned::zeroed(count.next_multiple_of(panel) * depth);
        for (query, (words, own)) in words.chunks_exact(stride).zip(rounded).enumerate() {
            let start = match integers {
                Integers::Bytes(_) => {
                    -128 * bytemuck::cast_slice::<_, i8>(words).iter().map(|&n| i32::from(n)).sum::<i32>()
                }
                Integers::Shorts(_) => 0,
            };
            let terms = [bytemuck::cast(start), own.step, own.length, own.error];
            let places = panels[query / panel * panel * depth + query % panel..].iter_mut().step_by(panel);
            places.zip(terms.iter().chain(words)).take(depth).for_each(|(to, &word)| *to = word);
        }
        Some(Self { integers, width, panels })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.panels[..])
    }

    pub fn kernel(&self) -> &'static str {
        if let Integers::Bytes(_) = self.integers { "int8" } else { "int16" }
    }

    /// Finds the pairs for which `query . row - offset >= threshold` may hold, and returns their number. The thresholds are
    /// padded with infinity to whole panels.
    pub fn screen(
        &self,
        (rows, offsets): (&[f32], &[f32]),
        thresholds: &[f32],
        scratch: &mut RoundedRows,
    ) -> usize {
        let (integers, padded) = (self.integers, offsets.len().next_multiple_of(ROWS));
        let (stride, depth) = (integers.stride(self.width), TERMS + integers.words(self.width));
        scratch.words.resize(padded * stride, 0.0);
        scratch.rounded.resize(padded, Rounded::default());
        integers.round(rows, self.width, 128, &mut scratch.words, &mut scratch.rounded);
        scratch.masks.clear();
        for (panel, thresholds) in
            self.panels.chunks_exact(integers.panel() * depth).zip(thresholds.chunks_exact(integers.panel()))
        {
            // SAFETY: the integers prove their instructions.
            unsafe {
                match integers {
                    Integers::Bytes(_) => compare_bytes(panel, thresholds, offsets, stride, scratch),
                    Integers::Shorts(_) => compare_shorts(panel, thresholds, offsets, stride, scratch),
                }
            }
        }
        scratch.masks.iter().filter(|&&mask| mask != 0).map(|mask| mask.count_ones() as usize).sum()
    }

    /// Appends `[row, query]` for each pair that the last [`screen`](Self::screen) found, among `rows` and `queries`.
    pub fn list(&self, scratch: &RoundedRows, [rows, queries]: [usize; 2], pairs: &mut Vec<[u32; 2]>) {
        for (first, masks) in (0..).step_by(self.integers.panel()).zip(scratch.masks.chunks_exact(rows)) {
            let present = u64::MAX >> 64usize.saturating_sub(queries - first);
            for (row, mask) in masks.iter().enumerate() {
                let mut mask = mask & present;
                while mask != 0 {
                    pairs.push([row as u32, first as u32 + mask.trailing_zeros()]);
                    mask &= mask - 1;
                }
            }
        }
    }
}

/// Defines a function that appends a mask for each row, against one panel.
macro_rules! compare {
    ($name:ident, $features:literal, $vectors:literal, $ints:ty, $floats:ty, $products:ident, [$splat:ident, $convert:ident, $mul:ident, $mul_add:ident], $reaches:expr) => {
        #[target_feature(enable = $features)]
        fn $name(
            panel: &[f32],
            thresholds: &[f32],
            offsets: &[f32],
            stride: usize,
            scratch: &mut RoundedRows,
        ) {
            let floats: &[[$floats; $vectors]] = bytemuck::cast_slice(panel).as_chunks().0;
            let ints: &[[$ints; $vectors]] = bytemuck::cast_slice(panel).as_chunks().0;
            let (steps, lengths, errors) = (&floats[1], &floats[2], &floats[3]);
            let thresholds: [$floats; $vectors] =
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(thresholds));
            let end = scratch.masks.len() + offsets.len();
            for (first, rounded) in (0..).step_by(ROWS).zip(scratch.rounded.as_chunks::<ROWS>().0) {
                let (mut sums, mut masks) = ([ints[0]; ROWS], [0u64; ROWS]);
                $products(&mut sums, (&scratch.words[first * stride..], stride), &ints[TERMS..]);
                for row in 0..ROWS {
                    let (own, offset) = (rounded[row], offsets[(first + row).min(offsets.len() - 1)]);
                    for vector in 0..$vectors {
                        let bound = $mul_add(lengths[vector], $splat(own.error), $splat(-offset));
                        let bound = $mul_add(errors[vector], $splat(own.length), bound);
                        let most = $mul_add(
                            $mul($convert(sums[row][vector]), steps[vector]),
                            $splat(own.step),
                            bound,
                        );
                        masks[row] |= ($reaches(most, thresholds[vector]) as u64)
                            << (vector * size_of::<$floats>() / size_of::<f32>());
                    }
                }
                scratch.masks.extend_from_slice(&masks);
            }
            scratch.masks.truncate(end);
        }
    };
}

compare!(
    compare_bytes,
    "avx512f,avx512bw,avx512vnni",
    4,
    __m512i,
    __m512,
    add_byte_products,
    [_mm512_set1_ps, _mm512_cvtepi32_ps, _mm512_mul_ps, _mm512_fmadd_ps],
    |a, b| _mm512_cmp_ps_mask::<_CMP_GE_OQ>(a, b)
);
compare!(
    compare_shorts,
    "avx2,fma",
    2,
    __m256i,
    __m256,
    add_short_products,
    [_mm256_set1_ps, _mm256_cvtepi32_ps, _mm256_mul_ps, _mm256_fmadd_ps],
    |a, b| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(a, b))
);

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn add_byte_products(sums: &mut [[__m512i; 4]; ROWS], block: (&[f32], usize), queries: &[[__m512i; 4]]) {
    // SAFETY: this function has the instructions.
    unsafe { add_products(sums, block, queries, |sum, row, query| _mm512_dpbusd_epi32(sum, row, query)) }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_short_products(
    sums: &mut [[__m256i; 2]; ROWS],
    (block, stride): (&[f32], usize),
    queries: &[[__m256i; 2]],
) {
    assert!(block.len() >= (ROWS - 1) * stride + queries.len());
    for (position, queries) in queries.iter().enumerate() {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the word is in the block by the assertion.
            let word =
                _mm256_castps_si256(_mm256_set1_ps(unsafe { *block.get_unchecked(row * stride + position) }));
            for (sum, &query) in sums.iter_mut().zip(queries) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(word, query));
            }
        }
    }
}
