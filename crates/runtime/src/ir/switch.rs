//! Several models, of which each row's key chooses one.

use std::sync::Arc;

use super::Graph;

/// Gives each row the results of the branch that has its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    /// What a row's key is made of, in order.
    pub key: Vec<KeyPart>,
    /// The models.
    pub branches: Vec<Branch>,
}

/// One placeholder of a location.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPart {
    /// The operand that has its text.
    pub operand: usize,
    /// Its name, for errors.
    pub column: String,
    /// What follows it in the key.
    pub separator: String,
}

/// One model of a [`Switch`].
#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    /// The rows with this key are its own.
    pub key: String,
    /// What it computes.
    pub graph: Arc<Graph>,
    /// For each of its inputs, the operands that make it. Several are each one value wide.
    pub inputs: Vec<Vec<usize>>,
}
