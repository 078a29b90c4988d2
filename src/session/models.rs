//! Loads a statement's models side by side, before the planner would load each in turn on one of the runtime's threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::SchemaError;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion_predict_runtime::{Labels, Model, ModelSpec};
use futures::{StreamExt, TryStreamExt, stream};

use crate::PredictOptions;
use crate::error::InFunction;
use crate::functions::{Reading, ScoredTable, engine_of, gives_scores};
use crate::threads::{LOADS_AT_ONCE, off_thread};

/// `models` has each location with the function to name if it fails.
pub(super) async fn load(
    models: &BTreeMap<String, &'static str>,
    state: &SessionState,
) -> Result<Vec<Arc<Model>>> {
    let predict = state.scalar_functions().get(Reading::Outputs.name()).filter(|_| !models.is_empty());
    let Ok(engine) = engine_of(predict.cloned()) else { return Ok(Vec::new()) };
    engine.apply(&PredictOptions::of(state.config_options()));
    let mut loads = Vec::new();
    for (location, &function) in models {
        let (mut spec, cache) = (ModelSpec::parse(location).in_function(function)?, engine.cache().clone());
        spec.needs_head = gives_scores(function);
        // Planning itself looks at a loaded file on disk, which is quicker than changing threads.
        if !cache.holds_local(&spec) {
            loads.push(async move { off_thread(move || cache.current(&spec)).await.in_function(function) });
        }
    }
    stream::iter(loads).buffered(LOADS_AT_ONCE).try_collect().await
}

/// `predict_table` has no column of labels for a model that does not record them. If a statement asks for that column,
/// this replaces DataFusion's error by the one that says what to add.
pub(super) fn explain_missing_label(
    error: DataFusionError,
    models: &BTreeMap<String, &'static str>,
    state: &SessionState,
) -> DataFusionError {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error };
    if !matches!(&**cause, SchemaError::FieldNotFound { field, .. } if field.name.ends_with(ScoredTable::LABEL))
    {
        return error;
    }
    let Ok(engine) = engine_of(state.scalar_functions().get(Reading::Outputs.name()).cloned()) else {
        return error;
    };
    let refusal = models.keys().find_map(|location| {
        let spec = ModelSpec::parse(location).ok()?;
        let signature = engine.cache().outline(&spec, Duration::MAX).ok()?.signature;
        let refusal = Reading::Label
            .result_type(spec.name(), &signature)
            .in_function(ScoredTable::Predict.name())
            .err();
        refusal.filter(|_| signature.labels == Some(Labels::Unrecorded))
    });
    refusal.unwrap_or(error)
}
