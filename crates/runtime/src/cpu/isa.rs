//! Finds and selects the processor's vector instructions.

use pulp::{Arch, Simd, WithSimd};

/// An instruction set that this processor is known to support.
#[derive(Clone, Copy, Debug)]
pub(super) struct Isa(Arch);

impl Isa {
    pub fn detect() -> Self {
        Self(Arch::new())
    }

    pub fn available() -> Vec<Self> {
        let mut all = vec![Self::detect()];
        #[cfg(target_arch = "x86_64")]
        all.extend(pulp::x86::V3::try_new().map(|simd| Self(Arch::V3(simd))));
        all.push(Self(Arch::Scalar));
        all.dedup_by_key(|isa| isa.name());
        all
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(_) => "neon",
            _ => "portable",
        }
    }

    /// For the kernels that are written for AVX2, which a processor with AVX-512 also has.
    #[cfg(target_arch = "x86_64")]
    pub fn avx2(self) -> Option<super::x86::Avx2> {
        match self.0 {
            Arch::V4(simd) => Some((*simd).into()),
            Arch::V3(simd) => Some(simd.into()),
            _ => None,
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn avx512(self) -> Option<pulp::x86::V4> {
        if let Arch::V4(simd) = self.0 { Some(simd) } else { None }
    }

    /// The number of f32 in a vector, and the number of vector registers.
    pub fn lanes_and_registers(self) -> (usize, usize) {
        struct Query;
        impl WithSimd for Query {
            type Output = (usize, usize);
            fn with_simd<S: Simd>(self, _: S) -> Self::Output {
                (S::F32_LANES, S::REGISTER_COUNT)
            }
        }
        self.run(Query)
    }

    pub fn registers(self) -> crate::ir::Registers {
        let (lanes, count) = self.lanes_and_registers();
        crate::ir::Registers { lanes, count }
    }

    /// Runs a kernel. Only code that is inlined into its `with_simd` is compiled for this instruction set,
    /// which is why every helper of a kernel is `#[inline(always)]`.
    #[inline(always)]
    pub fn run<K: WithSimd>(self, kernel: K) -> K::Output {
        self.0.dispatch(kernel)
    }
}

/// The cache that [`prefetch`] fills. These are x86's hints.
pub(super) const LEVEL_1: i32 = 3;
pub(super) const LEVEL_2: i32 = 2;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<const LEVEL: i32>(_address: *const impl Sized) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<LEVEL>(_address.cast());
    }
}
