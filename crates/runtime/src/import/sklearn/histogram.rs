//! `HistGradientBoostingClassifier` and `HistGradientBoostingRegressor`.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::estimators::{Prediction, classes_of};
use super::linear::regress;
use super::transformers::by_columns;
use super::trees::{node_fields, score};
use crate::base::{Result, error};
use crate::ir::ValueType;
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder, Test, TreeNode};

/// A set of categories has a bit for each code, in words of 32 bits.
const SET_WORDS: usize = 8;

pub(super) fn predict(b: &mut Builder, model: Object, mut table: Table) -> Result<Prediction> {
    table.check_width(model.get("n_features_in_")?.number()? as usize)?;
    // It moves the categories to the front as codes. One that it has not seen becomes missing.
    if let Some(preprocessor) = model.find("_preprocessor") {
        table = by_columns(b, preprocessor, &table, &["numerical"])?;
    }
    let base = model.get("_baseline_prediction")?.numbers()?;
    let mut forest = ForestBuilder::new(table.columns.len(), base.len(), FloatType::F64, Aggregate::Sum)?;
    forest.set_base(&base)?;
    for round in model.get("_predictors")?.items()? {
        for (output, tree) in round.items()?.into_iter().enumerate() {
            add_tree(&mut forest, tree, output)?;
        }
    }
    let margins = score(b, forest, &table, ValueType::F64)?;
    match model.class().ends_with("Classifier") {
        true => Prediction::of_logits(b, margins, classes_of(model)?),
        false => regress(b, Some(model.get("_loss")?), margins),
    }
}

fn add_tree(forest: &mut ForestBuilder, tree: Object, output: usize) -> Result<()> {
    let wanted = [
        "is_leaf",
        "value",
        "count",
        "feature_idx",
        "num_threshold",
        "missing_go_to_left",
        "left",
        "right",
        "is_categorical",
        "bitset_idx",
    ];
    let [is_leaf, values, counts, features, thresholds, missing, lefts, rights, is_categorical, set_numbers] =
        node_fields(&tree.get("nodes")?.array()?, wanted, &["gain", "depth", "bin_threshold"])?;
    let sets = tree.get("raw_left_cat_bitsets")?.numbers()?;
    let members = |at: usize| {
        let set = sets.chunks_exact(SET_WORDS).nth(set_numbers[at] as usize);
        let set = set.ok_or_else(|| error!(Format, "a split has no set of categories"))?;
        let codes = (0..32 * SET_WORDS).filter(|code| set[code / 32] as u32 >> (code % 32) & 1 == 1);
        Ok(Test::OneOf(codes.map(|code| code as f64).collect()))
    };
    let node = |at: usize| {
        if is_leaf[at] != 0.0 {
            return Ok(TreeNode::Leaf { output, value: values[at] });
        }
        Ok(TreeNode::Split {
            feature: features[at] as usize,
            test: if is_categorical[at] != 0.0 { members(at)? } else { Test::AtMost(thresholds[at]) },
            yes: lefts[at] as usize,
            no: rights[at] as usize,
            missing_is_yes: missing[at] != 0.0,
        })
    };
    let nodes = (0..values.len()).map(node).collect::<Result<Vec<_>>>()?;
    forest.add_tree_with_covers(&nodes, &Vec::from_iter(counts.iter().map(|&count| count as f32)))
}
