//! The booster `gblinear`.

use crate::base::{Result, bail};
use crate::import::booster::{Learners, Value};

/// Of the margins in `base`, XGBoost adds the first to every output.
pub(super) fn read(booster: Value, features: usize, outputs: usize, base: &[f64]) -> Result<Learners> {
    let [model] = booster.fields(["model"], &["name"])?;
    let [weights] = model.required()?.fields(["weights"], &["boosted_rounds"])?;
    let mut weights = Vec::from_iter(weights.required()?.floats()?.into_iter().map(f64::from));
    if weights.len() != (features + 1) * outputs {
        bail!(Format, "its {} weights do not fit {features} features and {outputs} outputs", weights.len());
    }
    let biases = weights.split_off(features * outputs);
    let intercepts = biases.iter().map(|bias| bias + base.first().unwrap_or(&0.0)).collect();
    Ok(Learners::Linear { weights, intercepts })
}
