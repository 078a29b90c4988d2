//! The engine, as Python sees it.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion_ffi::udaf::FFI_AggregateUDF;
use datafusion_ffi::udf::FFI_ScalarUDF;
use datafusion_ffi::udtf::FFI_TableFunction;
use datafusion_predict::{EngineBuilder, Stores};
use dfpredict::Activity;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::guest::Guest;
use crate::plain::Plain;
use crate::workers::{runtime, wait};
use crate::{raise, tables, warnings};

/// A column that `predict_table` or `explain_table` adds: its name, its function, and the columns that it reads.
type TableCall = (String, String, Vec<String>);
type Capsules<'py> = PyResult<Vec<(String, Bound<'py, PyCapsule>)>>;

#[pyclass(frozen, module = "datafusion_predict._native")]
pub struct Engine(pub Arc<Guest>, pub Activity);

#[pymethods]
impl Engine {
    #[new]
    fn new(
        confine_to: Option<Vec<String>>,
        stores: bool,
        instance_credentials: bool,
        profile: Option<PathBuf>,
    ) -> PyResult<Self> {
        warnings::collect();
        let mut builder =
            profile.into_iter().fold(datafusion_predict::Engine::builder(), EngineBuilder::profile_path);
        builder = confine_to.into_iter().fold(builder, EngineBuilder::confine_to);
        if stores {
            builder = builder.stores(Stores::from_env().with_instance_credentials(instance_credentials));
        }
        let activity = Activity::default();
        let watcher = activity.clone();
        let engine = builder.on_download(move |download| watcher.downloading(download)).build();
        Ok(Self(Arc::new(engine.and_then(Guest::new).map_err(raise)?), activity))
    }

    fn scalar_functions<'py>(&self, py: Python<'py>) -> Capsules<'py> {
        let export = |function: Arc<_>| {
            let function = FFI_ScalarUDF::from(function);
            Ok((
                function.name.to_string(),
                PyCapsule::new_with_value(py, function, c"datafusion_scalar_udf")?,
            ))
        };
        Plain::all(&self.0).map(export).collect()
    }

    fn aggregate_functions<'py>(&self, py: Python<'py>) -> Capsules<'py> {
        let export = |function: Arc<_>| {
            let function = FFI_AggregateUDF::from(function);
            Ok((
                function.name.to_string(),
                PyCapsule::new_with_value(py, function, c"datafusion_aggregate_udf")?,
            ))
        };
        self.0.engine.aggregate_functions().into_iter().map(export).collect()
    }

    fn table_functions<'py>(&self, py: Python<'py>) -> Capsules<'py> {
        let export = |name| {
            let function = Arc::new(tables::Function { guest: Arc::clone(&self.0), name });
            let function = FFI_TableFunction::new(
                function,
                Some(runtime().map_err(raise)?),
                self.0.task_contexts(),
                None,
            );
            Ok((name.to_owned(), PyCapsule::new_with_value(py, function, c"datafusion_table_function")?))
        };
        tables::NAMES.into_iter().map(export).collect()
    }

    fn set(&self, key: &str, value: &str) -> PyResult<()> {
        self.0.session.state_ref().write().config_mut().options_mut().set(key, value).map_err(raise)
    }

    fn settings(&self) -> Vec<(String, String)> {
        let entries = self.0.session.copied_config().options().entries().into_iter();
        entries
            .filter(|entry| entry.key.starts_with("predict."))
            .filter_map(|e| Some((e.key, e.value?)))
            .collect()
    }

    fn preload(&self, py: Python, model: String) -> PyResult<String> {
        let engine = self.0.engine.clone();
        wait(py, async move { engine.preload_async(&model).await })
    }

    fn register_model(&self, py: Python, name: &str, content: &[u8]) -> PyResult<()> {
        py.detach(|| self.0.engine.register_model(name, content)).map_err(raise)
    }

    fn unregister_model(&self, name: &str) -> PyResult<bool> {
        self.0.engine.unregister_model(name).map_err(raise)
    }

    fn unload(&self, py: Python, model: &str) -> PyResult<bool> {
        py.detach(|| self.0.engine.unload(model)).map_err(raise)
    }

    fn release_device_memory(&self, py: Python) {
        py.detach(|| self.0.engine.release_device_memory());
    }

    fn calibrate(&self, py: Python) -> PyResult<String> {
        let report = py.detach(|| self.0.engine.calibrate());
        warnings::give(py).and(report.map_err(raise))
    }

    fn table_calls(
        &self,
        py: Python,
        function: String,
        model: String,
        columns: Vec<String>,
        prefix: String,
    ) -> PyResult<Vec<TableCall>> {
        let guest = Arc::clone(&self.0);
        wait(py, async move { table_calls(&guest, &function, &model, &columns, &prefix).await })
    }
}

/// Reads them from what the SQL function makes of a table with these columns, so that the two cannot differ.
async fn table_calls(
    guest: &Guest,
    function: &str,
    model: &str,
    columns: &[String],
    prefix: &str,
) -> Result<Vec<TableCall>> {
    // For a version that is not fixed yet, it would pass every column.
    let model = guest.pinned(model).unwrap_or_else(|_| model.to_owned());
    let columns: Vec<String> =
        columns.iter().map(|name| format!("NULL AS \"{}\"", name.replace('"', "\"\""))).collect();
    let sql = format!(
        "SELECT * FROM {function}('{}', (SELECT {}), '{}')",
        model.replace('\'', "''"),
        columns.join(", "),
        prefix.replace('\'', "''")
    );
    let mut calls = Vec::new();
    guest.session.state().create_logical_plan(&sql).await?.apply(|node| {
        for expr in node.expressions() {
            if let Expr::Alias(alias) = &expr
                && let Expr::ScalarFunction(call) = &*alias.expr
            {
                let mut read: Vec<String> =
                    expr.column_refs().iter().map(|column| column.name.clone()).collect();
                read.sort_unstable();
                calls.push((alias.name.clone(), call.name().to_owned(), read));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(calls)
}
