//! The model runtime inside `datafusion-predict`. It knows neither DataFusion nor Arrow.
//!
//! Data goes one way: a file is imported as a [`graph::Graph`], passes simplify it, the [`arena`] planner lays
//! out its intermediate values, and a [`Backend`] runs it.
//!
//! This crate is internal: its API may change in any release.

pub mod arena;
mod backend;
mod distance;
mod error;
pub mod graph;
pub mod limits;
pub mod pipeline;

pub use backend::{Backend, Executable};
pub use distance::{Metric, SMALLEST_TRUSTED_SUM};
pub use error::{Error, ErrorKind, Result};
