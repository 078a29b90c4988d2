//! What every device can do with a graph.

use std::sync::Arc;

use crate::Result;
use crate::error::bail;
use crate::graph::Graph;

/// A device that runs graphs.
pub trait Backend {
    /// Readies `graph` to run here: packs or uploads its weights and plans its arena.
    fn prepare(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executable>>;
}

/// A graph that is ready to run on one device, from any number of threads.
pub trait Executable: Send + Sync {
    /// Reads whole rows of features from `input` and fills `output` with as many rows of results.
    ///
    /// A result that is not a number is always [`f32::NAN`]. Processors differ in the sign that they give a
    /// NaN, and DataFusion sorts the two signs to opposite ends.
    fn run(&self, input: &[f32], output: &mut [f32]) -> Result<()>;

    /// The size of the arena that one call of [`run`](Self::run) uses.
    fn arena_bytes(&self) -> usize;

    /// The rows that it works on at a time. Calls with a multiple of this are the most efficient.
    fn tile_rows(&self) -> usize;

    /// The size of the weights as this device holds them.
    fn weight_bytes(&self) -> usize;
}

/// The number of rows in a call of [`Executable::run`], given the graph's input and output widths.
pub(crate) fn count_rows(widths: (usize, usize), input: &[f32], output: &[f32]) -> Result<usize> {
    let (features, results) = widths;
    let rows = output.len() / results;
    if input.len() != rows * features || output.len() != rows * results {
        bail!(
            Input,
            "{} features and room for {} results are not the same number of rows of {features} and {results}",
            input.len(),
            output.len()
        );
    }
    Ok(rows)
}
