//! The model runtime inside `datafusion-predict`. It knows neither DataFusion nor Arrow.
//!
//! Data goes one way: a file is imported as a [`graph::Graph`], passes simplify it, the [`arena`] planner lays
//! out its intermediate values, and a [`Backend`] runs it.
//!
//! This crate is internal: its API may change in any release.

pub mod arena;
mod assumption;
mod backend;
mod cache;
pub mod cpu;
pub mod cuda;
mod device;
mod distance;
mod domain;
mod encoder;
mod error;
mod format;
pub mod graph;
mod join_table;
pub mod limits;
mod model;
mod model_part;
mod options;
mod outputs;
pub mod pipeline;
pub mod placement;
mod program;
mod script;
mod signature;
pub mod source;
mod specialize;
pub mod trees;
mod typed;
mod work;

pub use assumption::Assumption;
pub use backend::{Backend, Executable};
pub use cache::{CachedModel, ModelCache, Outline};
pub use device::Device;
pub use distance::{Metric, SMALLEST_TRUSTED_SUM};
pub use domain::Domain;
pub use error::{Error, ErrorKind, Result};
pub use join_table::{JoinTable, Pairs};
pub use model::Model;
pub use model_part::{CpuNeeds, ModelPart};
pub use options::{ModelSpec, Options};
pub use signature::{InputSpec, Labels, Layout, Meaning, Signature, ValueType, Values};
pub use specialize::{Specialized, Usage};
