//! Collects and checks the trees of a forest.

use super::tree::{Shape, Tree};
use super::{Aggregate, FloatType, Forest, TreeNode};
use crate::base::limits::{MAX_OUTPUTS, MAX_TREE_FEATURES, MAX_TREE_VALUES};
use crate::base::{Result, bail};

/// A [`Forest`] under construction.
pub struct ForestBuilder {
    shape: Shape,
    base: Vec<f64>,
    trees: Vec<Tree>,
    /// What is left of [`MAX_TREE_VALUES`].
    room: usize,
}

impl ForestBuilder {
    /// A forest with no trees, whose base values are 0.
    pub fn new(features: usize, outputs: usize, float_type: FloatType, aggregate: Aggregate) -> Result<Self> {
        if features > MAX_TREE_FEATURES {
            bail!(Limit, "the model has {features} features; the limit is {MAX_TREE_FEATURES}");
        }
        if outputs > MAX_OUTPUTS {
            bail!(Limit, "the model has {outputs} outputs; the limit is {MAX_OUTPUTS}");
        }
        if outputs == 0 {
            bail!(Format, "the model has no outputs");
        }
        let shape = Shape { features, outputs, float_type, aggregate };
        Ok(Self { shape, base: vec![0.0; outputs], trees: Vec::new(), room: MAX_TREE_VALUES })
    }

    /// Sets what is added to the outputs once the leaves are combined: one value for all, or one for each.
    pub fn set_base(&mut self, base: &[f64]) -> Result<()> {
        match base {
            [all] => self.base.fill(*all),
            _ if base.len() == self.base.len() => self.base.copy_from_slice(base),
            _ => bail!(Format, "the model has {} base values for {} outputs", base.len(), self.base.len()),
        }
        Ok(())
    }

    /// Adds the tree whose root is the first of `nodes`. Nodes that the root does not lead to are ignored.
    pub fn add_tree(&mut self, nodes: &[TreeNode]) -> Result<()> {
        self.add(nodes, &[], false)
    }

    /// As [`add_tree`](Self::add_tree), with the amount of training data that reached each node.
    pub fn add_tree_with_covers(&mut self, nodes: &[TreeNode], covers: &[f32]) -> Result<()> {
        self.add(nodes, covers, false)
    }

    /// As [`add_tree`](Self::add_tree), but several splits may lead to one node. Its subtree is stored once.
    pub fn add_tree_with_shared_nodes(&mut self, nodes: &[TreeNode]) -> Result<()> {
        self.add(nodes, &[], true)
    }

    fn add(&mut self, nodes: &[TreeNode], covers: &[f32], may_share: bool) -> Result<()> {
        let tree = Tree::new(nodes, covers, may_share, self.shape, &mut self.room);
        self.trees.push(tree.map_err(|error| error.about(format_args!("tree {}", self.trees.len())))?);
        Ok(())
    }

    /// The forest.
    pub fn build(mut self) -> Forest {
        self.trees.sort_by_key(|tree| !tree.is_small());
        let (parameters, count) = (MAX_TREE_VALUES - self.room, self.trees.len());
        Forest { shape: self.shape, base: self.base, trees: self.trees, count, parameters }
    }
}
