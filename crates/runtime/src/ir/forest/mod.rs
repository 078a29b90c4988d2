//! Tree ensembles, whichever library trained them.
//!
//! An importer hands each tree to a [`ForestBuilder`] as a list of [`TreeNode`]s. The [`Forest`] that it builds turns
//! columns of features into raw scores.

mod builder;
mod cut;
pub(crate) mod key;
mod node;
mod sources;
pub(crate) mod tree;

pub use builder::ForestBuilder;
pub use node::{Aggregate, FloatType, Test, TreeNode};
pub(crate) use sources::Source;

use self::tree::{Shape, Tree};

/// Trees whose leaves are combined, and added to base values.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    pub(crate) shape: Shape,
    pub(crate) base: Vec<f64>,
    /// In the order in which their leaves are added.
    pub(crate) trees: Vec<Tree>,
    /// The number of trees before any cut, which an average divides by.
    pub(crate) count: usize,
    parameters: usize,
}

impl Forest {
    /// The number of feature columns.
    pub fn features(&self) -> usize {
        self.shape.features
    }

    /// The number of scores for a row.
    pub fn outputs(&self) -> usize {
        self.shape.outputs
    }

    /// The number of splits, leaf values and members of sets, before any cut.
    pub fn parameters(&self) -> usize {
        self.parameters
    }

    /// For each feature, whether any split tests it.
    pub fn used_features(&self) -> Vec<bool> {
        let mut used = vec![false; self.features()];
        self.trees.iter().flat_map(|tree| &tree.splits).for_each(|split| used[split.feature as usize] = true);
        used
    }

    /// Renumbers the features, without those that are not `kept`. No split may test one of those.
    pub(crate) fn keep_features(&mut self, kept: &[bool]) {
        let numbers = Vec::from_iter(
            kept.iter().scan(0, |next, &is_kept| Some(std::mem::replace(next, *next + u32::from(is_kept)))),
        );
        self.trees
            .iter_mut()
            .flat_map(|tree| &mut tree.splits)
            .for_each(|split| split.feature = numbers[split.feature as usize]);
        self.shape.features = kept.iter().filter(|&&is_kept| is_kept).count();
    }

    /// Turns whole rows of combined leaves into scores.
    pub(crate) fn finish(&self, scores: &mut [f64]) {
        let trees = self.count.max(1) as f64;
        for (score, base) in scores.iter_mut().zip(self.base.iter().cycle()) {
            *score = match self.shape.aggregate {
                Aggregate::Average => *score / trees + base,
                Aggregate::Min | Aggregate::Max if score.is_nan() => *base,
                _ => *score + base,
            };
        }
    }

    /// Whether it is a sum of trees that all record how the training data divided at each split.
    pub(crate) fn has_covers(&self) -> bool {
        self.shape.aggregate == Aggregate::Sum
            && self.trees.iter().all(|tree| tree.covers.len() == tree.splits.len())
    }

    pub(crate) fn splits(&self) -> usize {
        self.trees.iter().map(|tree| tree.splits.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.base[..]) + self.trees.iter().map(Tree::bytes).sum::<usize>()
    }
}
