//! The SQL functions.

pub(crate) mod calls;
mod chunk_text;
mod constants;
mod cosine_similarity;
mod distance;
mod embed;
mod evaluation;
mod float_extreme;
pub(crate) mod live_table;
mod model_info;
mod model_udf;
mod named_model;
mod predict;
mod predict_contributions;
mod predict_devices;
mod predict_label;
mod predict_models;
mod predict_value;
mod reading;
mod reasons;
mod scored_table;
mod to_vector;
mod vector_avg;

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, DocSection, ScalarUDF};
use datafusion_predict_runtime::{Assumption, Metric, Model, ModelSpec, Outline};

pub(crate) use self::constants::Constants;
pub(crate) use self::cosine_similarity::CosineSimilarity;
pub(crate) use self::distance::{DistanceUdf, LONGEST_WRITTEN, compares_vectors_by_name, metric_name};
pub(crate) use self::evaluation::Evaluation;
pub(crate) use self::float_extreme::FloatExtreme;
pub(crate) use self::model_udf::ModelUdf;
pub(crate) use self::named_model::{ModelFactory, NamedModel};
pub(crate) use self::predict_label::labels_of;
pub(crate) use self::reading::Reading;
pub(crate) use self::reasons::Reasons;
pub(crate) use self::scored_table::{ScoredTable, ScoredTablePlanner, results_of};
pub(crate) use self::to_vector::ToVector;
pub(crate) use self::vector_avg::VectorAvg;
use crate::error::{Problem, refuse};
use crate::{Engine, PredictOptions};

const MODEL_FUNCTIONS: DocSection = DocSection { include: true, label: "Model functions", description: None };
const MODEL_ARGUMENT: &str = "A string literal: the path or URL of the model, with any options after `#`.";
const FEATURES_ARGUMENT: &str = "Lists and scalars, joined in order, or one struct, bound by its fields' names. \
                                 A NULL among them gives NULL, unless the model handles missing values.";

/// The scalar functions that need no model.
pub(crate) fn vector_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    Metric::ALL.map(DistanceUdf::of).into_iter().chain([CosineSimilarity::function(), ToVector::function()])
}

pub(crate) fn is_vector_function(function: &ScalarUDF) -> bool {
    let function = function.inner();
    function.is::<DistanceUdf>() || function.is::<CosineSimilarity>() || function.is::<ToVector>()
}

pub(crate) fn aggregates() -> [Arc<AggregateUDF>; 3] {
    [VectorAvg::function(), Evaluation::roc_auc(), Evaluation::log_loss()]
}

pub(crate) fn is_aggregate(function: &AggregateUDF) -> bool {
    function.inner().is::<VectorAvg>() || function.inner().is::<Evaluation>()
}

pub(crate) fn table_functions(engine: &Engine) -> Vec<(&'static str, Arc<dyn TableFunctionImpl>)> {
    vec![
        (model_info::NAME, Arc::new(model_info::ModelInfo(engine.clone()))),
        (predict_models::NAME, Arc::new(predict_models::PredictModels(engine.clone()))),
        (predict_devices::NAME, Arc::new(predict_devices::PredictDevices(engine.clone()))),
    ]
}

/// The function called `name`, if it is one of those whose first argument is a model.
pub(crate) fn function_with_model(name: &str) -> Option<&'static str> {
    let tables = ScoredTable::ALL.map(ScoredTable::name).into_iter().chain([model_info::NAME]);
    let mut names = Reading::ALL.map(Reading::name).into_iter().chain(tables);
    names.find(|known| known.eq_ignore_ascii_case(name))
}

/// Whether the `function` that [`function_with_model`] names gives a model's scores.
pub(crate) fn gives_scores(function: &str) -> bool {
    ![Reading::Embedding.name(), Reading::Chunks.name(), model_info::NAME].contains(&function)
}

/// The engine of a session's `predict`. What cannot be taken out of a session again holds no engine itself, so that
/// registering another frees the first.
pub(crate) fn engine_of(predict: Option<Arc<ScalarUDF>>) -> Result<Engine, Problem> {
    match predict.as_ref().and_then(|udf| udf.inner().downcast_ref::<ModelUdf>()?.engine()) {
        Some(engine) => Ok(engine.clone()),
        None => refuse!("it needs the function predict, which this session no longer has"),
    }
}

pub(crate) fn no_arguments(function: &str, call: &TableFunctionArgs) -> Result<()> {
    if call.exprs().is_empty() { Ok(()) } else { plan_err!("{function}: it takes no arguments") }
}

/// Parses a function's first argument, given its value if it is a literal.
pub(crate) fn model_argument(literal: Option<&ScalarValue>) -> Result<ModelSpec, Problem> {
    match literal.map(|value| (value, value.try_as_str().flatten())) {
        Some((_, Some(text))) => Ok(ModelSpec::parse(text)?),
        Some((value, None)) => refuse!("the first argument must be the path of a model, not {value}"),
        None => refuse!(
            "the first argument must be a string literal, such as 'model.safetensors', \
             because the model is read when the query is planned"
        ),
    }
}

/// Gives `check` the outline of a model. That of a remote model is the one last seen, which takes no request, unless
/// `check` then fails: the model may have changed since.
pub(crate) fn with_outline<T>(
    engine: &Engine,
    spec: &ModelSpec,
    check: impl Fn(&Outline) -> Result<T, Problem>,
) -> Result<T, Problem> {
    check(&engine.cache().outline(spec, Duration::MAX)?)
        .or_else(|_| check(&engine.cache().outline(spec, Duration::ZERO)?))
}

/// The loaded `model` as a call runs it: explained, or at the call's precision, or else at the session's. A
/// text model does the task that the call and its number of `features` ask for.
pub(crate) fn as_called(
    reading: Reading,
    spec: &ModelSpec,
    features: usize,
    model: &Arc<Model>,
    options: &PredictOptions,
) -> Result<Arc<Model>, Problem> {
    if reading.explains() {
        return Ok(model.explained(&spec.explain.clone().unwrap_or_default())?);
    }
    check_declared(spec, model, options)?;
    reading.check_head(spec.name(), model.signature())?;
    let task = reading.task(spec, model.signature(), features);
    let model = match reading {
        Reading::Chunks => model,
        _ => &model.at_precision(spec.precision.unwrap_or(options.precision))?,
    };
    Ok(model.for_texts(task, spec.prompt.as_deref())?)
}

/// Refuses a network whose structure is not declared by its file, its options or `predict.assume_relu`.
pub(crate) fn check_declared(
    spec: &ModelSpec,
    model: &Model,
    options: &PredictOptions,
) -> Result<(), Problem> {
    let is_open = |assumption: &&Assumption| match assumption {
        Assumption::Undeclared { is_settled_by_relu, .. } => !(options.assume_relu && *is_settled_by_relu),
        _ => false,
    };
    match model.signature().assumptions.iter().find(is_open) {
        Some(undeclared) => refuse!(Options, "{}: {undeclared}", spec.location),
        None => Ok(()),
    }
}
