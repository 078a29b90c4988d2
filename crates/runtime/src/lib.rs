//! The model runtime inside `datafusion-predict`. It knows neither DataFusion nor Arrow.
//!
//! An importer turns a file into an [`ir::Graph`], [`passes`] rewrite that graph, and [`cpu`] or [`cuda`] compiles it.
//! The folders are layers, in the order in which they are declared here: each may use only those before it.
//!
//! This crate is internal: its API may change in any release. `datafusion-predict` uses the names at the root, and
//! [`gpu`], [`search`], [`index`], [`placement`] and [`source`]. The other modules are public for tests and benchmarks.

// The blank lines keep rustfmt from sorting the layers.
mod base;

mod text;

pub mod ir;

mod import;

pub mod passes;

pub mod lowered;

pub mod cpu;

pub mod index;

pub mod cuda;

pub mod placement;

mod model;

pub use base::{
    Device, Error, ErrorKind, Explained, Metric, ModelSpec, Options, Precision, Result, SMALLEST_TRUSTED_SUM,
    Task, limits, source,
};
pub use cpu::{CpuNeeds, FeatureSource, Tally, instruction_set, transpose, vectorized};
pub use ir::{Assumption, Domain, InputSpec, Labels, Meaning, Signature, ValueType, Values};
pub use lowered::{JoinTable, Pairs};
pub use model::{CachedModel, Model, ModelCache, ModelPart, Outline, Specialized, Usage};
pub use text::Chunker;

/// GPUs, and the pipelines that run on them.
pub mod gpu {
    pub use crate::cuda::{
        Batch, Chunk, ChunkKey, DeviceChunk, DeviceInfo, DeviceTable, DeviceUsage, Gpu, GpuModel, Job,
        Output, Scope, probe,
    };
    pub use crate::lowered::pipeline::*;
}

/// Distances between vectors, and the screen that finds the nearest ones.
pub mod search {
    pub use crate::cpu::{AsDouble, Cpu, Float, Rows, Screen, ScreenScratch, Stored, Thresholds, Vectors};
}
