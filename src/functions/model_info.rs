//! `model_info(model)`: one row that says how a model file was understood.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion_predict_runtime::InputSpec;

use super::live_table::{LiveTable, counts, text};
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
        let spec = model_argument(argument.as_literal()).planning(NAME)?;
        let engine = self.0.clone();
        LiveTable::provider(call.session(), move |options| {
            engine.apply(options);
            let model = engine.cache().current(&spec).planning(NAME)?;
            let signature = model.signature();
            let assumed: Vec<String> = signature.assumptions.iter().map(ToString::to_string).collect();
            let assumed = (!assumed.is_empty()).then(|| assumed.join("; "));
            let features: Vec<String> = signature.named_inputs().iter().map(describe).collect();
            Ok(vec![
                ("model", text([spec.name()])),
                ("version", text([model.version()])),
                ("format", text([model.format()])),
                ("inputs", counts([signature.features()])),
                ("outputs", counts([signature.outputs])),
                ("steps", text([model.whole().to_string()])),
                ("parameters", counts([model.parameters()])),
                ("arena_bytes", counts([model.arena_bytes()])),
                ("assumed", Arc::new(StringArray::from(vec![assumed]))),
                ("features", text([features.join(", ")])),
            ])
        })
    }
}

/// As in `age f32` or `embedding f32[16]`.
fn describe(InputSpec { name, value_type, width, .. }: &InputSpec) -> String {
    let width = if *width == 1 { String::new() } else { format!("[{width}]") };
    format!("{name} {}{width}", format!("{value_type:?}").to_lowercase())
}
