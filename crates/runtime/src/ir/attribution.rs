//! How a raw score is divided among a model's features.

use std::sync::Arc;

use super::forest::Forest;

/// Gives each feature's contribution to one of a model's margins, and then the baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribution {
    /// The number of the model's features.
    pub features: usize,
    /// For each column of the operands, the feature that it comes from. A constant column has the baseline's position.
    pub owners: Vec<u32>,
    /// The margin that is explained. With `None`, a last operand gives each row's.
    pub output: Option<usize>,
    /// Every result is multiplied by this.
    pub scale: f64,
    /// What computes the margins from the columns.
    pub scorer: Scorer,
}

/// The kinds of model whose contributions are known exactly.
#[derive(Clone, Debug, PartialEq)]
pub enum Scorer {
    /// Its contributions are SHAP values, with each branch weighted by its share of the training data.
    Trees(Arc<Forest>),
    /// For each margin, the weight of each column and then the intercept. A contribution is a weight times a column.
    Linear(Vec<Vec<f64>>),
}

impl Attribution {
    /// The memory that it takes beside the model's own.
    pub(crate) fn bytes(&self) -> usize {
        match &self.scorer {
            Scorer::Trees(_) => 0,
            Scorer::Linear(rows) => rows.iter().map(|row| size_of_val(&row[..])).sum(),
        }
    }
}
