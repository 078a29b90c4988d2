//! Models that XGBoost saved as JSON or UBJSON, which hold the same values.

mod attributes;
mod categories;
mod ensemble;
mod linear;
mod objective;
mod stopping;
mod tree;
mod version;

use self::attributes::Attributes;
use self::ensemble::Ensemble;
use self::objective::Objective;
use self::version::Version;
use super::Imported;
use super::booster::{self, Booster, Feature, Learners, Reading, Syntax, Value, contains, text_start};
use crate::base::{Options, Result, bail, error, excerpt};
use crate::ir::Meaning;
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder};

const LIBRARY: &str = "XGBoost";
const OPTIONS: [&str; 5] = ["labels", "missing", "trees", "output", "unknown"];

/// The files that XGBoost writes.
enum Kind {
    Json,
    Ubjson,
    OldBinary,
    Dump,
}

fn kind(start: &[u8]) -> Option<Kind> {
    let start = &start[..start.len().min(super::START_BYTES as usize)];
    let has = |part: &[u8]| contains(start, part);
    match text_start(start) {
        [b'{', b'L' | b'l' | b'I' | b'U' | b'i', ..] if has(b"\x07learner{") => Some(Kind::Ubjson),
        [b'{', ..] if has(b"\"learner\"") => Some(Kind::Json),
        [b'[', ..] if has(b"\"nodeid\"") => Some(Kind::Dump),
        text if text.starts_with(b"booster[0]:") => Some(Kind::Dump),
        _ => {
            // The booster's name, after its length in 64 bits.
            let names: [&[u8]; 3] =
                [b"\x06\0\0\0\0\0\0\0gbtree", b"\x04\0\0\0\0\0\0\0dart", b"\x08\0\0\0\0\0\0\0gblinear"];
            let is_pickle = matches!(start, [0x80, 2..=5, ..]);
            (start.starts_with(b"binf") || !is_pickle && names.into_iter().any(has))
                .then_some(Kind::OldBinary)
        }
    }
}

pub(super) fn recognises(start: &[u8]) -> bool {
    kind(start).is_some()
}

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    let document = match kind(bytes) {
        Some(Kind::Ubjson) => Value::document(bytes, Syntax::Ubjson, "the model")?,
        Some(Kind::OldBinary) => bail!(
            Format,
            "the file is in XGBoost's old binary format; load it in XGBoost 3.0 or earlier and save it with \
             save_model('model.json')"
        ),
        Some(Kind::Dump) => bail!(
            Format,
            "the file is from XGBoost's dump_model, which leaves out the objective and the base score; save the \
             model with save_model('model.json')"
        ),
        Some(Kind::Json) | None => Value::document(text_start(bytes), Syntax::XGBoostJson, "the model")?,
    };
    options.allow_only(&OPTIONS, "a model from XGBoost")?;
    let [learner, version] = document.fields(["learner", "version"], &["Config", "Model"])?;
    let Some(learner) = learner.value else {
        bail!(
            Format,
            "the file is a snapshot of XGBoost's memory; save the model with save_model('model.json')"
        );
    };
    import_learner(learner, Version::read(version.required()?)?, options)
}

/// The `Booster` within a scikit-learn estimator, as Python pickles it. Such an estimator stops at its best round.
pub(super) fn import_estimator(snapshot: &[u8], options: &Options) -> Result<Imported> {
    options.allow_only(&OPTIONS, "a model from XGBoost")?;
    let [model] = Value::document(snapshot, Syntax::Ubjson, "the booster")?.fields(["Model"], &["Config"])?;
    let [learner, version] = model.required()?.fields(["learner", "version"], &[])?;
    let (learner, mut own) = (learner.required()?, Options::default());
    let [attributes] = learner.pick(["attributes"])?;
    if Attributes::read(attributes.required()?)?.best_iteration.is_some() {
        own.set("trees", vec!["best".to_owned()]);
    }
    import_learner(learner, Version::read(version.required()?)?, &options.or(&own))
}

