//! The kernels that are written for one x86 instruction set. Other processors use the general kernels, which give the
//! same results or, in place of those that round, more exact ones.

mod bf16;
mod bytes;
mod codes;
mod fixed_point;
mod halves;
mod masks;
mod rounded;
mod screen;
mod transpose;
mod words;

use pulp::x86::{V3, V4};

pub(super) use self::bytes::sum_bytes;
pub(super) use self::codes::group_products;
pub(super) use self::halves::{load_halves, run_with_halves};
pub(super) use self::rounded::{RoundedLinear, Rounding};
pub(super) use self::screen::{RoundedQueries, RoundedRows};
pub(super) use self::transpose::transpose_wide;

/// Proof that the processor has AVX2 and FMA.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Avx2(());

impl From<V3> for Avx2 {
    fn from(_: V3) -> Self {
        Self(())
    }
}

/// Proof that the processor has AVX-512 with its products of bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Vnni(());

impl Vnni {
    pub fn detect(_: V4) -> Option<Self> {
        is_x86_feature_detected!("avx512vnni").then_some(Self(()))
    }
}

/// Proof that the processor has AVX-512 with its products of bf16.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Avx512Bf16(());

impl Avx512Bf16 {
    pub fn detect(_: V4) -> Option<Self> {
        is_x86_feature_detected!("avx512bf16").then_some(Self(()))
    }
}
