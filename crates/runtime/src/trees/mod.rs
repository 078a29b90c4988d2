//! Tree ensembles, whichever library trained them.
//!
//! An importer hands each tree to a [`ForestBuilder`] as a list of [`Node`]s. The [`Forest`] that it builds turns
//! columns of features into raw scores, to which the importer applies its link function.

mod builder;
mod cut;
mod forest;
pub(crate) mod key;
mod node;
pub(crate) mod tree;

pub use builder::ForestBuilder;
pub use forest::Forest;
pub use node::{Aggregate, Column, Kernel, Node, Precision, Test};
