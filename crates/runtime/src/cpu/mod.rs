//! The CPU backend. [`Cpu::compile`] gives networks, forests and encoders their tuned kernels, and runs the rest of a
//! graph operator by operator.
//!
//! Outside `x86`, each kernel has one body, generic over [`pulp::Simd`], whose instruction set is chosen at run time. A call keeps one
//! core busy: callers get parallelism by running batches side by side.
#![allow(unsafe_code)]

mod attention;
mod codes;
mod convolution;
mod distance;
mod elementwise;
mod encoder;
mod executable;
mod fused;
mod interpreter;
mod isa;
mod layer;
mod linear;
mod lookahead;
mod math;
mod matmul;
mod narrow;
mod network;
mod one_query;
mod operators;
mod panels;
mod patches;
mod products;
mod rotate;
mod rowwise;
mod screen;
mod shap;
mod some_outputs;
mod source;
#[cfg(target_arch = "x86_64")]
mod sparse;
mod step;
mod switch;
mod tail;
mod transpose;
mod trees;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use codes::{CODE_GROUP, CODE_QUERIES, CodeWords};
pub use distance::{AsDouble, Float, Stored, Vectors};
pub use executable::{CpuNeeds, Executable, Tally};
use isa::Isa;
pub(crate) use narrow::sum_by_halves;
pub use network::{Network, TokensRead};
pub use operators::evaluate;
pub(crate) use products::Matrix;
pub use screen::{Rows, Screen, ScreenScratch, Thresholds};
pub use source::FeatureSource;
pub use transpose::transpose;

use crate::base::Precision;
use crate::ir::Registers;

/// The name of the widest instruction set that this processor supports.
pub fn instruction_set() -> &'static str {
    Cpu::detect().instruction_set()
}

/// Runs `work` with the widest instructions that this processor has. Only loops that are inlined into it get them.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    Isa::detect().run(work)
}

/// The processor, with one of the instruction sets that it supports.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    precision: Precision,
}

impl Cpu {
    /// Uses the widest instruction set available.
    pub fn detect() -> Self {
        Self { isa: Isa::detect(), precision: Precision::F32 }
    }

    /// One backend for each instruction set that this processor can run, the portable one included.
    pub fn all() -> Vec<Self> {
        Isa::available().into_iter().map(|isa| Self { isa, ..Self::detect() }).collect()
    }

    /// The same, with matrix products that may round this much.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The registers that its matrix kernel packs weights for.
    pub fn registers(self) -> Registers {
        self.isa.registers()
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn instruction_set(&self) -> &'static str {
        self.isa.name()
    }
}

/// Rows of f32 that lie `stride` values apart.
#[derive(Clone, Copy)]
struct Tile<'a> {
    values: &'a [f32],
    rows: usize,
    stride: usize,
}
