//! Sets of the rows of a block, with a bit for each row.

use pulp::Simd;

/// The rows of a block.
pub(super) const ROWS: usize = 512;
const BYTES: usize = ROWS / 8;

/// Row `r` is bit `r / BYTES` of byte `r % BYTES`, which is the order that lets [`numbers`] do without a shuffle.
/// It is a whole number of vectors on every instruction set.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Mask([u32; BYTES / 4]);

impl Mask {
    pub const NONE: Self = Self([0; _]);
    pub const ALL: Self = Self([!0; _]);

    #[inline(always)]
    pub fn and<S: Simd>(self, simd: S, other: Self) -> Self {
        self.zip::<S>(
            other,
            #[inline(always)]
            |a, b| simd.and_u32s(a, b),
        )
    }

    #[inline(always)]
    pub fn or<S: Simd>(self, simd: S, other: Self) -> Self {
        self.zip::<S>(
            other,
            #[inline(always)]
            |a, b| simd.or_u32s(a, b),
        )
    }

    #[inline(always)]
    pub fn xor<S: Simd>(self, simd: S, other: Self) -> Self {
        self.zip::<S>(
            other,
            #[inline(always)]
            |a, b| simd.xor_u32s(a, b),
        )
    }

    /// These rows or none, without a branch.
    #[inline(always)]
    pub fn only_if<S: Simd>(self, simd: S, condition: bool) -> Self {
        static CHOICES: [Mask; 2] = [Mask::NONE, Mask::ALL];
        self.and(simd, CHOICES[usize::from(condition)])
    }

    #[inline(always)]
    fn zip<S: Simd>(mut self, other: Self, function: impl Fn(S::u32s, S::u32s) -> S::u32s) -> Self {
        const { assert!(BYTES.is_multiple_of(size_of::<S::u32s>())) };
        let (own, _) = S::as_mut_simd_u32s(&mut self.0);
        for (own, &other) in own.iter_mut().zip(S::as_simd_u32s(&other.0).0) {
            *own = function(*own, other);
        }
        self
    }
}

/// Adds each row to the mask that its rank selects.
#[inline(never)]
pub(super) fn sort_rows(ranks: &[u32], masks: &mut [Mask]) {
    for (ranks, bit) in ranks.chunks(BYTES).zip(0..8) {
        for (byte, &rank) in ranks.iter().enumerate() {
            bytemuck::bytes_of_mut(&mut masks[rank as usize].0)[byte] |= 1 << bit;
        }
    }
}

/// A byte for each row, from a mask for each of its `bits`. This transposes squares of 8 by 8 bits, by swapping
/// ever smaller corners.
#[inline(always)]
pub(super) fn numbers<S: Simd>(simd: S, mut bits: [Mask; 8]) -> [u8; ROWS] {
    swap_corners::<S, 4>(simd, &mut bits, 0x0F0F_0F0F);
    swap_corners::<S, 2>(simd, &mut bits, 0x3333_3333);
    swap_corners::<S, 1>(simd, &mut bits, 0x5555_5555);
    bytemuck::cast(bits.map(|mask| mask.0))
}

#[inline(always)]
fn swap_corners<S: Simd, const SIZE: usize>(simd: S, bits: &mut [Mask; 8], low_corner: u32) {
    let (size, low_corner) = (simd.splat_u32s(SIZE as u32), simd.splat_u32s(low_corner));
    for pair in 0..4 {
        let upper = pair / SIZE * 2 * SIZE + pair % SIZE;
        let changed = bits[upper].zip::<S>(
            bits[upper + SIZE],
            #[inline(always)]
            |a, b| simd.and_u32s(simd.xor_u32s(simd.wrapping_dyn_shr_u32s(a, size), b), low_corner),
        );
        bits[upper] = bits[upper].zip::<S>(
            changed,
            #[inline(always)]
            |a, changed| simd.xor_u32s(a, simd.wrapping_dyn_shl_u32s(changed, size)),
        );
        bits[upper + SIZE] = bits[upper + SIZE].xor(simd, changed);
    }
}
