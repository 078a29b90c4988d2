//! The types that vectors are stored in, and the two in which they are summed.

use bytemuck::{Pod, Zeroable};
use half::f16;
use pulp::Simd;

use super::Distances;
use crate::base::aligned::LINE;
use crate::base::{SMALLEST_TRUSTED_SUM, TRUSTED_F64_SUMS};
use crate::cpu::Cpu;
use crate::cpu::narrow::sum_by_halves;
use crate::cpu::tail::Tail;

/// A type that the distance kernel reads, and widens in registers.
#[allow(missing_docs)]
pub trait Stored: Pod + Into<f64> {
    type Wide: Float;
    /// Not generic, so that the kernels are compiled here, with this crate's optimisation level.
    fn run(cpu: &Cpu, kernel: Distances<Self>);
    /// `values` has one for each lane.
    fn load<S: Simd>(simd: S, values: &[Self]) -> <Self::Wide as Float>::Vector<S>;
    /// What `Tail::load` gives for the widened row.
    #[inline(always)]
    fn load_tail<S: Simd>(simd: S, tail: &Tail<S>, row: &[Self]) -> <Self::Wide as Float>::Vector<S> {
        let lanes = size_of::<<Self::Wide as Float>::Vector<S>>() / size_of::<Self::Wide>();
        if let Some(start) = row.len().checked_sub(lanes) {
            return tail.load(simd, &[Self::load(simd, &row[start..])]);
        }
        let mut padded = [Self::zeroed(); LINE];
        padded[..row.len()].copy_from_slice(row);
        Self::load(simd, &padded[..lanes])
    }
}

/// An f32 that is compared with an f64, and so in f64.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct AsDouble(pub f32);

// SAFETY: it is an f32, of which zero is a value.
unsafe impl Zeroable for AsDouble {}
// SAFETY: it is an f32, of which any bits are a value.
unsafe impl Pod for AsDouble {}

impl From<AsDouble> for f64 {
    #[inline(always)]
    fn from(single: AsDouble) -> Self {
        single.0.into()
    }
}

impl Stored for AsDouble {
    type Wide = f64;

    #[inline(never)]
    fn run(cpu: &Cpu, kernel: Distances<Self>) {
        cpu.isa.run(kernel);
    }

    #[inline(always)]
    fn load<S: Simd>(_: S, values: &[Self]) -> S::f64s {
        widened(values, f64::from)
    }
}

impl Stored for i8 {
    type Wide = f32;

    #[inline(never)]
    fn run(cpu: &Cpu, kernel: Distances<Self>) {
        kernel.run_on_bytes(cpu.isa);
    }

    #[inline(always)]
    fn load<S: Simd>(_: S, values: &[Self]) -> S::f32s {
        widened(values, f32::from)
    }
}

impl Stored for f16 {
    type Wide = f32;

    #[inline(never)]
    fn run(cpu: &Cpu, kernel: Distances<Self>) {
        #[cfg(target_arch = "x86_64")]
        crate::cpu::x86::run_with_halves(cpu.isa, kernel);
        #[cfg(not(target_arch = "x86_64"))]
        cpu.isa.run(kernel);
    }

    #[inline(always)]
    fn load<S: Simd>(_: S, values: &[Self]) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        if S::F32_LANES > 1 {
            // SAFETY: only the kernel loads, and `run` starts that through `run_with_halves`.
            return unsafe { crate::cpu::x86::load_halves::<S>(values) };
        }
        widened(values, f16::to_f32)
    }
}

#[inline(always)]
fn widened<Vector: Pod, Wide: Pod, T: Copy>(values: &[T], widen: impl Fn(T) -> Wide) -> Vector {
    let mut vector = [Vector::zeroed()];
    let lanes: &mut [Wide] = bytemuck::cast_slice_mut(&mut vector);
    let values = &values[..lanes.len()];
    for (lane, &value) in lanes.iter_mut().zip(values) {
        *lane = widen(value);
    }
    vector[0]
}

/// `f32` or `f64`, with the vector operations that distances and products need.
#[allow(missing_docs)]
pub trait Float: Stored<Wide = Self> {
    type Vector<S: Simd>: Pod;
    fn vectors<S: Simd>(values: &[Self]) -> &[Self::Vector<S>];
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn sub<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn total<S: Simd>(simd: S, a: Self::Vector<S>) -> f64;
    /// The same, with the lanes added in f64.
    #[inline(always)]
    fn wide_total<S: Simd>(a: Self::Vector<S>) -> f64 {
        let (narrow, mut wide) = ([a], [0.0; LINE]);
        let narrow: &[Self] = bytemuck::cast_slice(&narrow);
        for (wide, &narrow) in wide.iter_mut().zip(narrow) {
            *wide = narrow.into();
        }
        sum_by_halves(&mut wide[..narrow.len()], |a, b| a + b)
    }
    /// Whether a sum formed in this type is in the range where nothing can have overflowed or underflowed.
    fn trusts(sum: f64) -> bool;
}

macro_rules! float {
    ($type:ty, $vector:ident, $split:ident, $splat:ident, $sub:ident, $mul_add:ident, $total:ident, $trusts:expr) => {
        impl Stored for $type {
            type Wide = Self;
            #[inline(never)]
            fn run(cpu: &Cpu, kernel: Distances<Self>) {
                cpu.isa.run(kernel);
            }
            #[inline(always)]
            fn load<S: Simd>(_: S, values: &[Self]) -> S::$vector {
                S::$split(values).0[0]
            }
            #[inline(always)]
            fn load_tail<S: Simd>(simd: S, tail: &Tail<S>, row: &[Self]) -> S::$vector {
                tail.load(simd, row)
            }
        }

        impl Float for $type {
            type Vector<S: Simd> = S::$vector;
            #[inline(always)]
            fn vectors<S: Simd>(values: &[Self]) -> &[S::$vector] {
                S::$split(values).0
            }
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }
            #[inline(always)]
            fn sub<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, c)
            }
            #[inline(always)]
            fn total<S: Simd>(simd: S, a: S::$vector) -> f64 {
                simd.$total(a).into()
            }
            #[inline(always)]
            fn trusts(sum: f64) -> bool {
                $trusts(sum)
            }
        }
    };
}

float!(f32, f32s, as_simd_f32s, splat_f32s, sub_f32s, mul_add_e_f32s, reduce_sum_f32s, |sum: f64| {
    (sum.abs() >= f64::from(SMALLEST_TRUSTED_SUM)) & sum.is_finite()
});
float!(f64, f64s, as_simd_f64s, splat_f64s, sub_f64s, mul_add_e_f64s, reduce_sum_f64s, |sum: f64| {
    TRUSTED_F64_SUMS.contains(&sum.abs())
});
