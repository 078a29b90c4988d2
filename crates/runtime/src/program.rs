//! Models that are more than one matrix of f32 passing through a graph: trees, and pipelines of typed columns.

use std::fmt;
use std::sync::Arc;

use crate::encoder::Encoder;
use crate::outputs::Outputs;
use crate::script::{Builder, Value};
use crate::{Domain, Result, Values};

/// A model that runs on the CPU from the typed inputs of its [`Signature`](crate::Signature). `Display` lists
/// its steps.
pub(crate) trait Program: fmt::Display + Send + Sync {
    /// Fills `output` with whole rows of results, from any number of threads. As with
    /// [`Executable::run`](crate::Executable::run), a row's result does not depend on the other rows.
    fn run(&self, inputs: &[Values], output: Outputs) -> Result<()>;

    /// Whether the training library gives its results in f64. Otherwise they are to be rounded to f32.
    fn gives_f64(&self) -> bool {
        false
    }

    /// The memory that it holds.
    fn bytes(&self) -> usize;

    /// The further memory that one call of [`run`](Self::run) uses, however many rows it scores.
    fn working_bytes(&self) -> usize;

    /// The rows that it works on at a time.
    fn tile_rows(&self) -> usize;

    /// About how many multiply-adds of a network take as long as one of its rows.
    fn work_per_row(&self) -> usize;

    /// For each of its `features`, whether a result or an error can depend on it.
    fn used_features(&self, features: usize) -> Vec<bool> {
        vec![true; features]
    }

    /// A program that does less, and gives the same `outputs` for features within `domains`. It has the same
    /// signature; its other outputs mean nothing.
    fn specialize(&self, _domains: &[Domain], _outputs: Option<&[usize]>) -> Option<Box<dyn Program>> {
        None
    }

    /// Writes its steps for a GPU, given the value of each feature, and returns its outputs. `None` if it has a step
    /// that a script cannot hold.
    fn script<'a>(&'a self, _script: &mut Builder<'a>, _features: &[Value]) -> Option<Vec<Value>> {
        None
    }

    /// Itself, if it is a text encoder, which a GPU runs in a way of its own.
    fn encoder(self: Arc<Self>) -> Option<Arc<Encoder>> {
        None
    }

    /// The number of splits in its trees.
    fn splits(&self) -> usize {
        0
    }
}
