//! TreeEnsembleRegressor and TreeEnsembleClassifier, which list nodes and weights by tree and node number.

use std::collections::{BTreeMap, HashMap};

use super::{Builder, Call, Value, aggregate, entry, finish, index, is_set, numbers, sets, split, start};
use crate::base::{Result, bail, error};
use crate::import::onnx::algebra::SUB;
use crate::import::onnx::ops::linear_models::{classes, classify, regress};
use crate::ir::forest::{Aggregate, TreeNode};
use crate::ir::{ElementType, Meaning, Op};

/// The weights of the leaves.
struct Leaves {
    trees: Vec<i64>,
    nodes: Vec<i64>,
    outputs: Vec<i64>,
    weights: Vec<f64>,
}

impl Leaves {
    fn read(b: &mut Builder, c: &Call, prefix: &str) -> Result<Self> {
        let [trees, nodes, outputs] =
            ["treeids", "nodeids", "ids"].map(|of| c.node.ints(&format!("{prefix}_{of}")));
        let weights = numbers(b, c, &format!("{prefix}_weights"))?;
        let leaves = Self { trees: trees?, nodes: nodes?, outputs: outputs?, weights };
        if [leaves.trees.len(), leaves.nodes.len(), leaves.outputs.len()] != [leaves.weights.len(); 3] {
            bail!(Format, "its lists of leaf weights differ in length");
        }
        Ok(leaves)
    }
}

/// The nodes of all the trees. Each list has an entry for each node.
struct Nodes<'a> {
    trees: Vec<i64>,
    ids: Vec<i64>,
    features: Vec<i64>,
    modes: Vec<&'a str>,
    thresholds: Vec<f64>,
    on_true: Vec<i64>,
    on_false: Vec<i64>,
    /// It may be left out.
    tracks_true: Vec<i64>,
}

impl<'a> Nodes<'a> {
    fn read(b: &mut Builder, c: &Call<'a>) -> Result<Self> {
        let ints = |of: &str| c.node.ints(&format!("nodes_{of}"));
        let nodes = Self {
            trees: ints("treeids")?,
            ids: ints("nodeids")?,
            features: ints("featureids")?,
            modes: c.node.texts("nodes_modes")?,
            thresholds: numbers(b, c, "nodes_values")?,
            on_true: ints("truenodeids")?,
            on_false: ints("falsenodeids")?,
            tracks_true: ints("missing_value_tracks_true")?,
        };
        let lengths = [&nodes.ids, &nodes.features, &nodes.on_true, &nodes.on_false].map(Vec::len);
        if lengths
            .into_iter()
            .chain([nodes.modes.len(), nodes.thresholds.len()])
            .any(|len| len != nodes.trees.len())
        {
            bail!(Format, "its lists of nodes differ in length");
        }
        Ok(nodes)
    }
}

