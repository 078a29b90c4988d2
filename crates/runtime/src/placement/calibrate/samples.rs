//! The graphs and the data that are timed.

use std::sync::Arc;

use crate::base::{Result, bail};
use crate::ir::forest::{Aggregate, FloatType, Forest, ForestBuilder, Test, TreeNode};
use crate::ir::{Activation, Affine, Graph, Linear, Op};
use crate::lowered::pipeline::{Element, HostColumn};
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
    graph.push(Op::constant(values().take(width).collect()), &[])?;
    Ok(graph)
}

/// The features that the trees test.
pub(super) const TREE_FEATURES: usize = 8;
/// The rows of a join's table, and the number of groups.
pub(super) const DISTINCT_KEYS: usize = 1024;

/// Keys below [`DISTINCT_KEYS`], in no order.
pub(super) fn keys(rows: usize) -> Vec<i64> {
    values().take(rows).map(|value| (value * DISTINCT_KEYS as f64) as i64).collect()
}

pub(super) fn key_column(keys: &[i64]) -> HostColumn<'_> {
    HostColumn { element: Element::I64, width: 1, values: bytemuck::cast_slice(keys), present: None }
}

/// Full trees in which a row meets `steps` nodes.
pub(super) fn forest(steps: usize, small: bool) -> Result<Forest> {
    let depth = if small { 6 } else { 9 };
    let (mut builder, mut values) =
        (ForestBuilder::new(TREE_FEATURES, 1, FloatType::F32, Aggregate::Sum)?, values());
    for _ in 0..steps / (depth + 1) {
        let node = |(index, value): (usize, f64)| match index < (1 << depth) - 1 {
            true => {
                // Libraries choose their thresholds from some hundreds for each feature.
                let (feature, test) = (index % TREE_FEATURES, Test::Below((value * 256.0).round() / 256.0));
                TreeNode::Split { feature, test, yes: 2 * index + 1, no: 2 * index + 2, missing_is_yes: true }
            }
            false => TreeNode::Leaf { output: 0, value },
        };
        builder.add_tree(&(0..(2 << depth) - 1).zip(&mut values).map(node).collect::<Vec<_>>())?;
    }
    Ok(builder.build())
}

/// How often `work` may be repeated in one [`network`].
pub(super) fn most_repeats(work: Work) -> usize {
    match work {
        Work::MatrixProduct { inputs, outputs } => MAX_WEIGHTS / (inputs * outputs),
        // A second one would have only the groups, or the best rows, to work on.
        Work::Aggregate { .. } | Work::TopK => 1,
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
            (
                inputs,
                Op::Linear(Linear { activation: Activation::Relu, ..Linear::new(weights, outputs) }.into()),
            )
        }
        Work::ElementWise { width } => {
            let (scale, shift) = (vec![0.5; width], vec![0.5; width]);
            (width, Op::Affine(Affine { scale, shift, activation: Activation::Identity }.into()))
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
    graph.push(Op::constant(vec![0.0]), &[])?;
    Ok(Arc::new(graph))
}
