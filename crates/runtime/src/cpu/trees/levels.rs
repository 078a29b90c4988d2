//! Finds the leaves of a symmetric tree. The answer for each level is one bit of a leaf's number.

use pulp::{Simd, WithSimd};

use super::mask::{self, Mask, ROWS, Width};

/// The number of a leaf is two bytes.
pub(super) const MAX_LEVELS: usize = 16;

/// Writes a byte for each row of a block, from the answers for up to eight levels. The last level gives the lowest bit.
pub(super) struct ReadLevels<'a, W> {
    /// The positions of their answers.
    pub levels: &'a [u32],
    pub answers: &'a [Mask<W>],
    pub leaves: &'a mut [u8; ROWS],
}

impl<W: Width> WithSimd for ReadLevels<'_, W> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let mut bits = [Mask::NONE; 8];
        for (bit, &level) in bits.iter_mut().zip(self.levels.iter().rev()) {
            *bit = self.answers[level as usize];
        }
        mask::numbers(W::instructions(simd), bits, self.leaves);
    }
}
