//! Models of scikit-learn that skops has saved. Such a file is data, and no code in it is run.
//!
//! Each step writes what its `transform` or `predict` does into one graph, in f64 unless NumPy would round to f32.

mod archive;
mod boosters;
mod builder;
mod calibration;
mod classes;
mod encoders;
mod estimators;
mod histogram;
mod imputer;
mod linear;
mod npy;
mod scalar;
mod scalers;
mod transformers;
mod trees;

use std::collections::BTreeSet;

use self::archive::{Archive, Object};
use self::builder::{Builder, Table};
use self::estimators::{Prediction, SEARCHES, best_of};
use self::scalar::Scalar;
use super::Imported;
use super::booster::check_feature_count;
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Options, Result, bail, error, excerpt};
use crate::ir::{Assumption, Labels, Meaning, Op, Signature};

pub(super) fn recognises(start: &[u8]) -> bool {
    archive::recognises(start)
}

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    let archive = Archive::open(bytes)?;
    let (model, first) = (archive.root(), first_step(archive.root())?);
    // With no step before it, a booster has its own names and categories.
    if boosters::is_booster(first) && is_only_step(model) {
        return boosters::import(first, options);
    }
    options.allow_only(&["labels", "output", "float32", "unknown"], "a model from scikit-learn")?;
    let (names, are_recorded) = feature_names(first)?;
    let listed = options.list("float32").unwrap_or_default();
    let are_f32 = are_listed(&names, listed)?;
    let (mut b, columns) = Builder::new(names, &are_f32, options.unknown()?);
    let Prediction { mut outputs, meaning, margins, flattens, classes, .. } =
        estimators::predict(&mut b, model, Table { columns, is_f32: None, is_sparse: false })?;

    if b.unknown.is_some() && !b.has_categories {
        bail!(Options, "unknown= does not apply, because the model has no encoder of categories");
    }
    let count = b.width(outputs);
    if count > MAX_OUTPUTS {
        bail!(Limit, "the model has {count} outputs; the limit is {MAX_OUTPUTS}");
    }
    let labels = match (options.list("labels"), meaning) {
        (None, Meaning::Values) => None,
        (Some(_), Meaning::Values) => {
            bail!(Options, "labels= does not apply, because the model does not choose among classes")
        }
        (Some(labels), _) => Some(Labels::of_outputs(labels, count)?),
        (None, _) => {
            let names = classes.iter().map(Scalar::name).collect::<Result<_>>()?;
            Some(if matches!(classes[0], Scalar::Text(_)) { Labels::Text(names) } else { Labels::new(names) })
        }
    };
    let chooser = margins.filter(|_| flattens);
    if let Some(margins) = chooser {
        let class = b.apply(Op::ArgMax { run: count }, margins)?;
        outputs = b.concat(&[outputs, class])?;
    }
    let (outputs, margins) = (b.guarded(outputs)?, margins.map(|margins| b.guarded(margins)).transpose()?);
    // Without trees, the type changes only the last digits.
    let is_open = b.depends_on_types && listed.is_empty() && b.graph.splits() > 0;
    let (parameters, assumptions) =
        (b.parameters, Vec::from_iter(is_open.then_some(Assumption::Float64Features)));
    // Without names, the features are known only by their positions, so none can be left out.
    let (graph_of, inputs) = b.finish(!are_recorded);
    let no_margins = || error!(Format, "a calibrated classifier has no margin; save its estimator alone");
    Ok(Imported {
        text_model: None,
        format: "scikit-learn",
        graph: graph_of(outputs),
        margins: margins.map(&graph_of).ok_or_else(no_margins),
        signature: Signature {
            gives_class: chooser.is_some(),
            assumptions,
            ..Signature::new(inputs, count, meaning, labels)
        },
        parameters,
    })
}

/// The estimators directly within one that only wraps or combines others.
fn parts(estimator: Object) -> Result<Vec<Object>> {
    let listed = |field| Ok(transformers::steps(estimator, field)?.into_iter().map(|step| step.1).collect());
    match estimator.class() {
        _ if !estimator.module().starts_with("sklearn.") => Ok(Vec::new()),
        "Pipeline" => listed("steps"),
        "FeatureUnion" => listed("transformer_list"),
        "FrozenEstimator" => Ok(vec![estimator.get("estimator")?]),
        class if SEARCHES.contains(&class) => Ok(vec![best_of(estimator)?]),
        _ => Ok(Vec::new()),
    }
}

/// The step that was fitted on the model's inputs.
fn first_step(estimator: Object) -> Result<Object> {
    let is_real = |step: &Object| !(step.is_none() || step.is("passthrough") || step.is("drop"));
    parts(estimator)?.into_iter().find(is_real).map_or(Ok(estimator), first_step)
}

fn is_only_step(estimator: Object) -> bool {
    parts(estimator).is_ok_and(|parts| parts.len() <= 1 && parts.into_iter().all(is_only_step))
}

/// The names of the inputs, and whether they are those of a frame. Otherwise they are `x0` and so on.
fn feature_names(first: Object) -> Result<(Vec<String>, bool)> {
    if let Some(names) = first.find("feature_names_in_") {
        let names = names.scalars()?;
        check_feature_count(names.len())?;
        return Ok((names.iter().map(Scalar::name).collect::<Result<_>>()?, true));
    }
    if boosters::is_booster(first) {
        let inputs = boosters::import(first, &Options::default())?.signature.inputs;
        return Ok((inputs.into_iter().map(|input| input.name).collect(), false));
    }
    if !first.module().starts_with("sklearn.") {
        return Err(classes::unsupported(first));
    }
    let count =
        first.get("n_features_in_").map_err(|error| error.about(excerpt(first.class())))?.number()? as usize;
    check_feature_count(count)?;
    Ok(((0..count).map(|index| format!("x{index}")).collect(), false))
}

/// For each feature, whether the option `float32=` has it. A `*` stands for all of them.
fn are_listed(names: &[String], listed: &[String]) -> Result<Vec<bool>> {
    let [known, listed] = [names, listed].map(|names| BTreeSet::from_iter(names.iter().map(String::as_str)));
    if let Some(other) = listed.difference(&known).find(|&&name| name != "*") {
        bail!(Options, "float32= names '{}', which is not among the model's features", excerpt(other));
    }
    Ok(names.iter().map(|name| listed.contains(&name[..]) || listed.contains("*")).collect())
}
