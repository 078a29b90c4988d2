//! Importers: one for each model format, each producing the same graph.

mod foreign;
mod safetensors;

use crate::graph::Graph;
use crate::program::Program;
use crate::{Options, Result, Signature};

/// The number of leading bytes that [`check_start`] wants.
pub(crate) const START_BYTES: u64 = 512;

pub(crate) struct Imported {
    pub format: &'static str,
    pub body: Body,
    pub signature: Signature,
    pub parameters: usize,
}

/// What computes a model's outputs.
pub(crate) enum Body {
    /// A network on one input of f32 rows, which any backend can run.
    Graph(Graph),
    #[expect(dead_code)]
    Program(Box<dyn Program>),
}

/// Refuses a file that cannot be a model, from its first bytes and its length. Returns the number of leading
/// bytes that [`check_header`] wants.
pub(crate) fn check_start(start: &[u8], file_bytes: u64) -> Result<usize> {
    if !safetensors::recognises(start) {
        return Err(foreign::describe(start));
    }
    safetensors::header_end(start, file_bytes)
}

/// Refuses a model that is past a limit or cannot be built, before its weights are read.
pub(crate) fn check_header(start: &[u8], file_bytes: u64, options: &Options) -> Result<()> {
    safetensors::check_header(start, file_bytes, options)
}

pub(crate) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    check_start(bytes, bytes.len() as u64)?;
    safetensors::import(bytes, options)
}
