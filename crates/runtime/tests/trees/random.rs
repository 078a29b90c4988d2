//! Random forests and rows, and the plainest way of scoring them.

use datafusion_predict_runtime::ir::forest::{Aggregate, FloatType, Test, TreeNode};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub const FEATURES: usize = 5;
const EXTREMES: [f64; 11] =
    [0.0, -0.0, 5e-324, -1e-45, 3e38, -1e39, f64::MAX, f64::MIN, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Each feature is spread in its own way: evenly, over a few codes, over many magnitudes, in a tight cluster, and
/// up to the ends of the range.
fn number(rng: &mut StdRng, feature: usize) -> f64 {
    match feature {
        0 => f64::from(rng.random_range(-900..900)) / 70.0,
        1 => f64::from(rng.random_range(0..12)),
        2 => (f64::from(rng.random_range(-300..300)) / 9.0).exp(),
        3 => 16_777_216.0 + f64::from(rng.random_range(-40..40)) / 4.0,
        _ if rng.random() => *EXTREMES.choose(rng).unwrap(),
        _ => f64::from(rng.random_range(-3..3)),
    }
}

/// Values on thresholds, beside them at either precision, and far from them.
pub fn column(rng: &mut StdRng, feature: usize, rows: usize) -> Vec<f64> {
    let value = |_| match (number(rng, feature), rng.random_range(0..12)) {
        (_, 0) => f64::NAN,
        (_, 1) => *EXTREMES.choose(rng).unwrap(),
        (number, 2) => number.next_up(),
        (number, 3) => number.next_down(),
        (number, 4) => (number as f32).next_up().into(),
        (number, 5) => (number as f32).next_down().into(),
        (number, _) => number,
    };
    (0..rows).map(value).collect()
}

/// The leaves are small integers, so that their sum is exact in any order.
pub fn tree(rng: &mut StdRng, leaves: usize, outputs: usize) -> Vec<TreeNode> {
    let (style, shape) = (rng.random_range(0..5), rng.random_range(0..3));
    let leaf = |rng: &mut StdRng| {
        let mut value = || f64::from(rng.random_range(-999..999));
        match style {
            0 => TreeNode::Leaves((0..outputs).map(|_| value()).collect()),
            1 => TreeNode::Leaf { value: value(), output: rng.random_range(0..outputs) },
            _ => TreeNode::Leaf { value: value(), output: style % outputs },
        }
    };
    let (mut nodes, mut open) = (vec![leaf(rng)], vec![0]);
    while open.len() < leaves {
        // A balanced tree, a chain, or anything between.
        let grown = open.remove([0, open.len() - 1, rng.random_range(0..open.len())][shape]);
        let feature = rng.random_range(0..FEATURES);
        let test = match rng.random_range(0..5) {
            0 => Test::OneOf((0..rng.random_range(0..7)).map(|_| number(rng, feature)).collect()),
            1 | 2 => Test::Below(number(rng, feature)),
            _ => Test::AtMost(number(rng, feature)),
        };
        let (first, swap) = (nodes.len(), usize::from(rng.random::<bool>()));
        let (yes, no) = (first + swap, first + 1 - swap);
        nodes[grown] = TreeNode::Split { feature, test, yes, no, missing_is_yes: rng.random() };
        nodes.extend([leaf(rng), leaf(rng)]);
        open.extend([first, first + 1]);
    }
    nodes
}

/// A tree whose levels each ask one question.
pub fn symmetric_tree(rng: &mut StdRng, depth: usize, outputs: usize) -> Vec<TreeNode> {
    let mut nodes = Vec::new();
    for level in 0..depth {
        let TreeNode::Split { feature, test, missing_is_yes, .. } = tree(rng, 2, 1).remove(0) else {
            unreachable!()
        };
        for _ in 0..1 << level {
            let (yes, no) = (2 * nodes.len() + 1, 2 * nodes.len() + 2);
            nodes.push(TreeNode::Split { feature, test: test.clone(), yes, no, missing_is_yes });
        }
    }
    let mut leaf =
        || TreeNode::Leaves((0..outputs).map(|_| f64::from(rng.random_range(-999..999))).collect());
    nodes.extend((0..1 << depth).map(|_| leaf()));
    nodes
}

/// The values that the leaf of `row` has for `output`.
fn reached(tree: &[TreeNode], row: &[f64], output: usize) -> Option<f64> {
    let mut at = 0;
    loop {
        match &tree[at] {
            TreeNode::Leaf { output: own, value } => return (*own == output).then_some(*value),
            TreeNode::Leaves(values) => return Some(values[output]),
            split => at = next(split, row),
        }
    }
}

/// The child of `split` that `row` goes to.
pub fn next(split: &TreeNode, row: &[f64]) -> usize {
    let TreeNode::Split { feature, test, yes, no, missing_is_yes } = split else {
        panic!("a leaf has no children")
    };
    let value = row[*feature];
    let passes = match test {
        _ if value.is_nan() => *missing_is_yes,
        Test::Below(threshold) => value < *threshold,
        Test::AtMost(threshold) => value <= *threshold,
        Test::OneOf(members) => members.contains(&value),
    };
    if passes { *yes } else { *no }
}

pub fn scores(
    trees: &[Vec<TreeNode>],
    columns: &[Vec<f64>],
    (outputs, float_type, aggregate): (usize, FloatType, Aggregate),
) -> Vec<f64> {
    let round = |value: f64| if float_type == FloatType::F32 { (value as f32).into() } else { value };
    let mut scores = Vec::new();
    for row in 0..columns[0].len() {
        let row: Vec<f64> = columns.iter().map(|column| round(column[row])).collect();
        scores.extend((0..outputs).map(|output| {
            let values = trees.iter().filter_map(|tree| reached(tree, &row, output));
            match aggregate {
                Aggregate::Sum => values.sum(),
                Aggregate::Average => values.sum::<f64>() / trees.len() as f64,
                Aggregate::Min => values.reduce(f64::min).unwrap_or(0.0),
                Aggregate::Max => values.reduce(f64::max).unwrap_or(0.0),
            }
        }));
    }
    scores
}
