//! The functions, which are encoded alike in logical and physical plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion_predict_runtime::{Meaning, Metric, Model};

use super::messages::{self, malformed};
use super::model;
use super::unavailable::Unavailable;
use crate::Engine;
use crate::error::Problem;
use crate::functions::{
    FloatExtreme, ModelUdf, Reading, Reasons, aggregates, is_aggregate, is_vector_function, metric_name,
    vector_functions,
};
use crate::upstream::sliced_lists::Unsliced;
use crate::upstream::sliding_sums::SlidingSum;

/// Says whether the function is one of ours. A distance is never left to be found by its name, which might find
/// DataFusion's own.
pub(super) fn encode(function: &ScalarUDF, buffer: &mut Vec<u8>) -> bool {
    let message = match function.inner().downcast_ref::<ModelUdf>() {
        Some(udf) => messages::Function {
            model: udf.model().map(|bound| model::encode(bound)),
            device: udf.device().map(|device| device.to_string()),
            is_lenient: udf.is_lenient(),
            failure: None,
        },
        None if is_vector_function(function)
            || function.inner().is::<Unsliced>()
            || function.inner().is::<Reasons>() =>
        {
            messages::Function::default()
        }
        None => match function.inner().downcast_ref::<Unavailable>() {
            Some(stand_in) => {
                messages::Function { failure: Some(stand_in.cause.clone()), ..Default::default() }
            }
            None => return false,
        },
    };
    messages::write(&message, buffer);
    true
}

/// The inner error is a model that this process cannot load.
pub(super) fn decode(
    engine: &Engine,
    name: &str,
    message: &messages::Function,
) -> Result<Result<Arc<ScalarUDF>, Problem>> {
    if let Some(cause) = &message.failure {
        return Ok(Err(cause.clone().into()));
    }
    if let Some(function) =
        vector_functions().chain([Unsliced::function(), Reasons::function()]).find(|own| own.name() == name)
    {
        return Ok(Ok(function));
    }
    let reading = reading(name)?;
    let Some(model) = &message.model else { return Ok(Ok(ModelUdf::unbound(reading, engine.clone()))) };
    let device = message.device.as_deref().map(str::parse).transpose().map_err(malformed)?;
    Ok(model::decode(engine, model).and_then(|model| {
        result_type(reading, &model)?;
        Ok(ModelUdf::bound(reading, model, device, message.is_lenient))
    }))
}

/// Says whether the aggregate is ours. By its name alone, it would come back as DataFusion's.
pub(super) fn encode_aggregate(function: &AggregateUDF, buffer: &mut Vec<u8>) -> bool {
    let is_ours = function.inner().is::<FloatExtreme>()
        || function.inner().is::<SlidingSum>()
        || is_aggregate(function);
    if is_ours {
        messages::write(&messages::Function::default(), buffer);
    }
    is_ours
}

pub(super) fn decode_aggregate(name: &str, bytes: &[u8]) -> Result<Option<Arc<AggregateUDF>>> {
    Ok(messages::read::<messages::Function>(bytes)?.map(|_| match SlidingSum::named(name) {
        Some(function) => Arc::new(function.into()),
        None => aggregates()
            .into_iter()
            .find(|own| own.name() == name)
            .unwrap_or_else(|| FloatExtreme::function(name == "max")),
    }))
}

/// Also refuses an element that the model lacks, which planning never asks for.
pub(super) fn result_type(reading: Reading, model: &Model) -> Result<DataType, Problem> {
    match reading {
        Reading::Element(index) if index >= model.signature().outputs => {
            Err(format_args!("{} has no output {}", model.name(), index + 1).into())
        }
        _ if reading.explains() != (model.signature().meaning == Meaning::Contributions) => {
            Err(format_args!("{reading} cannot read {}", model.name()).into())
        }
        _ => reading.result_type(model.name(), model.signature()),
    }
}

pub(super) fn metric(name: &str) -> Result<Metric> {
    let found = Metric::ALL.into_iter().find(|&m| metric_name(m) == name);
    found.ok_or_else(|| malformed(format_args!("there is no distance '{name}'")))
}

/// The reverse of a reading's `Display`.
pub(super) fn reading(name: &str) -> Result<Reading> {
    let element = || {
        let position: usize = name.strip_prefix("predict[")?.strip_suffix(']')?.parse().ok()?;
        position.checked_sub(1).map(Reading::Element)
    };
    let found = Reading::ALL
        .into_iter()
        .chain(Reading::OF_TABLES)
        .find(|reading| reading.to_string() == name)
        .or_else(element);
    found.ok_or_else(|| malformed(format_args!("there is no function '{name}'")))
}
