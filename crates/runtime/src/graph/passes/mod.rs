//! Rewrites that make a graph cheaper and keep its result, up to rounding.

mod fold_constants;
mod fuse;
mod prune;

use super::Graph;

impl Graph {
    /// Folds constants and normalisation into the weights, fuses activations, and drops what is unused.
    pub fn optimize(mut self) -> Self {
        fold_constants::run(&mut self);
        prune::run(&mut self);
        fuse::run(&mut self);
        prune::run(&mut self);
        self
    }
}
