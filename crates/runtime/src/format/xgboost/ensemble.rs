//! The list of trees: the output and the weight of each, and where boosting should have stopped.

use super::tree::{self, Context};
use crate::Result;
use crate::error::bail;
use crate::format::booster::{Value, excerpt};
use crate::trees::ForestBuilder;

pub(super) struct Ensemble<'a> {
    trees: Value<'a>,
    /// The output of each tree.
    outputs: Vec<f64>,
    /// The weight of each tree, under dart.
    weights: Option<Vec<f32>>,
    /// The first tree of each iteration, and then the number of trees. Version 1 does not save these.
    iteration_starts: Vec<f64>,
    parallel_trees: usize,
    pub categories: Option<Value<'a>>,
}

impl<'a> Ensemble<'a> {
    /// Adds a booster that is not made of trees to `unsupported`.
    pub fn read(booster: Value<'a>, unsupported: &mut Vec<String>) -> Result<Option<Self>> {
        let [name, model, inner, weights] = booster.fields(["name", "model", "gbtree", "weight_drop"])?;
        let (model, weights) = match &*name.required()?.text()? {
            "gbtree" => (model, weights.value),
            "dart" => (inner.required()?.fields(["model"])?[0], Some(weights.required()?)),
            other => {
                unsupported.push(format!("the booster '{}' (only gbtree and dart are)", excerpt(other)));
                return Ok(None);
            }
        };
        let Some(model) = model.value else {
            bail!(
                Format,
                "the file has no trees, as if from save_config; save the model with save_model('model.json')"
            );
        };
        let [trees, outputs, starts, parameters, categories, own_weights] = model.fields([
            "trees",
            "tree_info",
            "iteration_indptr",
            "gbtree_model_param",
            "cats",
            "weight_drop",
        ])?;
        let [count, parallel_trees] = parameters.required()?.fields(["num_trees", "num_parallel_tree"])?;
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
            parallel_trees: parallel_trees.value.map_or(Ok(1), Value::count)?,
            categories: categories.value,
        }))
    }

    /// Adds the trees up to the end of `best_iteration`. Returns the number of those after it.
    pub fn add_to(
        &self,
        forest: &mut ForestBuilder,
        features: usize,
        outputs: usize,
        best_iteration: Option<usize>,
    ) -> Result<usize> {
        let count = self.outputs.len();
        let used = best_iteration.map_or(Ok(count), |best| self.trees_through(best, outputs))?;
        let mut index = 0;
        self.trees.for_each(|tree| {
            if index < used {
                let weight = self.weights.as_ref().map_or(1.0, |weights| weights[index].into());
                let context = Context { features, output: tree::index(self.outputs[index]), weight };
                let nodes =
                    tree::read(tree, context).map_err(|error| error.about(format_args!("tree {index}")))?;
                forest.add_tree(&nodes)?;
            }
            index += 1;
            Ok(())
        })?;
        if index != count {
            bail!(Format, "the model says that it has {count} trees, but it has {index}");
        }
        Ok(count - used)
    }

    fn trees_through(&self, iteration: usize, outputs: usize) -> Result<usize> {
        let iterations = iteration.saturating_add(1);
        let trees = match &self.iteration_starts[..] {
            [] => Some(iterations.saturating_mul(self.parallel_trees).saturating_mul(outputs)),
            starts => starts.get(iterations).map(|&start| tree::index(start)),
        };
        match trees {
            Some(trees) if trees <= self.outputs.len() => Ok(trees),
            _ => bail!(
                Format,
                "best_iteration is {iteration}, which is past the model's {} trees",
                self.outputs.len()
            ),
        }
    }
}
