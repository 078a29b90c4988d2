//! A forest as trees.cu reads it.
//!
//! A node is one word. Its low half is a split's bound, or else the position of a split's set or of a leaf's values. Its high
//! half has two flags, the feature, and the number of the split in its tree, which counts from 1 and is 0 for a leaf. A
//! tree's root comes first, and the children of split `n` are its nodes `2n - 1` and `2n`.
//!
//! Bounds and the members of sets are codes of 32 bits, which are ordered as the [keys](crate::ir::forest::key) are.

use super::Walk;
use super::builder::pair;
use crate::ir::forest::tree::{Child, Rule, Tree};
use crate::ir::forest::{FloatType, Forest};
use crate::lowered::Work;

// These mirror `NodeFlag`, `FLAG_BITS` and `EVERY_OUTPUT` in trees.cu.
const MISSING_GOES_LEFT: u32 = 1;
const IS_SET: u32 = 2;
const FLAG_BITS: u32 = 2;
const EVERY_OUTPUT: u32 = u32::MAX;

/// Where the kernel finds a feature. It mirrors `Origin` in trees.cu.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Operand,
    /// Among the model's own features, so that it needs no register.
    Source,
    SourceAsF32,
}

/// The features that some split tests.
struct Codes {
    /// The number of each feature among those.
    numbers: Vec<u32>,
    bits: u32,
    /// In a forest of f64, the ascending keys at which each feature's code changes.
    bounds: Option<Vec<Vec<i64>>>,
}

impl Codes {
    fn new(forest: &Forest, used: &[usize]) -> Self {
        let mut numbers = vec![0; forest.features()];
        used.iter().zip(0..).for_each(|(&feature, number)| numbers[feature] = number);
        let bounds = (forest.shape.float_type == FloatType::F64).then(|| {
            let mut bounds = vec![Vec::new(); forest.features()];
            for split in forest.trees.iter().flat_map(|tree| &tree.splits) {
                let own = &mut bounds[split.feature as usize];
                match &split.rule {
                    &Rule::AtMost(bound) => own.push(bound),
                    // No other value shares a member's code.
                    Rule::OneOf(members) => own.extend(members.iter().flat_map(|&key| [key - 1, key])),
                }
            }
            for own in &mut bounds {
                own.sort_unstable();
                own.dedup();
            }
            bounds
        });
        Self { numbers, bits: used.len().next_power_of_two().ilog2(), bounds }
    }

    fn of(&self, feature: u32, key: i64) -> u32 {
        match &self.bounds {
            Some(bounds) => bounds[feature as usize].partition_point(|&bound| bound < key) as u32,
            None => key as u32 ^ (1 << 31),
        }
    }
}

/// Appends the forest to `words`. `inputs` has the origin of each feature, and its operand or its number there. `None` if a
/// node has no room for both the number of its feature and that of its split.
pub(super) fn lay_out(forest: &Forest, inputs: &[(Origin, u32)], words: &mut Vec<u64>) -> Option<Walk> {
    let used = Vec::from_iter((0..).zip(forest.used_features()).filter_map(|(at, used)| used.then_some(at)));
    let codes = Codes::new(forest, &used);
    let most_splits = (u32::MAX >> FLAG_BITS).checked_shr(codes.bits)? as usize;
    if forest.trees.iter().any(|tree| tree.splits.len() > most_splits) {
        return None;
    }
    let mut lists = Vec::new();
    for &feature in &used {
        let (bounds, (origin, index)) =
            (codes.bounds.as_ref().map_or(&[][..], |all| &all[feature]), inputs[feature]);
        lists.extend([pair(origin as u32, index), pair(words.len() as u32, bounds.len() as u32)]);
        words.extend(bounds.iter().map(|&key| key as u64));
    }
    for tree in &forest.trees {
        let output = tree.output.map_or(EVERY_OUTPUT, |output| output as u32);
        lists.push(pair(lay_out_tree(tree, &codes, words), output));
    }
    let features = words.len();
    words.extend(lists);
    Some(Walk {
        features,
        feature_count: used.len(),
        feature_bits: codes.bits as usize,
        trees: words.len() - forest.trees.len()..words.len(),
        outputs: forest.outputs(),
        in_f32: codes.bounds.is_none(),
        aggregate: forest.shape.aggregate,
        work: Work::of_forest(forest),
    })
}

/// Returns the position of its root.
fn lay_out_tree(tree: &Tree, codes: &Codes, words: &mut Vec<u64>) -> u32 {
    let (values, width) = (words.len(), tree.values.len() / tree.leaves());
    words.extend(tree.values.iter().map(|value| value.to_bits()));
    let mut splits = Vec::with_capacity(tree.splits.len());
    for (split, number) in tree.splits.iter().zip(1u32..) {
        let (bound, kind) = match &split.rule {
            &Rule::AtMost(bound) => (codes.of(split.feature, bound), 0),
            Rule::OneOf(members) => {
                let set = words.len() as u32;
                words.push(members.len() as u64);
                words.extend(members.iter().map(|&key| u64::from(codes.of(split.feature, key))));
                (set, IS_SET)
            }
        };
        let flags = kind | if split.missing_goes_left { MISSING_GOES_LEFT } else { 0 };
        splits.push(pair(
            bound,
            (number << codes.bits | codes.numbers[split.feature as usize]) << FLAG_BITS | flags,
        ));
    }
    let node = |child| match child {
        Child::Split(index) => splits[index as usize],
        Child::Leaf(index) => pair((values + width * index as usize) as u32, 0),
    };
    let root = words.len() as u32;
    words.push(node(if splits.is_empty() { Child::Leaf(0) } else { Child::Split(0) }));
    words.extend(tree.splits.iter().flat_map(|split| split.children.map(node)));
    root
}
