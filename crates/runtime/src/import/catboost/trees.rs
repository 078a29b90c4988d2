//! The trees. They are all symmetric, with one question for each level, or else all have a question for each node.

use planus::Vector;

use super::field;
use super::objective::Classes;
use super::splits::Splits;
use super::table::{Table, damaged};
use crate::base::limits::MAX_TREE_VALUES;
use crate::base::{Error, Result, bail};
use crate::ir::forest::{Aggregate, FloatType, Forest, ForestBuilder, TreeNode};

/// CatBoost trains no deeper symmetric tree.
const MOST_LEVELS: usize = 16;

fn misfit() -> Error {
    damaged("the lists of the trees do not fit each other")
}

pub(super) fn read(ensemble: Table, splits: &Splits, classes: &Classes) -> Result<Forest> {
    let mut forest = ForestBuilder::new(splits.columns, classes.outputs, FloatType::F32, Aggregate::Sum)?;
    forest.set_base(&base(ensemble, classes)?)?;
    let (values, weights) = (ensemble.list(field::LEAF_VALUES)?, ensemble.list(field::LEAF_WEIGHTS)?);
    let count = values.len() / classes.trained.len();
    if count.saturating_mul(classes.outputs) > MAX_TREE_VALUES {
        bail!(Limit, "the trees hold more than the limit of {MAX_TREE_VALUES} leaf values");
    }
    let mut leaves =
        Leaves { values, weights, scale: ensemble.or(field::SCALE, 1.0)?, classes, count, taken: 0 };
    let (mut questions, mut steps, mut offsets) = (
        ensemble.list::<u32>(field::SPLITS)?,
        ensemble.list::<u32>(field::STEPS)?,
        ensemble.list::<u32>(field::LEAF_OFFSETS)?,
    );
    let is_symmetric = steps.is_empty();
    for size in ensemble.list::<u32>(field::SIZES)? {
        let take = |list: &mut Vector<u32>| {
            let (own, rest) = list.split_at(size as usize).ok_or_else(misfit)?;
            *list = rest;
            Ok::<_, Error>(Vec::from_iter(own))
        };
        let mut tree = Nodes::default();
        match is_symmetric {
            true => tree.add_symmetric(&take(&mut questions)?, splits, &mut leaves)?,
            false => tree.add_listed(
                [take(&mut questions)?, take(&mut steps)?, take(&mut offsets)?],
                splits,
                &mut leaves,
            )?,
        }
        let covers = tree.covers();
        forest.add_tree_with_covers(&tree.nodes, &covers)?;
    }
    Ok(forest.build())
}

/// A class that training had no row of is never predicted.
fn base(ensemble: Table, classes: &Classes) -> Result<Vec<f64>> {
    let (biases, only) = (ensemble.list::<f64>(field::BIASES)?, ensemble.or(field::BIAS, 0.0)?);
    if ![0, classes.trained.len()].contains(&biases.len()) {
        return Err(misfit());
    }
    let mut base = vec![f64::NEG_INFINITY; classes.outputs];
    classes
        .trained
        .iter()
        .enumerate()
        .for_each(|(at, &output)| base[output] = biases.get(at).unwrap_or(only));
    Ok(base)
}

/// The leaves of all the trees.
struct Leaves<'a> {
    values: Vector<'a, f64>,
    /// The training weight that reached each leaf, unless the file leaves it out.
    weights: Vector<'a, f64>,
    scale: f64,
    classes: &'a Classes,
    count: usize,
    taken: usize,
}

impl Leaves<'_> {
    /// A leaf and its weight, which is NaN if it is not known.
    fn take(&mut self, leaf: usize) -> Result<(TreeNode, f32)> {
        self.taken += 1;
        if leaf >= self.count || self.taken > self.count {
            return Err(misfit());
        }
        let trained = &self.classes.trained;
        let value = |at| self.values.get(leaf * trained.len() + at).unwrap_or_default() * self.scale;
        let node = if self.classes.outputs == 1 {
            TreeNode::Leaf { output: 0, value: value(0) }
        } else {
            let mut values = vec![0.0; self.classes.outputs];
            trained.iter().enumerate().for_each(|(at, &output)| values[output] = value(at));
            TreeNode::Leaves(values)
        };
        Ok((node, self.weights.get(leaf).map_or(f32::NAN, |weight| weight as f32)))
    }
}

/// One tree, in which each child comes after its parent.
#[derive(Default)]
struct Nodes {
    nodes: Vec<TreeNode>,
    /// Those of the splits are 0.
    weights: Vec<f32>,
}

impl Nodes {
    fn push(&mut self, (node, weight): (TreeNode, f32)) {
        self.nodes.push(node);
        self.weights.push(weight);
    }

    /// The answer to each question is a bit of the leaf's number, from the lowest. So the last question is the root's.
    fn add_symmetric(&mut self, questions: &[u32], splits: &Splits, leaves: &mut Leaves) -> Result<()> {
        if questions.len() > MOST_LEVELS {
            return Err(misfit());
        }
        for (level, &question) in questions.iter().rev().enumerate() {
            for _ in 0..1 << level {
                let first_child = 2 * self.nodes.len() + 1;
                self.push((splits.node(question, [first_child, first_child + 1])?, 0.0));
            }
        }
        (0..1 << questions.len()).try_for_each(|_| leaves.take(leaves.taken).map(|leaf| self.push(leaf)))
    }

    /// A node's step has the distance to its child for each answer. With a distance of 0, the node's own leaf is that child.
    fn add_listed(
        &mut self,
        [questions, steps, offsets]: [Vec<u32>; 3],
        splits: &Splits,
        leaves: &mut Leaves,
    ) -> Result<()> {
        let (size, mut own_leaves) = (steps.len(), Vec::new());
        for (at, ((question, step), offset)) in questions.into_iter().zip(steps).zip(offsets).enumerate() {
            let (distances, leaf) =
                ([step & 0xFFFF, step >> 16], offset as usize / leaves.classes.trained.len());
            if distances == [0, 0] {
                self.push(leaves.take(leaf)?);
                continue;
            }
            if distances.iter().any(|&distance| at + distance as usize >= size) {
                return Err(misfit());
            }
            let children =
                distances.map(|own| if own == 0 { size + own_leaves.len() } else { at + own as usize });
            self.push((splits.node(question, children)?, 0.0));
            if distances.contains(&0) {
                own_leaves.push(leaves.take(leaf)?);
            }
        }
        own_leaves.into_iter().for_each(|leaf| self.push(leaf));
        Ok(())
    }

    /// The training weight that reached each node.
    fn covers(&self) -> Vec<f32> {
        let mut covers = self.weights.clone();
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if let &TreeNode::Split { yes, no, .. } = node {
                covers[at] = covers[yes] + covers[no];
            }
        }
        covers
    }
}
