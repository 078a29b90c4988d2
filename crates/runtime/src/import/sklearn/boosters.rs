//! The estimators of XGBoost and LightGBM, which hold a model in their library's own format.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::estimators::Prediction;
use super::scalar::Scalar;
use crate::base::{Options, Result, bail, error};
use crate::import::{Imported, lightgbm, xgboost};
use crate::ir::{ElementType, Graph, Labels, Meaning, Node, Op, ValueId, ValueType};

pub(super) fn is_booster(estimator: Object) -> bool {
    ["xgboost.sklearn", "lightgbm.sklearn"].contains(&estimator.module())
}

/// The model, with what its estimator adds to it. The `options` replace the estimator's own.
pub(super) fn import(estimator: Object, options: &Options) -> Result<Imported> {
    let (booster, mut own) = (estimator.get("_Booster")?, Options::default());
    let mut imported = if estimator.module().starts_with("xgboost") {
        let missing = estimator.find("missing").map_or(Ok(f64::NAN), Object::number)?;
        own.set("missing", vec![missing.to_string()]);
        xgboost::import_estimator(&booster.get("handle")?.bytes()?, &options.or(&own))?
    } else {
        let text = booster.get("_handle").or_else(|_| booster.get("handle"))?.text()?;
        lightgbm::import(text.as_bytes(), options)?
    };
    if estimator.class().ends_with("Classifier") {
        if imported.signature.meaning != Meaning::Probabilities {
            bail!(
                Format,
                "the objective of its {} gives no probabilities; save the booster with save_model",
                estimator.class()
            );
        }
        let names = || {
            classes_of(estimator, imported.signature.outputs)?
                .iter()
                .map(Scalar::name)
                .collect::<Result<Vec<_>>>()
        };
        if options.list("labels").is_none() {
            imported.signature.labels = Some(Labels::of_outputs(&names()?, imported.signature.outputs)?);
        }
    } else {
        (imported.signature.meaning, imported.signature.labels) = (Meaning::Values, None);
    }
    Ok(imported)
}

/// XGBoost's are always numbered from 0.
fn classes_of(classifier: Object, outputs: usize) -> Result<Vec<Scalar>> {
    let numbered = || Ok((0..outputs.max(2)).map(|class| Scalar::Number(class as f64)).collect());
    classifier.find("_classes").map_or_else(numbered, Object::scalars)
}

/// As a step that follows others.
pub(super) fn predict(b: &mut Builder, estimator: Object, table: &Table) -> Result<Prediction> {
    let Imported { graph, margins, signature, parameters, .. } = import(estimator, &Options::default())?;
    if graph.nodes.iter().any(|node| matches!(node.op, Op::Find { .. })) {
        bail!(
            Format,
            "its {} has pandas categories; encode those in an earlier step, or save it alone",
            estimator.class()
        );
    }
    table.check_width(signature.inputs.len())?;
    b.parameters += parameters;
    let is_xgboost = estimator.module().starts_with("xgboost");
    let mut features = Vec::new();
    for (column, input) in table.columns.chunks(1).zip(graph.inputs()) {
        let mut x = b.parts(column, ValueType::F64)?[0];
        // XGBoost takes what a sparse matrix leaves out to be missing.
        if is_xgboost && table.is_sparse {
            x = b.apply(Op::MissingWithin { low: 0.0, high: 0.0 }, x)?;
        }
        features.push(b.cast(x, input.element())?);
    }
    let (outputs, margins) = (splice(b, &graph, &features)?, splice(b, &margins?, &features)?);
    if signature.meaning == Meaning::Values {
        return Ok(Prediction::of_values(outputs, margins));
    }
    // XGBoost's classifier has no `decision_function`, and nor had LightGBM's until it recorded this field.
    let decides = estimator.fields().any(|(name, _)| name == "_fitted_with_feature_names");
    Ok(Prediction {
        decides,
        ..Prediction::of_classes(b, outputs, Some(margins), classes_of(estimator, signature.outputs)?)?
    })
}

/// Appends the nodes of another graph, which read `inputs`, and gives its result as f64.
fn splice(b: &mut Builder, other: &Graph, inputs: &[ValueId]) -> Result<ValueId> {
    let mut numbers = inputs.to_vec();
    for node in
        other.nodes.get(inputs.len()..).ok_or_else(|| error!(Internal, "a booster lacks its inputs"))?
    {
        numbers.push(b.graph.nodes.len());
        b.graph
            .nodes
            .push(Node { inputs: node.inputs.iter().map(|&input| numbers[input]).collect(), ..node.clone() });
    }
    b.cast(numbers[other.output], ElementType::F64)
}
