//! Widens 16-bit floats in registers.

use std::arch::x86_64::*;

use half::f16;
use pulp::x86::V3;
use pulp::{Simd, WithSimd};

use crate::cpu::isa::Isa;

/// Runs a kernel that may call [`load_halves`].
pub(in crate::cpu) fn run_with_halves(isa: Isa, kernel: impl WithSimd<Output = ()>) {
    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
    fn on_avx2(simd: V3, kernel: impl WithSimd<Output = ()>) {
        kernel.with_simd(simd);
    }
    match V3::try_new().filter(|_| isa.avx2().is_some() && isa.avx512().is_none()) {
        // SAFETY: `V3` proves the instructions other than F16C.
        Some(simd) if is_x86_feature_detected!("f16c") => unsafe { on_avx2(simd, kernel) },
        Some(_) => kernel.with_simd(pulp::Scalar),
        None => isa.run(kernel),
    }
}

/// # Safety
/// The caller is a kernel on vectors of more than one lane, which [`run_with_halves`] has started.
#[inline(always)]
pub(in crate::cpu) unsafe fn load_halves<S: Simd>(values: &[f16]) -> S::f32s {
    let bytes: &[u8] = bytemuck::cast_slice(&values[..S::F32_LANES]);
    // SAFETY: with 16 lanes the processor has AVX-512, and with 8 it has F16C.
    unsafe {
        match S::F32_LANES {
            16 => bytemuck::cast(_mm512_cvtph_ps(bytemuck::pod_read_unaligned(bytes))),
            _ => bytemuck::cast(_mm256_cvtph_ps(bytemuck::pod_read_unaligned(bytes))),
        }
    }
}
