//! What the kernels below f32 share. Their instructions multiply the two or four numbers in a 32-bit word by those in
//! another word, and add the products to one sum.

use std::arch::x86_64::*;
use std::ops::Range;

use crate::base::aligned::LINE;
use crate::cpu::isa::{LEVEL_1, prefetch};
use crate::cpu::linear::MatrixProduct;
use crate::cpu::lookahead::Lookahead;

/// The rows of a block, whose sums are held in registers.
pub(super) const ROWS: usize = 6;
/// The outputs of a panel for AVX-512, which are four vectors.
pub(super) const WIDE_PANEL: usize = 64;

/// The order in which a kernel reads words: panel after panel, and within one, a word of each output in turn.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// A multiple of 16.
    pub outputs: usize,
    /// The outputs of a panel. The last panel may have fewer.
    pub panel: usize,
    /// The words of each output.
    pub words: usize,
}

impl Layout {
    pub fn len(self) -> usize {
        self.outputs * self.words
    }

    /// The words of one output, in order.
    pub fn of_output(self, words: &mut [f32], output: usize) -> impl Iterator<Item = &mut f32> {
        let first = output - output % self.panel;
        words[first * self.words + output - first..]
            .iter_mut()
            .step_by(self.panel.min(self.outputs - first))
            .take(self.words)
    }

    /// Each panel's first output and its words, with the words of the next panel to fetch meanwhile.
    pub fn panels(self, words: &[f32]) -> impl Iterator<Item = (usize, &[f32], Lookahead<'_>)> {
        let panels = words.chunks(self.panel * self.words);
        let later = panels.clone().skip(1).chain([&[][..]]).map(Lookahead::of);
        (0..).step_by(self.panel).zip(panels).zip(later).map(|((first, panel), later)| (first, panel, later))
    }
}

/// The distance between rows of this many words. An odd number of cache lines spreads them over all of the cache's sets.
pub(super) fn row_stride(words: usize) -> usize {
    (words.div_ceil(LINE) | 1) * LINE
}

/// Adds to `sums` the products of `weights` with the words that start each row of `block`. The rows lie `stride` apart.
///
/// # Safety
/// The processor has AVX-512.
#[inline(always)]
pub(super) unsafe fn add_products<T: Copy, const VECTORS: usize>(
    sums: &mut [[T; VECTORS]; ROWS],
    (block, stride): (&[f32], usize),
    weights: &[[__m512i; VECTORS]],
    multiply_add: impl Fn(T, __m512i, __m512i) -> T,
) {
    assert!(block.len() >= (ROWS - 1) * stride + weights.len());
    for (position, weights) in weights.iter().enumerate() {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the word is in the block by the assertion, and the caller has promised the instruction.
            let operand =
                unsafe { _mm512_castps_si512(_mm512_set1_ps(*block.get_unchecked(row * stride + position))) };
            for (sum, &weight) in sums.iter_mut().zip(weights) {
                *sum = multiply_add(*sum, operand, weight);
            }
        }
    }
}

impl<Layer> MatrixProduct<'_, '_, Layer> {
    /// Asks for `lines` cache lines of these rows of results, from `column` on, so that storing them will not wait.
    #[inline(always)]
    pub(super) fn fetch_results(&self, rows: Range<usize>, column: usize, lines: usize) {
        for row in rows {
            for line in 0..lines {
                prefetch::<LEVEL_1>(
                    self.output.as_ptr().wrapping_add(row * self.output_stride + column + line * LINE),
                );
            }
        }
    }
}
