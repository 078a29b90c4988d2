//! The three ONNX-ML tree operators.

use std::collections::{BTreeMap, HashMap};

use super::linear_models::{classes, classify, regress};
use super::{Builder, Call, Lower, Value, features};
use crate::error::{bail, error};
use crate::format::onnx::algebra::SUB;
use crate::trees::{Aggregate, ForestBuilder, Node, Precision, Test};
use crate::typed::{Kind, Op};
use crate::{Meaning, Result};

/// In the order of their numbers in TreeEnsemble, as are the next two.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];
const LINKS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "TreeEnsembleRegressor" => |b, c| {
            let aggregate = aggregate(c.node.text("aggregate_function", "SUM")?)?;
            let outputs = index(c.node.int("n_targets", 1)?);
            let leaves = Leaves::read(b, c, "target")?;
            let scores = listed(b, c, &leaves, outputs, aggregate)?;
            regress(b, &scores, c.node.text("post_transform", "NONE")?)
        },
        "TreeEnsembleClassifier" => classifier,
        "TreeEnsemble" => ensemble,
        _ => return None,
    })
}

/// A negative number is out of every range.
fn index(number: i64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

fn entry<T: Copy>(list: &[T], at: usize, what: &str) -> Result<T> {
    list.get(at)
        .copied()
        .ok_or_else(|| error!(Format, "there is no entry {at} among its {} {what}", list.len()))
}

fn aggregate(name: &str) -> Result<Aggregate> {
    Ok(match name {
        "SUM" => Aggregate::Sum,
        "AVERAGE" => Aggregate::Average,
        "MIN" => Aggregate::Min,
        "MAX" => Aggregate::Max,
        _ => bail!(Format, "the aggregate function '{name}' is unknown"),
    })
}

/// A list of numbers, held as floats or as a tensor.
fn numbers(b: &mut Builder, c: &Call, name: &str) -> Result<Vec<f64>> {
    match c.node.tensor(name)?.or(c.node.tensor(&format!("{name}_as_tensor"))?) {
        Some(tensor) => Ok(b.decode(&tensor)?.1.floats().into_owned()),
        None => Ok(c.node.floats(name)?.into_iter().map(f64::from).collect()),
    }
}

/// `values` is the threshold, or the members of a set. NaN fails every test but `!=`, unless it `tracks_true`.
fn split(
    feature: i64,
    mode: &str,
    values: &[f64],
    [on_true, on_false]: [usize; 2],
    tracks_true: bool,
) -> Result<Node> {
    let (test, negated) = match (mode, values) {
        ("BRANCH_LEQ", &[threshold]) => (Test::AtMost(threshold), false),
        ("BRANCH_LT", &[threshold]) => (Test::Below(threshold), false),
        ("BRANCH_GTE" | "BRANCH_GT", &[threshold]) if threshold.is_nan() => (Test::Below(threshold), false),
        ("BRANCH_GTE", &[threshold]) => (Test::Below(threshold), true),
        ("BRANCH_GT", &[threshold]) => (Test::AtMost(threshold), true),
        ("BRANCH_EQ" | "BRANCH_MEMBER", _) => (Test::OneOf(values.to_vec()), false),
        ("BRANCH_NEQ", _) => (Test::OneOf(values.to_vec()), true),
        _ => bail!(Format, "the node mode '{mode}' is unknown"),
    };
    let (yes, no) = if negated { (on_false, on_true) } else { (on_true, on_false) };
    let missing_is_yes = (tracks_true || mode == "BRANCH_NEQ") != negated;
    Ok(Node::Split { feature: index(feature), test, yes, no, missing_is_yes })
}

/// The features as floats, and an empty forest that reads them.
fn start(b: &mut Builder, c: &Call, outputs: usize, aggregate: Aggregate) -> Result<(Value, ForestBuilder)> {
    let x = features(c.at(0)?)?;
    let (kind, precision) =
        if x.kind == Kind::F64 { (x.kind, Precision::F64) } else { (Kind::F32, Precision::F32) };
    Ok((b.cast(&x, kind)?, ForestBuilder::new(x.len(), outputs, precision, aggregate)?))
}

fn finish(b: &mut Builder, x: &Value, forest: ForestBuilder, kind: Kind) -> Result<Value> {
    let forest = forest.build();
    b.parameters += forest.parameters();
    let shape = vec![1, forest.outputs()];
    b.push(Op::Trees(Box::new(forest)), &[x], kind, shape)
}

/// The weights of the leaves, as the two older operators list them.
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

/// The scores of trees whose nodes are listed by tree and node number. A tree's first node is its root.
fn listed(b: &mut Builder, c: &Call, leaves: &Leaves, outputs: usize, aggregate: Aggregate) -> Result<Value> {
    let (x, mut forest) = start(b, c, outputs, aggregate)?;
    let [trees, ids, tested, on_true, on_false, tracks_true] =
        ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids", "missing_value_tracks_true"]
            .map(|of| c.node.ints(&format!("nodes_{of}")));
    let (trees, ids, tested, on_true, on_false) = (trees?, ids?, tested?, on_true?, on_false?);
    let (tracks_true, modes, thresholds) =
        (tracks_true?, c.node.texts("nodes_modes")?, numbers(b, c, "nodes_values")?);
    if [ids.len(), tested.len(), on_true.len(), on_false.len(), modes.len(), thresholds.len()]
        != [trees.len(); 6]
    {
        bail!(Format, "its lists of nodes differ in length");
    }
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
                split(tested[at], mode, &[thresholds[at]], children, tracks_true.get(at) == Some(&1))
            }
        };
        forest.add_tree(&members.iter().zip(values).map(node).collect::<Result<Vec<_>>>()?)?;
    }
    match numbers(b, c, "base_values")? {
        base if base.is_empty() => {}
        base => forest.set_base(&base)?,
    }
    finish(b, &x, forest, Kind::F32)
}

fn leaf(b: &mut Builder, weights: &[(usize, f64)], outputs: usize, aggregate: Aggregate) -> Result<Node> {
    if let [(output, value)] = *weights {
        return Ok(Node::Leaf { output, value });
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
    Ok(Node::Leaves(values))
}

fn classifier(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (classes, mut leaves) = (classes(b, c)?, Leaves::read(b, c, "class")?);
    let is_unlinked = c.node.text("post_transform", "NONE")? == "NONE";
    let are_shares = is_unlinked && leaves.weights.iter().all(|&weight| weight >= 0.0);
    let scores = if classes.len() == 2 && leaves.outputs.windows(2).all(|pair| pair[0] == pair[1]) {
        // With one weight a leaf, the trees score the second class, whichever class the weights name.
        leaves.outputs.fill(0);
        let second = listed(b, c, &leaves, 1, Aggregate::Sum)?;
        let first = b.number_with(SUB, f64::from(are_shares), &second)?;
        b.concat(&[&first, &second], 1)?
    } else {
        listed(b, c, &leaves, classes.len(), Aggregate::Sum)?
    };
    classify(b, c, &classes, &scores, if are_shares { Meaning::Probabilities } else { Meaning::Scores })
}

/// TreeEnsemble, whose splits and leaves are two lists that all its trees share.
fn ensemble(b: &mut Builder, c: &mut Call) -> Result<Value> {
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
