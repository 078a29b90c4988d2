//! Decision trees, random and extra forests, and gradient boosting.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::classes::{unsupported, version};
use super::estimators::{Prediction, classes_of};
use super::npy::Array;
use crate::base::{Result, bail};
use crate::import::booster::unknown_field;
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder, Test, TreeNode};
use crate::ir::{BinaryOp, Op, ValueId, ValueType};

/// `None` for any other class.
pub(super) fn predict(b: &mut Builder, model: Object, table: &Table) -> Option<Result<Prediction>> {
    let family = model.class().strip_suffix("Classifier").or(model.class().strip_suffix("Regressor"))?;
    Some(match family {
        "DecisionTree" | "ExtraTree" => average(b, model, &[model], table),
        "RandomForest" | "ExtraTrees" => model
            .get("estimators_")
            .and_then(Object::items)
            .and_then(|trees| average(b, model, &trees, table)),
        "GradientBoosting" => boost(b, model, table),
        _ => return None,
    })
}

/// The fields of an array of nodes that are `wanted`. Any other must be `harmless`.
pub(super) fn node_fields<const N: usize>(
    nodes: &Array,
    wanted: [&str; N],
    harmless: &[&str],
) -> Result<[Vec<f64>; N]> {
    if let Some(name) = nodes.field_names().find(|name| !wanted.contains(name) && !harmless.contains(name)) {
        return Err(unknown_field(name, "a tree's nodes"));
    }
    let mut fields = [const { Vec::new() }; N];
    for (field, name) in fields.iter_mut().zip(wanted) {
        *field = nodes.numbers(name)?;
    }
    Ok(fields)
}

/// Adds a forest that reads `table`, and gives its scores.
pub(super) fn score(
    b: &mut Builder,
    forest: ForestBuilder,
    table: &Table,
    features: ValueType,
) -> Result<ValueId> {
    let (forest, parts) = (forest.build(), b.parts(&table.columns, features)?);
    b.parameters += forest.parameters();
    b.graph.push(Op::Trees(forest.into()), &parts)
}

/// `leaf` is given the `width` values of a node.
fn add_tree(
    forest: &mut ForestBuilder,
    estimator: Object,
    width: usize,
    leaf: impl Fn(&[f64]) -> TreeNode,
) -> Result<()> {
    let tree = estimator.get("tree_")?;
    let wanted = [
        "left_child",
        "right_child",
        "feature",
        "threshold",
        "missing_go_to_left",
        "weighted_n_node_samples",
    ];
    let [lefts, rights, features, thresholds, missing, covers] =
        node_fields(&tree.get("nodes")?.array()?, wanted, &["impurity", "n_node_samples"])?;
    let values = tree.get("values")?.numbers()?;
    if width == 0 || lefts.len().checked_mul(width) != Some(values.len()) {
        bail!(Format, "a tree's values do not fit its nodes");
    }
    let node = |(at, values): (usize, &[f64])| match lefts[at] < 0.0 {
        true => leaf(values),
        false => TreeNode::Split {
            feature: features[at] as usize,
            test: Test::AtMost(thresholds[at]),
            yes: lefts[at] as usize,
            no: rights[at] as usize,
            missing_is_yes: missing[at] != 0.0,
        },
    };
    let covers = Vec::from_iter(covers.iter().map(|&cover| cover as f32));
    forest.add_tree_with_covers(&Vec::from_iter(values.chunks_exact(width).enumerate().map(node)), &covers)
}

fn average(b: &mut Builder, model: Object, trees: &[Object], table: &Table) -> Result<Prediction> {
    table.check_width(model.get("n_features_in_")?.number()? as usize)?;
    let classes = model.class().ends_with("Classifier").then(|| classes_of(model)).transpose()?;
    let width = classes.as_ref().map_or(model.get("n_outputs_")?.number()? as usize, Vec::len);
    // Of two classes, only the second needs a value.
    let outputs = if classes.is_some() && width == 2 { 1 } else { width };
    let mut forest = ForestBuilder::new(table.columns.len(), outputs, FloatType::F32, Aggregate::Sum)?;
    for &tree in trees {
        add_tree(&mut forest, tree, width, |values| match outputs {
            1 => TreeNode::Leaf { output: 0, value: values[width - 1] },
            _ => TreeNode::Leaves(values.to_vec()),
        })?;
    }
    let sums = score(b, forest, table, ValueType::F32)?;
    let takes_missing = !model.class().starts_with("Extra") || version(model)? >= (1, 6);
    let sums = if takes_missing { sums } else { without_missing(b, sums, table)? };
    // A quotient keeps an even vote exactly even. Contributions need a product.
    let count = trees.len() as f64;
    let (means, margins) =
        (b.with(BinaryOp::Div, sums, &[count])?, b.with(BinaryOp::Mul, sums, &[count.recip()])?);
    match classes {
        Some(classes) => Prediction::of_classes(b, means, Some(margins), classes),
        None => Ok(Prediction::of_values(means, margins)),
    }
}

/// For trees that scikit-learn would not give a missing value.
fn without_missing(b: &mut Builder, scores: ValueId, table: &Table) -> Result<ValueId> {
    b.require_present(&table.columns);
    let features = b.matrix(&table.columns)?;
    b.graph.push(Op::NanIfMissing, &[scores, features])
}

fn boost(b: &mut Builder, model: Object, table: &Table) -> Result<Prediction> {
    table.check_width(model.get("n_features_in_")?.number()? as usize)?;
    let classes = model.class().ends_with("Classifier").then(|| classes_of(model)).transpose()?;
    let outputs = classes.as_ref().map(Vec::len).filter(|&count| count > 2).unwrap_or(1);
    let (rate, slope) =
        (model.get("learning_rate")?.number()?, if model.get("loss")?.is("exponential") { 2.0 } else { 1.0 });
    let mut forest = ForestBuilder::new(table.columns.len(), outputs, FloatType::F32, Aggregate::Sum)?;
    forest.set_base(&first_scores(model.get("init_")?, slope)?)?;
    for round in model.get("estimators_")?.items()? {
        for (output, tree) in round.items()?.into_iter().enumerate() {
            add_tree(&mut forest, tree, 1, |values| TreeNode::Leaf { output, value: rate * values[0] })?;
        }
    }
    let margins =
        score(b, forest, table, ValueType::F32).and_then(|scores| without_missing(b, scores, table))?;
    let Some(classes) = classes else { return Ok(Prediction::of_values(margins, margins)) };
    let logits = if slope == 1.0 { margins } else { b.with(BinaryOp::Mul, margins, &[slope])? };
    Ok(Prediction { margins: Some(margins), ..Prediction::of_logits(b, logits, classes)? })
}

/// The margins that boosting starts from. Two classes have the log-odds over `slope`.
fn first_scores(init: Object, slope: f64) -> Result<Vec<f64>> {
    match (init.module(), init.class()) {
        _ if init.is("zero") => Ok(vec![0.0]),
        ("sklearn.dummy", "DummyRegressor") => init.get("constant_")?.numbers(),
        ("sklearn.dummy", "DummyClassifier") if init.get("strategy")?.is("prior") => {
            let priors = init.get("class_prior_")?.numbers()?;
            let logs =
                Vec::from_iter(priors.iter().map(|prior| prior.clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln()));
            let mean = logs.iter().sum::<f64>() / logs.len() as f64;
            Ok(if let [first, second] = logs[..] {
                vec![(second - first) / slope]
            } else {
                logs.iter().map(|log| log - mean).collect()
            })
        }
        _ => Err(unsupported(init).about("init")),
    }
}
