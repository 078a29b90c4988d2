//! `predict_models()`: the models in the engine's cache that this context may load.

use std::sync::Arc;

use datafusion::arrow::array::Float64Array;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;

use super::live_table::{LiveTable, counts, text};
use super::no_arguments;
use crate::Engine;

pub(super) const NAME: &str = "predict_models";

#[derive(Debug)]
pub(super) struct PredictModels(pub Engine);

impl TableFunctionImpl for PredictModels {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        no_arguments(NAME, &call)?;
        let engine = self.0.clone();
        LiveTable::provider(call.session(), move |options| {
            engine.apply(options);
            let cached = engine.cache().models();
            Ok(vec![
                ("model", text(cached.iter().map(|entry| entry.model.name()))),
                ("version", text(cached.iter().map(|entry| entry.model.version()))),
                ("bytes", counts(cached.iter().map(|entry| entry.model.bytes()))),
                ("loads", counts(cached.iter().map(|entry| entry.loads))),
                ("rows_scored", counts(cached.iter().map(|entry| entry.rows_scored))),
                (
                    "load_seconds",
                    Arc::new(Float64Array::from_iter_values(
                        cached.iter().map(|entry| entry.load_time.as_secs_f64()),
                    )),
                ),
                ("evictions", counts(cached.iter().map(|entry| entry.evictions))),
            ])
        })
    }
}
