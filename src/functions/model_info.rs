//! `model_info(model)`: one row that says how a model file was understood.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion_predict_runtime::{InputSpec, Model, ModelSpec};

use super::live_table::{Columns, LiveTable, counts, text};
use super::model_argument;
use crate::Engine;
use crate::error::InFunction;

pub(super) const NAME: &str = "model_info";

#[derive(Debug)]
pub(super) struct ModelInfo(pub Engine);

impl TableFunctionImpl for ModelInfo {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let [argument] = call.exprs() else {
            return plan_err!("{NAME}: it takes one argument, the path of a model");
        };
        let spec = model_argument(argument.as_literal()).in_function(NAME)?;
        // The model is read when the table is scanned, which is asynchronous.
        let (engine, example) = (self.0.clone(), columns(&spec, None));
        LiveTable::like(example, move |options| {
            engine.apply(options);
            let precision = spec.precision.unwrap_or(options.precision);
            let model = engine.cache().current(&spec).and_then(|model| model.at_precision(precision));
            let model = model.and_then(|model| model.for_texts(spec.task, spec.prompt.as_deref()));
            Ok(columns(&spec, Some(&*model.in_function(NAME)?)))
        })
    }
}

/// They have one row, or none without a model.
fn columns(spec: &ModelSpec, model: Option<&Model>) -> Columns {
    let signature = model.map(|model| model.signature());
    let assumed = signature.map(|signature| {
        let assumed: Vec<String> = signature.assumptions.iter().map(ToString::to_string).collect();
        (!assumed.is_empty()).then(|| assumed.join("; "))
    });
    let features = signature.map(|own| Vec::from_iter(own.named_inputs().iter().map(describe)).join(", "));
    vec![
        ("model", text(model.map(|_| spec.name()))),
        ("version", text(model.map(Model::version))),
        ("format", text(model.map(Model::format))),
        ("inputs", counts(signature.map(|signature| signature.features()))),
        ("outputs", counts(signature.map(|signature| signature.outputs))),
        ("steps", text(model.map(|model| model.whole().to_string()))),
        ("parameters", counts(model.map(Model::parameters))),
        ("arena_bytes", counts(model.map(|model| model.cpu_needs().arena_bytes))),
        ("assumed", Arc::new(StringArray::from_iter(assumed))),
        ("features", text(features)),
        ("unshared_bytes", counts(model.map(|model| model.cpu_needs().unshared_bytes))),
    ]
}

/// As in `age f32` or `embedding f32[16]`.
fn describe(InputSpec { name, value_type, width, .. }: &InputSpec) -> String {
    let width = if *width == 1 { String::new() } else { format!("[{width}]") };
    format!("{name} {}{width}", format!("{value_type:?}").to_lowercase())
}
