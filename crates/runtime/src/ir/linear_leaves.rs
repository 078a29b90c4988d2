//! The linear models in the leaves of LightGBM's linear trees.

use std::ops::Range;

/// Adds up the linear model of the leaf that a row reaches in each tree. The trees take turns among the outputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinearLeaves {
    /// The number of sums.
    pub outputs: usize,
    /// Those of all the trees.
    pub leaves: Vec<LinearLeaf>,
    /// Positions of features, each with its weight.
    pub terms: Vec<(u32, f64)>,
}

/// One leaf's model.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearLeaf {
    /// Its positions in [`LinearLeaves::terms`].
    pub terms: Range<usize>,
    /// What is added to its terms.
    pub intercept: f64,
    /// Its value for a row in which the feature of any term is missing.
    pub if_missing: f64,
}

impl LinearLeaves {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.leaves[..]) + size_of_val(&self.terms[..])
    }
}
