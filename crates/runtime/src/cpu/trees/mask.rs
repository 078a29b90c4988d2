//! Sets of the rows of a block, with a bit for each row.

use pulp::{Scalar, Simd};

/// The rows of a full block.
pub(in crate::cpu) const ROWS: usize = Wide::ROWS;

/// Of `n` bytes, row `r` is bit `r / n` of byte `r % n`, which is the order that lets [`numbers`] do without a shuffle.
#[derive(Clone, Copy)]
pub(super) struct Mask<W>(W);

/// The storage of a mask, which decides how many rows a block has.
pub(super) trait Width: Copy + 'static {
    const NONE: Self;
    const ALL: Self;
    /// Those two, in memory.
    const CHOICES: &'static [Self; 2];
    const ROWS: usize = 8 * size_of::<Self>();

    /// The instructions to use on a processor that has `S`. A mask is a whole number of their vectors.
    type Instructions<S: Simd>: Simd;

    fn instructions<S: Simd>(simd: S) -> Self::Instructions<S>;

    fn words(&mut self) -> &mut [u32];
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Wide([u32; 16]);

/// For a small batch, whose answers then take a quarter of the cache.
#[derive(Clone, Copy)]
#[repr(align(16))]
pub(super) struct Narrow([u32; 4]);

impl Width for Wide {
    const NONE: Self = Self([0; _]);
    const ALL: Self = Self([!0; _]);
    const CHOICES: &'static [Self; 2] = &[Self::NONE, Self::ALL];

    type Instructions<S: Simd> = S;

    #[inline(always)]
    fn instructions<S: Simd>(simd: S) -> S {
        simd
    }

    #[inline(always)]
    fn words(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl Width for Narrow {
    const NONE: Self = Self([0; _]);
    const ALL: Self = Self([!0; _]);
    const CHOICES: &'static [Self; 2] = &[Self::NONE, Self::ALL];

    /// The compiler makes one vector of the four words.
    type Instructions<S: Simd> = Scalar;

    #[inline(always)]
    fn instructions<S: Simd>(_: S) -> Scalar {
        Scalar::new()
    }

    #[inline(always)]
    fn words(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl<W: Width> Mask<W> {
    pub const NONE: Self = Self(W::NONE);
    pub const ALL: Self = Self(W::ALL);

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
        self.and(simd, Self(W::CHOICES[usize::from(condition)]))
    }

    #[inline(always)]
    fn zip<S: Simd>(mut self, mut other: Self, function: impl Fn(S::u32s, S::u32s) -> S::u32s) -> Self {
        const { assert!(size_of::<W>().is_multiple_of(size_of::<S::u32s>())) };
        let (own, _) = S::as_mut_simd_u32s(self.0.words());
        for (own, &other) in own.iter_mut().zip(S::as_simd_u32s(other.0.words()).0) {
            *own = function(*own, other);
        }
        self
    }
}

/// The rows whose keys pass a test.
#[inline(always)]
pub(super) fn rows_where<K: Copy, W: Width>(keys: &[K; ROWS], test: impl Fn(K) -> bool) -> Mask<W> {
    let (mut mask, width) = (W::NONE, size_of::<W>());
    for (at, byte) in bytemuck::cast_slice_mut::<u32, u8>(mask.words()).iter_mut().enumerate() {
        for bit in 0..8 {
            *byte |= u8::from(test(keys[bit * width + at])) << bit;
        }
    }
    Mask(mask)
}

/// Adds each row to the mask that its rank selects.
#[inline(never)]
pub(super) fn sort_rows<W: Width>(ranks: &[u32], masks: &mut [Mask<W>]) {
    for (ranks, bit) in ranks.chunks(size_of::<W>()).zip(0..8) {
        for (byte, &rank) in ranks.iter().enumerate() {
            bytemuck::cast_slice_mut::<u32, u8>(masks[rank as usize].0.words())[byte] |= 1 << bit;
        }
    }
}

/// Writes a byte for each row, from a mask for each of its `bits`. This transposes squares of 8 by 8 bits, by swapping
/// ever smaller corners.
#[inline(always)]
pub(super) fn numbers<S: Simd, W: Width>(simd: S, mut bits: [Mask<W>; 8], to: &mut [u8; ROWS]) {
    swap_corners::<S, W, 4>(simd, &mut bits, 0x0F0F_0F0F);
    swap_corners::<S, W, 2>(simd, &mut bits, 0x3333_3333);
    swap_corners::<S, W, 1>(simd, &mut bits, 0x5555_5555);
    for (to, mask) in to.chunks_exact_mut(size_of::<W>()).zip(&mut bits) {
        to.copy_from_slice(bytemuck::cast_slice(mask.0.words()));
    }
}

#[inline(always)]
fn swap_corners<S: Simd, W: Width, const SIZE: usize>(simd: S, bits: &mut [Mask<W>; 8], low_corner: u32) {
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