/// The scores of the trees. A tree's first node is its root.
fn listed(
    b: &mut Builder,
    c: &Call,
    leaves: &Leaves,
    outputs: usize,
    aggregate: Aggregate,
    kind: ElementType,
) -> Result<Value> {
    let (x, mut forest) = start(b, c, outputs, aggregate)?;
    let Nodes { trees, ids, features, modes, thresholds, on_true, on_false, tracks_true } =
        Nodes::read(b, c)?;
    // For each tree, its entries in the lists of nodes and in the lists of weights.
    let mut entries: BTreeMap<i64, [Vec<usize>; 2]> = BTreeMap::new();
    for (side, list) in [&trees, &leaves.trees].into_iter().enumerate() {
        list.iter().enumerate().for_each(|(at, &tree)| entries.entry(tree).or_default()[side].push(at));
    }
    for (tree, [members, weights]) in entries {
        let positions: HashMap<i64, usize> =
            members.iter().enumerate().map(|(to, &at)| (ids[at], to)).collect();
        if positions.len() != members.len() {
            bail!(Format, "tree {tree} has two nodes with one number");
        }
        let position = |id: i64| {
            positions.get(&id).copied().ok_or_else(|| error!(Format, "tree {tree} has no node {id}"))
        };
        let mut values = vec![Vec::new(); members.len()];
        for at in weights {
            values[position(leaves.nodes[at])?].push((index(leaves.outputs[at]), leaves.weights[at]));
        }
        let node = |(&at, values): (&usize, Vec<_>)| match modes[at] {
            "LEAF" => leaf(b, &values, outputs, aggregate),
            mode => {
                let children = [position(on_true[at])?, position(on_false[at])?];
                split(features[at], mode, &[thresholds[at]], children, is_set(&tracks_true, at)?)
            }
        };
        let mut nodes = members.iter().zip(values).map(node).collect::<Result<Vec<_>>>()?;
        sets::join(&mut nodes);
        forest.add_tree_with_shared_nodes(&nodes)?;
    }
    match numbers(b, c, "base_values")? {
        base if base.is_empty() => {}
        base => forest.set_base(&base)?,
    }
    let scores = finish(b, &x, forest, kind)?;
    // For scikit-learn's trees and forests, skl2onnx writes `<=` and clears every flag, whichever way a missing value
    // went in training. XGBoost tests `<`, and LightGBM and HistGradientBoosting set some flags.
    let lacks_directions = b.is_from_skl2onnx
        && tracks_true.iter().all(|&flag| flag == 0)
        && modes.iter().all(|mode| matches!(*mode, "BRANCH_LEQ" | "LEAF"));
    if lacks_directions {
        b.push(Op::NanIfMissing, &[&scores, &x], kind, scores.shape.clone())
    } else {
        Ok(scores)
    }
}

fn leaf(b: &mut Builder, weights: &[(usize, f64)], outputs: usize, aggregate: Aggregate) -> Result<TreeNode> {
    if let [(output, value)] = *weights {
        return Ok(TreeNode::Leaf { output, value });
    }
    b.spend(outputs)?;
    let mut values = vec![aggregate.identity(); outputs];
    for &(output, weight) in weights {
        let so_far = entry(&values, output, "outputs")?;
        values[output] = match aggregate {
            Aggregate::Sum | Aggregate::Average => so_far + weight,
            Aggregate::Min => so_far.min(weight),
            Aggregate::Max => so_far.max(weight),
        };
    }
    Ok(TreeNode::Leaves(values))
}

pub(super) fn classifier(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (classes, mut leaves) = (classes(b, c)?, Leaves::read(b, c, "class")?);
    let is_unlinked = c.node.text("post_transform", "NONE")? == "NONE";
    let are_shares = is_unlinked && leaves.weights.iter().all(|&weight| weight >= 0.0);
    let scores = if classes.len() == 2 && leaves.outputs.windows(2).all(|pair| pair[0] == pair[1]) {
        // With one weight a leaf, the trees score the second class, whichever class the weights name.
        leaves.outputs.fill(0);
        let second = listed(b, c, &leaves, 1, Aggregate::Sum, ElementType::F32)?;
        let first = b.number_with(SUB, f64::from(are_shares), &second)?;
        b.concat(&[&first, &second], 1)?
    } else {
        listed(b, c, &leaves, classes.len(), Aggregate::Sum, ElementType::F32)?
    };
    classify(b, c, &classes, &scores, if are_shares { Meaning::Probabilities } else { Meaning::Scores })
}

pub(super) fn regressor(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let aggregate = aggregate(c.node.text("aggregate_function", "SUM")?)?;
    let (outputs, leaves) = (index(c.node.int("n_targets", 1)?), Leaves::read(b, c, "target")?);
    if b.is_from_onnxmltools && outputs > 1 && leaves.outputs.iter().all(|&output| output == 0) {
        bail!(
            Format,
            "onnxmltools gave the trees of all {outputs} targets to the first; save the booster with save_model"
        );
    }
    // The standard's result is f32, but skl2onnx declares that of a float64 model as a double.
    let kind = if c.is_declared_double { ElementType::F64 } else { ElementType::F32 };
    let scores = listed(b, c, &leaves, outputs, aggregate, kind)?;
    regress(b, &scores, c.node.text("post_transform", "NONE")?)
}
