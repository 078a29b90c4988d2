//! The linear models in the leaves of a tree that was trained with `linear_tree`.

use super::sections::Section;
use crate::base::{Result, bail};
use crate::ir::forest::TreeNode;
use crate::ir::{LinearLeaf, LinearLeaves};

pub(super) fn is_linear(tree: Section) -> bool {
    tree.get("is_linear").is_some_and(|flag| flag != "0")
}

/// Moves the leaves of tree `index` to `all`, with their models multiplied by `weight`, and leaves their positions in
/// `nodes`. A tree that is not linear has models with no terms.
pub(super) fn take_leaves(
    tree: Section,
    index: usize,
    mut nodes: Vec<TreeNode>,
    features: usize,
    weight: f64,
    all: &mut LinearLeaves,
) -> Result<Vec<TreeNode>> {
    let (count, first) = (nodes.len().div_ceil(2), all.leaves.len());
    for node in &mut nodes {
        if let TreeNode::Leaf { output, value } = node {
            let position = all.leaves.len() as f64;
            all.leaves.push(LinearLeaf { terms: 0..0, intercept: *value, if_missing: *value });
            (*output, *value) = (index, position);
        }
    }
    if !is_linear(tree) {
        return Ok(nodes);
    }
    let (intercepts, lengths): (Vec<f64>, Vec<u32>) =
        (tree.list("leaf_const", count)?, tree.list("num_features", count)?);
    let total = lengths.iter().map(|&length| length as usize).sum();
    let (positions, weights): (Vec<u32>, Vec<f64>) =
        (tree.list("leaf_features", total)?, tree.list("leaf_coeff", total)?);
    if let Some(feature) = positions.iter().find(|&&feature| feature as usize >= features) {
        bail!(Format, "a leaf reads feature {feature}, but there are {features} features");
    }
    let mut end = all.terms.len();
    for ((leaf, intercept), length) in all.leaves[first..].iter_mut().zip(intercepts).zip(lengths) {
        (leaf.terms, leaf.intercept) = (end..end + length as usize, intercept * weight);
        end = leaf.terms.end;
    }
    all.terms.extend(positions.into_iter().zip(weights.iter().map(|own| own * weight)));
    Ok(nodes)
}
