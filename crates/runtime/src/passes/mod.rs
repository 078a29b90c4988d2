//! Rewrites from graph to graph.

mod cut_forests;
mod explain;
mod fold_constants;
mod fuse;
mod lookups;
mod narrow;
mod owners;
pub(crate) mod regions;

use std::sync::Arc;

pub(crate) use self::cut_forests::cut_forests;
pub(crate) use self::explain::{check_explainable, contributions, log_odds, unguarded};
pub(crate) use self::narrow::{keep_features, keep_outputs, live_features};
use crate::ir::{Evaluator, Graph, Op};

/// Folds constants and normalisation into the weights, turns one-hot encodings into look-ups, fuses activations, and drops what is unused. The result is
/// the same up to rounding, and nothing that a tree's threshold could see is rounded differently.
pub fn optimize(mut graph: Graph, evaluate: Evaluator) -> Graph {
    if let Op::Switch(switch) = &mut graph.nodes[graph.output].op {
        for branch in &mut Arc::make_mut(switch).branches {
            branch.graph = optimize(Arc::unwrap_or_clone(std::mem::take(&mut branch.graph)), evaluate).into();
        }
        return graph;
    }
    fold_constants::run(&mut graph, evaluate);
    graph.prune();
    if let Ok(Some(with_lookups)) = lookups::run(&graph) {
        graph = with_lookups;
        graph.prune();
    }
    fuse::run(&mut graph);
    graph.prune();
    graph
}
