//! One tree, which is saved as a list for each property of its splits, and a list of its leaves.

use super::sections::Section;
use crate::base::limits::MAX_TREE_VALUES;
use crate::base::{Result, bail};
use crate::import::booster::Reading;
use crate::ir::forest::{Test, TreeNode};

/// The bits of `decision_type`. The two above them say what is missing.
const CATEGORICAL: u8 = 1;
const DEFAULT_LEFT: u8 = 2;

pub(super) const KEYS: [&str; 22] = [
    "num_leaves",
    "num_cat",
    "split_feature",
    "threshold",
    "decision_type",
    "left_child",
    "right_child",
    "leaf_value",
    "cat_boundaries",
    "cat_threshold",
    "is_linear",
    "leaf_const",
    "num_features",
    "leaf_features",
    "leaf_coeff",
    // The rest are records of the training. The leaves' values already include the shrinkage.
    "split_gain",
    "leaf_weight",
    "leaf_count",
    "internal_value",
    "internal_weight",
    "internal_count",
    "shrinkage",
];

/// The splits, and then the leaves, whose values are multiplied by `weight`.
pub(super) fn read(tree: Section, features: usize, output: usize, weight: f64) -> Result<Vec<TreeNode>> {
    let values: Vec<f64> = tree.list("leaf_value", tree.one("num_leaves")?)?;
    let leaves = values.iter().map(|value| TreeNode::Leaf { output, value: value * weight });
    let count = values.len().saturating_sub(1);
    if count == 0 {
        return Ok(leaves.collect());
    }
    let (tested, kinds): (Vec<i32>, Vec<u8>) =
        (tree.list("split_feature", count)?, tree.list("decision_type", count)?);
    let (left, right): (Vec<i32>, Vec<i32>) =
        (tree.list("left_child", count)?, tree.list("right_child", count)?);
    let thresholds: Vec<f64> = tree.list("threshold", count)?;
    let mut sets = category_sets(tree)?;
    let child = |child: i32| match usize::try_from(child) {
        Ok(split) if split < count => Ok(split),
        Err(_) if !child as usize <= count => Ok(count + !child as usize),
        _ => bail!(Format, "a split has the child {child}, but there are {count} splits"),
    };
    let read_split = |split: usize| {
        let (kind, threshold) = (kinds[split], thresholds[split]);
        let at_most = Test::AtMost(outside_zero(threshold));
        let (reading, test, missing_is_yes) = match kind >> 2 {
            0..=2 if kind & CATEGORICAL != 0 => {
                let Some(set) = sets.get_mut(threshold as usize).and_then(Option::take) else {
                    bail!(Format, "split {split} has no set of categories of its own");
                };
                (Reading::Truncated, Test::OneOf(set), false)
            }
            // Nothing is missing, and NaN counts as 0.
            0 => (Reading::Plain, at_most, 0.0 <= threshold),
            1 => (Reading::ZeroIsMissing, at_most, kind & DEFAULT_LEFT != 0),
            2 => (Reading::Plain, at_most, kind & DEFAULT_LEFT != 0),
            _ => bail!(Format, "split {split} has the unknown decision_type {kind}"),
        };
        let feature = reading.column(tested[split].into(), features)?;
        Ok(TreeNode::Split {
            feature,
            test,
            yes: child(left[split])?,
            no: child(right[split])?,
            missing_is_yes,
        })
    };
    (0..count).map(read_split).chain(leaves.map(Ok)).collect()
}

/// The number of training rows that reached each of the `nodes` that [`read`] gave. No prediction needs them.
pub(super) fn covers(tree: Section, nodes: usize) -> Result<Vec<f32>> {
    Ok([tree.list("internal_count", nodes / 2)?, tree.list("leaf_count", nodes / 2 + 1)?].concat())
}

/// LightGBM replaces the values nearest to zero by 0. A threshold among them is moved to where it has the same
/// effect on the values as they are.
fn outside_zero(threshold: f64) -> f64 {
    if (-Reading::ZERO..0.0).contains(&threshold) {
        (-Reading::ZERO).next_down()
    } else if (0.0..Reading::ZERO).contains(&threshold) {
        Reading::ZERO
    } else {
        threshold
    }
}

/// The categories that go left at each categorical split, from sets of bits.
fn category_sets(tree: Section) -> Result<Vec<Option<Vec<f64>>>> {
    let count: usize = tree.one("num_cat")?;
    if count == 0 {
        return Ok(Vec::new());
    }
    let starts: Vec<usize> = tree.list("cat_boundaries", count.saturating_add(1))?;
    if !starts.is_sorted() {
        bail!(Format, "'cat_boundaries' is not in ascending order");
    }
    let words: Vec<u32> = tree.list("cat_threshold", starts[count])?;
    if words.iter().map(|word| word.count_ones() as usize).sum::<usize>() > MAX_TREE_VALUES {
        bail!(Limit, "its sets hold more than the limit of {MAX_TREE_VALUES} categories");
    }
    let members = |words: &[u32]| {
        let words = words.iter().enumerate().filter(|(_, word)| **word != 0);
        let of_word = |(index, &word): (usize, &u32)| {
            (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| (32 * index + bit) as f64)
        };
        words.flat_map(of_word).collect()
    };
    Ok(starts.windows(2).map(|pair| Some(members(&words[pair[0]..pair[1]]))).collect())
}
