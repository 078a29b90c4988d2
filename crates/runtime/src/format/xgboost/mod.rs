//! Models that XGBoost saved as JSON or UBJSON, which hold the same values.

mod categories;
mod ensemble;
mod objective;
mod tree;

use self::ensemble::Ensemble;
use self::objective::Objective;
use super::Imported;
use super::booster::{self, Booster, Feature, Reading, Value, contains, excerpt, text_start};
use crate::error::{bail, error};
use crate::trees::{Aggregate, ForestBuilder, Precision};
use crate::{Assumption, Options, Result};

const LIBRARY: &str = "XGBoost";
const NEWEST_MAJOR_VERSION: f64 = 3.0;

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
        Some(Kind::Ubjson) => Value::document(bytes, true, "the model")?,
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
        Some(Kind::Json) | None => Value::document(text_start(bytes), false, "the model")?,
    };
    options.allow_only(&["labels", "missing"], "a model from XGBoost")?;
    let [learner, version] = document.fields(["learner", "version"])?;
    let Some(learner) = learner.value else {
        bail!(
            Format,
            "the file is a snapshot of XGBoost's memory; save the model with save_model('model.json')"
        );
    };
    import_learner(learner, &version.list(Value::numbers)?, options)
}

fn import_learner(learner: Value, version: &[f64], options: &Options) -> Result<Imported> {
    let [parameters, objective, ensemble, names, attributes] = learner.fields([
        "learner_model_param",
        "objective",
        "gradient_booster",
        "feature_names",
        "attributes",
    ])?;
    let mut unsupported = Vec::new();
    if let Some(major) = version.first().filter(|&&major| major > NEWEST_MAJOR_VERSION) {
        unsupported
            .push(format!("the format of version {major} (the newest known is {NEWEST_MAJOR_VERSION})"));
    }
    let objective = Objective::read(objective.required()?, &mut unsupported)?;
    let ensemble = Ensemble::read(ensemble.required()?, &mut unsupported)?;
    booster::check_supported(&unsupported, LIBRARY)?;
    let (Some(objective), Some(ensemble)) = (objective, ensemble) else {
        bail!(Internal, "an unsupported part of the model was not reported");
    };

    let [base_score, classes, targets, features] =
        parameters.required()?.fields(["base_score", "num_class", "num_target", "num_feature"])?;
    let outputs = classes.required()?.count()?.max(targets.value.map_or(Ok(1), Value::count)?);
    let features = read_features(features.required()?.count()?, names.list(Value::texts)?, &ensemble)?;
    let [best_iteration, estimator] = attributes.required()?.fields(["best_iteration", "scikit_learn"])?;
    let mut assumptions = Vec::new();
    let missing = missing(options, estimator.value, &mut assumptions)?;

    let mut forest =
        ForestBuilder::new(features.len() * Reading::ALL.len(), outputs, Precision::F32, Aggregate::Sum)?;
    forest.set_base(&objective.base_margins(&base_score.required()?.text()?)?)?;
    let best_iteration = best_iteration.value.map(Value::count).transpose()?;
    let left_out = ensemble.add_to(&mut forest, features.len(), outputs, best_iteration)?;
    if let Some(best) = best_iteration.filter(|_| left_out > 0) {
        assumptions.push(Assumption::Default(format!(
            "the trees up to best_iteration={best}, as XGBoost's estimators use, and not the {left_out} after it"
        )));
    }
    let booster = Booster {
        features,
        precision: Precision::F32,
        missing,
        forest: forest.build(),
        link: objective.link,
    };
    booster.imported("xgboost", objective.meaning(outputs), options, assumptions)
}

fn read_features(count: usize, mut names: Vec<String>, ensemble: &Ensemble) -> Result<Vec<Feature>> {
    booster::check_feature_count(count)?;
    if names.is_empty() {
        names = (0..count).map(|index| format!("f{index}")).collect();
    }
    if names.len() != count {
        bail!(Format, "the model has {count} features, but {} names for them", names.len());
    }
    let mut features: Vec<_> = names.into_iter().map(|name| Feature { name, categories: None }).collect();
    if let Some(saved) = ensemble.categories {
        categories::read(saved, &mut features)?;
    }
    Ok(features)
}

/// The number that stands for a missing value. Only the estimators of XGBoost 1 save theirs.
fn missing(
    options: &Options,
    estimator: Option<Value>,
    assumptions: &mut Vec<Assumption>,
) -> Result<Option<f32>> {
    let mut number = None;
    if let Some(text) = &options.missing {
        let invalid = |_| error!(Options, "missing= takes a number, not '{}'", excerpt(text));
        number = Some(text.parse::<f64>().map_err(invalid)?);
    } else if let Some(estimator) = estimator {
        let estimator = estimator.text()?;
        let [saved] = Value::document(estimator.as_bytes(), false, "scikit_learn")?.fields(["missing"])?;
        number = saved.value.filter(|saved| !saved.is_null()).map(Value::number).transpose()?;
    }
    if number.is_none() {
        let what =
            "that only NULL and NaN are missing (to add a number, use an option such as #missing=-999)";
        assumptions.push(Assumption::Default(what.to_owned()));
    }
    Ok(number.filter(|number| !number.is_nan()).map(|number| number as f32))
}
