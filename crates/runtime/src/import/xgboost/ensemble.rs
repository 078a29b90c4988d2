//! The list of trees: the output and the weight of each, and the rounds that they belong to.

use super::tree::{self, Context};
use super::version::Version;
use crate::base::{Result, bail, excerpt};
use crate::import::booster::Value;
use crate::ir::forest::ForestBuilder;

pub(super) struct Ensemble<'a> {
    trees: Value<'a>,
    /// The output of each tree.
    outputs: Vec<f64>,
    /// The weight of each tree, under dart.
    weights: Option<Vec<f32>>,
    /// The first tree of each iteration, and then the number of trees. Version 1 does not save these.
    iteration_starts: Vec<f64>,
    /// The number of trees for each output in an iteration. Versions before 1.6 do not save it.
    parallel_trees: Option<usize>,
    version: Version,
    pub categories: Option<Value<'a>>,
}

impl<'a> Ensemble<'a> {
    /// Adds a booster of another kind to `unsupported`.
    pub fn read(booster: Value<'a>, version: Version, unsupported: &mut Vec<String>) -> Result<Option<Self>> {
        let [name, model, inner, weights] =
            booster.fields(["name", "model", "gbtree", "weight_drop"], &[])?;
        let (model, weights) = match &*name.required()?.text()? {
            "gbtree" => (model, weights.value),
            "dart" => (inner.required()?.fields(["model"], &["name"])?[0], Some(weights.required()?)),
            other => {
                unsupported
                    .push(format!("the booster '{}' (only gbtree, dart and gblinear are)", excerpt(other)));
                return Ok(None);
            }
        };
        let [trees, outputs, starts, parameters, categories, own_weights] = model.required()?.fields(
            ["trees", "tree_info", "iteration_indptr", "gbtree_model_param", "cats", "weight_drop"],
            &[],
        )?;
        // Each tree has its own `size_leaf_vector`.
        let [count, parallel_trees] =
            parameters.required()?.fields(["num_trees", "num_parallel_tree"], &["size_leaf_vector"])?;
        let (count, outputs) = (count.required()?.count()?, outputs.required()?.numbers()?);
        let weights = weights.or(own_weights.value).map(Value::floats).transpose()?;
        if outputs.len() != count || weights.as_ref().is_some_and(|weights| weights.len() != count) {
            bail!(
                Format,
                "'tree_info' or 'weight_drop' does not have an entry for each of the {count} trees"
            );
        }
        Ok(Some(Self {
            trees: trees.required()?,
            outputs,
            weights,
            iteration_starts: starts.list(Value::numbers)?,
            parallel_trees: parallel_trees.value.map(Value::count).transpose()?,
            version,
            categories: categories.value,
        }))
    }

    pub fn len(&self) -> usize {
        self.outputs.len()
    }

    /// Adds the first `used` trees.
    pub fn add_to(&self, forest: &mut ForestBuilder, features: usize, used: usize) -> Result<()> {
        let count = self.len();
        let mut index = 0;
        self.trees.for_each(|tree| {
            if index < used {
                let weight = self.weights.as_ref().map_or(1.0, |weights| weights[index].into());
                let context = Context {
                    id: index,
                    features,
                    output: tree::index(self.outputs[index]),
                    weight,
                    version: self.version,
                };
                let (nodes, covers) =
                    tree::read(tree, context).map_err(|error| error.about(format_args!("tree {index}")))?;
                forest.add_tree_with_covers(&nodes, &covers)?;
            }
            index += 1;
            Ok(())
        })?;
        if index != count {
            bail!(Format, "the model says that it has {count} trees, but it has {index}");
        }
        Ok(())
    }

    /// The number of trees in the first `rounds` rounds, if the file shows it.
    pub fn trees_in(&self, rounds: usize, outputs: usize) -> Option<usize> {
        let trees = if self.iteration_starts.is_empty() {
            let parallel_trees = match self.parallel_trees {
                Some(saved) => saved,
                // A round has all its trees for one output, and then those for the next.
                None if outputs > 1 => self.outputs.iter().take_while(|&&output| output == 0.0).count(),
                None if rounds >= self.len() => 1,
                None => return None,
            };
            rounds.saturating_mul(parallel_trees).saturating_mul(outputs)
        } else {
            self.iteration_starts.get(rounds).map_or(usize::MAX, |&start| tree::index(start))
        };
        Some(trees.min(self.len()))
    }
}
