//! The graphs and the data that are timed.

use std::sync::Arc;

use crate::Result;
use crate::error::bail;
use crate::graph::{Activation, Affine, Graph, Linear, Op};
use crate::placement::Work;

/// Bounds the weights in a graph of repeated products, and so the time to build and pack it.
const MAX_WEIGHTS: usize = 1 << 20;

/// Values in `[0, 1)` in no order: the fractions of the multiples of the golden ratio.
pub(super) fn values() -> impl Iterator<Item = f64> {
    (1..).map(|index: u32| f64::from(index.wrapping_mul(0x9E37_79B9)) / 2f64.powi(32))
}

/// A graph that turns one feature into a row of `width` values, so that wide rows need no copy.
pub(super) fn source(width: usize) -> Result<Graph> {
    let mut graph = Graph::new(1);
    graph.push(Op::Constant(values().take(width).collect()), &[])?;
    Ok(graph)
}

/// How often `work` may be repeated in one [`network`].
pub(super) fn most_repeats(work: Work) -> usize {
    match work {
        Work::MatrixProduct { inputs, outputs } => MAX_WEIGHTS / (inputs * outputs),
        _ => usize::MAX,
    }
}

/// A graph that does `work` several times between one feature and one output.
///
/// The output does not depend on that work. Backends run every node all the same: only the passes prune.
pub(super) fn network(work: Work, repeats: usize) -> Result<Arc<Graph>> {
    let (width, op) = match work {
        Work::MatrixProduct { inputs, outputs } => {
            let weights = values().take(inputs * outputs).map(|value| value as f32 - 0.5).collect();
            (inputs, Op::Linear(Linear { activation: Activation::Relu, ..Linear::new(weights, outputs) }))
        }
        Work::ElementWise { width } => {
            let (scale, shift) = (vec![0.5; width], vec![0.5; width]);
            (width, Op::Affine(Affine { scale, shift, activation: Activation::Identity }))
        }
        Work::Transcendental { width, .. } => (width, Op::Activation(Activation::Tanh)),
        Work::RowWise { width } => (width, Op::Softmax { log: false }),
        _ => bail!(Internal, "{work:?} is not part of a network"),
    };
    let mut graph = source(width)?;
    let rows = graph.output();
    for _ in 0..repeats {
        // The others are chained, so that they work in place as they do in a model.
        let operand = if matches!(op, Op::Linear(_)) { rows } else { graph.output() };
        graph.push(op.clone(), &[operand])?;
    }
    graph.push(Op::Constant(vec![0.0]), &[])?;
    Ok(Arc::new(graph))
}
