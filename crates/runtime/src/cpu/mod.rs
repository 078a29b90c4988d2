//! The CPU backend: SIMD kernels chosen at run time.
//!
//! Each kernel has one body, generic over [`pulp::Simd`]. The backend starts no threads: callers get
//! parallelism by running batches side by side.
#![allow(unsafe_code)]

mod aligned;
mod attention;
mod distance;
mod elementwise;
mod isa;
mod linear;
mod math;
mod narrow;
mod network;
mod rowwise;
mod screen;
mod sequences;
mod step;
mod tail;
pub(crate) mod trees;

use std::sync::Arc;

pub use distance::{Float, Vectors};
use isa::Isa;
pub use screen::{Rows, Screen, ScreenScratch};
pub use sequences::SequenceNetwork;

use crate::graph::Graph;
use crate::{Backend, Executable, Result};

/// A linear layer with fewer outputs gets a kernel of its own.
pub(crate) const FEWEST_WIDE_OUTPUTS: usize = narrow::MAX_OUTPUTS + 1;

/// The processor, with one of the instruction sets that it supports.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
}

impl Cpu {
    /// Uses the widest instruction set available.
    pub fn detect() -> Self {
        Self { isa: Isa::detect() }
    }

    /// One backend for each instruction set that this processor can run, the portable one included.
    pub fn all() -> Vec<Self> {
        Isa::available().into_iter().map(|isa| Self { isa }).collect()
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn instruction_set(&self) -> &'static str {
        self.isa.name()
    }

    /// Readies `graph` to run on sequences of up to `longest` rows.
    pub fn prepare_sequences(&self, graph: &Graph, longest: usize) -> Result<SequenceNetwork> {
        SequenceNetwork::new(self.isa, graph, longest)
    }
}

impl Backend for Cpu {
    fn prepare(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(network::Network::new(self.isa, graph)?))
    }
}

/// Rows of f32 that lie `stride` values apart.
#[derive(Clone, Copy)]
struct Tile<'a> {
    values: &'a [f32],
    rows: usize,
    stride: usize,
}
