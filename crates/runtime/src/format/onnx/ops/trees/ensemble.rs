//! TreeEnsemble, whose splits and leaves are two lists that all its trees share.

use super::{Builder, Call, Value, aggregate, entry, finish, index, numbers, split, start};
use crate::Result;
use crate::error::{bail, error};
use crate::format::onnx::ops::linear_models::regress;
use crate::trees::Node;

/// In the order of their numbers, as are the next two.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];
const LINKS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub(super) fn ensemble(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let aggregate =
        aggregate(entry(&AGGREGATES, index(c.node.int("aggregate_function", 1)?), "aggregates")?)?;
    let (x, mut forest) = start(b, c, index(c.node.int("n_targets", 1)?), aggregate)?;
    let ints = |name| c.node.ints(name);
    let (tested, tracks_true) = (ints("nodes_featureids")?, ints("nodes_missing_value_tracks_true")?);
    let children = [ints("nodes_truenodeids")?, ints("nodes_falsenodeids")?];
    let are_leaves = [ints("nodes_trueleafs")?, ints("nodes_falseleafs")?];
    let (targets, weights) = (ints("leaf_targetids")?, numbers(b, c, "leaf_weights")?);
    let (thresholds, members) = (numbers(b, c, "nodes_splits")?, numbers(b, c, "membership_values")?);
    let mut sets = members.split(|member| member.is_nan());
    let mut tests = Vec::new();
    for (mode, threshold) in numbers(b, c, "nodes_modes")?.into_iter().zip(thresholds.chunks(1)) {
        let mode = entry(&MODES, mode as usize, "modes")?;
        let values = if mode == "BRANCH_MEMBER" { sets.next() } else { Some(threshold) };
        tests.push((mode, values.ok_or_else(|| error!(Format, "it has too few sets of members"))?));
    }
    let mut seen = vec![false; tests.len()];
    for root in ints("tree_roots")? {
        // The tree's nodes in the order in which they are found: whether each is a leaf, and its entry.
        let (mut found, mut nodes) = (vec![(false, index(root))], Vec::new());
        while let Some(&(is_leaf, at)) = found.get(nodes.len()) {
            if is_leaf {
                let output = index(entry(&targets, at, "leaves")?);
                nodes.push(Node::Leaf { output, value: entry(&weights, at, "leaves")? });
                continue;
            }
            let (mode, values) = entry(&tests, at, "nodes")?;
            if std::mem::replace(&mut seen[at], true) {
                bail!(Format, "node {at} is reached twice, so the nodes form a cycle or share a child");
            }
            for (are_leaves, children) in are_leaves.iter().zip(&children) {
                found.push((entry(are_leaves, at, "nodes")? != 0, index(entry(children, at, "nodes")?)));
            }
            let (feature, next) = (entry(&tested, at, "nodes")?, [found.len() - 2, found.len() - 1]);
            nodes.push(split(feature, mode, values, next, tracks_true.get(at) == Some(&1))?);
        }
        forest.add_tree(&nodes)?;
    }
    let scores = finish(b, &x, forest, x.kind)?;
    regress(b, &scores, entry(&LINKS, index(c.node.int("post_transform", 0)?), "transforms")?)
}