fn import_learner(learner: Value, version: Version, options: &Options) -> Result<Imported> {
    // Each split has its own type, so `feature_types` adds nothing.
    let [parameters, objective, ensemble, names, attributes, configuration] = learner.fields(
        [
            "learner_model_param",
            "objective",
            "gradient_booster",
            "feature_names",
            "attributes",
            "learner_train_param",
        ],
        &["feature_types", "generic_param", "metrics"],
    )?;
    if configuration.value.is_some() {
        bail!(
            Format,
            "the file is from XGBoost's save_config, and has no trees; save the model with save_model('model.json')"
        );
    }
    let mut unsupported = Vec::new();
    let objective = Objective::read(objective.required()?, version, &mut unsupported)?;
    let booster = ensemble.required()?;
    let is_linear = booster.pick(["name"])?[0].required()?.text()? == "gblinear";
    let ensemble = if is_linear { None } else { Ensemble::read(booster, version, &mut unsupported)? };
    booster::check_supported(&unsupported, LIBRARY)?;
    let Some(objective) = objective else {
        bail!(Internal, "an unsupported part of the model was not reported");
    };

    let [base_score, classes, targets, features] = parameters
        .required()?
        .fields(["base_score", "num_class", "num_target", "num_feature"], &["boost_from_average"])?;
    let outputs = classes.required()?.count()?.max(targets.value.map_or(Ok(1), Value::count)?);
    let features =
        read_features(features.required()?.count()?, names.list(Value::texts)?, ensemble.as_ref(), version)?;
    let attributes = Attributes::read(attributes.required()?)?;
    let estimator = attributes.estimator.as_ref();
    let missing = missing(options, estimator.and_then(|estimator| estimator.missing))?;

    let mut forest =
        ForestBuilder::new(features.len() * Reading::ALL.len(), outputs, FloatType::F32, Aggregate::Sum)?;
    let base = objective.base_margins(&base_score.required()?.text()?, outputs)?;
    forest.set_base(&base)?;
    let learners = match ensemble {
        Some(ensemble) => {
            let trees = stopping::trees_to_use(&ensemble, outputs, &attributes, version, options)?;
            ensemble.add_to(&mut forest, features.len(), trees)?;
            Learners::Trees(forest.build())
        }
        // It keeps only the weights of its last round, which XGBoost uses after early stopping too.
        None => linear::read(booster, features.len(), outputs, &base)?,
    };
    let booster = Booster {
        features,
        float_type: FloatType::F32,
        missing,
        learners,
        margin_scale: 1.0,
        link: objective.link,
    };
    let meaning = objective.meaning(outputs);
    let saved_labels =
        estimator.and_then(|estimator| estimator.labels.as_deref()).filter(|_| meaning != Meaning::Values);
    booster.imported("xgboost", meaning, options.list("labels").or(saved_labels), options.unknown()?)
}

fn read_features(
    count: usize,
    mut names: Vec<String>,
    ensemble: Option<&Ensemble>,
    version: Version,
) -> Result<Vec<Feature>> {
    booster::check_feature_count(count)?;
    if names.is_empty() {
        names = (0..count).map(|index| format!("f{index}")).collect();
    }
    if names.len() != count {
        bail!(Format, "the model has {count} features, but {} names for them", names.len());
    }
    let mut features: Vec<_> = names.into_iter().map(|name| Feature { name, categories: None }).collect();
    if let Some(saved) = ensemble.and_then(|own| own.categories) {
        categories::read(saved, version, &mut features)?;
    }
    Ok(features)
}

/// The number that stands for a missing value. Only the estimators of XGBoost 1 save theirs.
fn missing(options: &Options, saved: Option<f64>) -> Result<Option<f32>> {
    let mut number = saved;
    if let Some(text) = options.one("missing") {
        let invalid = |_| error!(Options, "missing= takes a number, not '{}'", excerpt(text));
        number = Some(text.parse::<f64>().map_err(invalid)?);
    }
    Ok(number.filter(|number| !number.is_nan()).map(|number| number as f32))
}
