//! The values of a row that are left over after its whole vectors.
//!
//! A partial load jumps to a routine for each length, and costs more than all the rest of a short row. So a row
//! that has a whole vector loads its last one instead, and zeroes the lanes that have been seen already.

use bytemuck::{Pod, Zeroable};
use pulp::Simd;

#[derive(Clone, Copy)]
pub struct Tail<S: Simd> {
    /// Set in the lanes that are left over.
    mask: S::u32s,
    exists: bool,
}

impl<S: Simd> Tail<S> {
    /// For rows of `width` values of type `T`, whose vectors have the size of `S::u32s` unless they are scalars.
    #[inline(always)]
    pub fn new<T>(width: usize) -> Self {
        let left_over = if S::U32_LANES > 1 { width * size_of::<T>() % size_of::<S::u32s>() } else { 0 };
        let mut mask = S::u32s::zeroed();
        bytemuck::bytes_of_mut(&mut mask)[size_of::<S::u32s>() - left_over..].fill(u8::MAX);
        Self { mask, exists: left_over > 0 }
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// The left-over values of `row`, in the same lanes for every row of this width, and zeros in the others.
    #[inline(always)]
    pub fn load<T: Pod, Vector: Pod>(&self, simd: S, row: &[T]) -> Vector {
        if size_of::<Vector>() != size_of::<S::u32s>() {
            return Vector::zeroed();
        }
        let bytes: &[u8] = bytemuck::cast_slice(row);
        bytemuck::cast(match bytes.len().checked_sub(size_of::<Vector>()) {
            Some(start) => simd.and_u32s(bytemuck::pod_read_unaligned(&bytes[start..]), self.mask),
            None => simd.partial_load_u32s(bytemuck::cast_slice(row)),
        })
    }
}
