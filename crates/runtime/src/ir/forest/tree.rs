//! A tree that has been checked, in the form that the kernels are prepared from.

use super::{Aggregate, FloatType, Test, TreeNode};
use crate::base::limits::MAX_TREE_VALUES;
use crate::base::{Result, bail};

/// The most leaves of a [small](Tree::is_small) tree.
pub(crate) const SMALL_TREE_LEAVES: usize = 256;

/// What all the trees of a forest share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub features: usize,
    pub outputs: usize,
    pub float_type: FloatType,
    pub aggregate: Aggregate,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tree {
    /// In pre-order, with the left subtree first. A shared subtree is listed once. A tree of one leaf has none.
    pub splits: Vec<Split>,
    /// The leaves from left to right: one value each, or one for every output.
    pub values: Vec<f64>,
    pub(super) leaves: usize,
    /// The output of every leaf, if each has one value.
    pub output: Option<usize>,
    /// The sum of the depths of the leaves.
    pub total_depth: u64,
    /// For each split, how much of the training data went to each child. Empty if the file does not say, or after a cut.
    pub(super) covers: Vec<[f32; 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Split {
    pub feature: u32,
    pub missing_goes_left: bool,
    /// The keys that go left.
    pub rule: Rule,
    pub children: [Child; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    AtMost(i64),
    /// In ascending order.
    OneOf(Box<[i64]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Child {
    Split(u32),
    Leaf(u32),
}

impl Tree {
    /// Takes the nodes that the first one leads to, and takes their size from `room`. `may_share` lets several
    /// splits lead to one node. `covers` has a number for each node, or is ignored.
    pub(super) fn new(
        nodes: &[TreeNode],
        covers: &[f32],
        may_share: bool,
        shape: Shape,
        room: &mut usize,
    ) -> Result<Self> {
        if nodes.is_empty() {
            bail!(Format, "it has no nodes");
        }
        let (mut splits, mut leaves, mut total_depth) = (Vec::<Split>::new(), Vec::new(), 0);
        let mut placed: Vec<Option<Child>> = vec![None; nodes.len()];
        let has_covers =
            covers.len() == nodes.len() && covers.iter().all(|cover| (0.0..f32::INFINITY).contains(cover));
        let mut of_children = Vec::new();
        let mut pending = vec![(0, None::<(usize, usize)>, 0)];
        while let Some((index, parent, depth)) = pending.pop() {
            let Some(node) = nodes.get(index) else {
                bail!(Format, "a split leads to node {index}, but there are {} nodes", nodes.len());
            };
            let is_shared = placed[index].is_some();
            if is_shared && !may_share {
                bail!(Format, "node {index} is reached twice, so the nodes form a cycle or share a child");
            }
            let child = *placed[index].get_or_insert(match node {
                TreeNode::Split { .. } => Child::Split(splits.len() as u32),
                _ => Child::Leaf(leaves.len() as u32),
            });
            if let Some((parent, side)) = parent {
                splits[parent].children[side] = child;
            }
            if is_shared {
                continue;
            }
            let TreeNode::Split { feature, test, yes, no, missing_is_yes } = node else {
                leaves.push(node);
                total_depth += depth;
                continue;
            };
            if *feature >= shape.features {
                bail!(
                    Format,
                    "node {index} tests feature {feature}, but there are {} features",
                    shape.features
                );
            }
            pending.push((*no, Some((splits.len(), 1)), depth + 1));
            pending.push((*yes, Some((splits.len(), 0)), depth + 1));
            take(room, 1)?;
            of_children.extend(
                has_covers.then(|| [*yes, *no].map(|child| covers.get(child).copied().unwrap_or(0.0))),
            );
            splits.push(Split {
                feature: *feature as u32,
                missing_goes_left: *missing_is_yes,
                rule: Rule::new(test, shape.float_type, room)?,
                children: [Child::Leaf(0); 2],
            });
        }
        splits.shrink_to_fit();
        of_children.shrink_to_fit();
        let (values, output) = leaf_values(&leaves, shape, room)?;
        let tree = Self { splits, values, leaves: leaves.len(), output, total_depth, covers: of_children };
        if tree.shares_nodes() && tree.level_order().len() < tree.splits.len() {
            bail!(Format, "its nodes form a cycle");
        }
        Ok(tree)
    }

    /// Small trees come first in a forest, and the CPU has a faster kernel for them.
    pub fn is_small(&self) -> bool {
        self.leaves <= SMALL_TREE_LEAVES && !self.shares_nodes()
    }

    /// If it is symmetric, as CatBoost's trees are, a split from each level, from the root. All the leaves of such a tree
    /// are equally deep, and all the splits of a level ask the same question.
    pub fn levels(&self) -> Option<&[Split]> {
        let depth = self.leaves.checked_ilog2()? as usize;
        if self.leaves != 1 << depth || self.shares_nodes() || self.total_depth != (depth << depth) as u64 {
            return None;
        }
        // In pre-order, the leftmost split of each level comes first.
        let (levels, mut pending) = (&self.splits[..depth], Vec::from_iter((depth > 0).then_some((0, 0))));
        while let Some((index, level)) = pending.pop() {
            let (own, first): (&Split, &Split) = (&self.splits[index], levels.get(level)?);
            if (own.feature, own.missing_goes_left, &own.rule)
                != (first.feature, first.missing_goes_left, &first.rule)
            {
                return None;
            }
            for child in own.children {
                if let Child::Split(child) = child {
                    pending.push((child as usize, level + 1));
                }
            }
        }
        Some(levels)
    }

    pub fn leaves(&self) -> usize {
        self.leaves
    }

    /// Whether several splits lead to one node. Otherwise there is one more leaf than there are splits.
    pub fn shares_nodes(&self) -> bool {
        self.leaves <= self.splits.len()
    }

    /// The positions of the splits, level by level, each after all of its parents (Kahn's algorithm). A split on or
    /// below a cycle is left out.
    pub fn level_order(&self) -> Vec<usize> {
        let below = |index: usize| {
            self.splits[index].children.into_iter().filter_map(|child| match child {
                Child::Split(child) => Some(child as usize),
                Child::Leaf(_) => None,
            })
        };
        let mut parents = vec![0u32; self.splits.len()];
        (0..self.splits.len()).flat_map(below).for_each(|child| parents[child] += 1);
        let (mut order, mut done) = (Vec::with_capacity(self.splits.len()), 0);
        order.extend((parents.first() == Some(&0)).then_some(0));
        while let Some(&index) = order.get(done) {
            for child in below(index) {
                parents[child] -= 1;
                if parents[child] == 0 {
                    order.push(child);
                }
            }
            done += 1;
        }
        order
    }

    /// The shares of a split's training data that went left and right, which are equal if it had none.
    pub fn shares(&self, split: usize) -> [f64; 2] {
        let [left, right] = self.covers[split].map(f64::from);
        if left + right > 0.0 { [left, right].map(|own| own / (left + right)) } else { [0.5; 2] }
    }

    pub fn bytes(&self) -> usize {
        let members: usize = self.splits.iter().map(|split| size_of_val(split.rule.keys())).sum();
        size_of::<Self>()
            + size_of_val(&*self.splits)
            + size_of_val(&*self.values)
            + size_of_val(&*self.covers)
            + members
    }

    /// The splits on the way to a leaf, on average over the leaves.
    pub fn mean_depth(&self) -> usize {
        self.total_depth.div_ceil(self.leaves() as u64) as usize
    }
}

impl Rule {
    fn new(test: &Test, float_type: FloatType, room: &mut usize) -> Result<Self> {
        Ok(match test {
            Test::Below(threshold) => Self::AtMost(float_type.bound(*threshold, false)),
            Test::AtMost(threshold) => Self::AtMost(float_type.bound(*threshold, true)),
            Test::OneOf(members) => {
                take(room, members.len())?;
                let mut keys: Vec<i64> =
                    members.iter().filter_map(|&member| float_type.exact(member)).collect();
                keys.sort_unstable();
                keys.dedup();
                Self::OneOf(keys.into())
            }
        })
    }

    /// Whether a value with this key goes left.
    pub fn admits(&self, key: i64) -> bool {
        match self {
            Self::AtMost(bound) => key <= *bound,
            Self::OneOf(members) => members.binary_search(&key).is_ok(),
        }
    }

    /// Its bound, or its members.
    pub fn keys(&self) -> &[i64] {
        match self {
            Self::AtMost(bound) => std::slice::from_ref(bound),
            Self::OneOf(members) => members,
        }
    }

    /// Bounds such that two keys with none between them go the same way.
    pub fn bounds(&self) -> impl Iterator<Item = i64> {
        let (bound, members) = match self {
            Self::AtMost(bound) => (Some(*bound), &[][..]),
            Self::OneOf(members) => (None, &members[..]),
        };
        bound.into_iter().chain(members.iter().flat_map(|&key| [key - 1, key]))
    }
}

fn leaf_values(leaves: &[&TreeNode], shape: Shape, room: &mut usize) -> Result<(Vec<f64>, Option<usize>)> {
    let Shape { outputs, aggregate, .. } = shape;
    let output_of = |leaf: &TreeNode| match leaf {
        TreeNode::Leaf { output, .. } => Some(*output),
        _ => (outputs == 1).then_some(0),
    };
    let only = output_of(leaves[0]).filter(|&first| leaves.iter().all(|leaf| output_of(leaf) == Some(first)));
    let width = if only.is_some() { 1 } else { outputs };
    take(room, leaves.len().saturating_mul(width))?;
    let mut values = vec![aggregate.identity(); leaves.len() * width];
    for (to, leaf) in values.chunks_exact_mut(width).zip(leaves) {
        match leaf {
            TreeNode::Leaf { output, .. } if *output >= outputs => {
                bail!(Format, "a leaf belongs to output {output}, but there are {outputs} outputs")
            }
            TreeNode::Leaf { output, value } => to[if only.is_some() { 0 } else { *output }] = *value,
            TreeNode::Leaves(all) if all.len() == outputs => to.copy_from_slice(all),
            _ => bail!(Format, "a leaf does not have one value for each of the {outputs} outputs"),
        }
    }
    Ok((values, only))
}

fn take(room: &mut usize, values: usize) -> Result<()> {
    let Some(left) = room.checked_sub(values) else {
        bail!(
            Limit,
            "the trees hold more than the limit of {MAX_TREE_VALUES} splits, leaf values and categories"
        );
    };
    *room = left;
    Ok(())
}

impl Aggregate {
    /// The value that changes nothing when it is combined with another.
    pub(crate) fn identity(self) -> f64 {
        match self {
            Self::Sum | Self::Average => 0.0,
            Self::Min | Self::Max => f64::NAN,
        }
    }
}
