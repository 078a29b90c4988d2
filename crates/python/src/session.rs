//! A session of ours, as Python sees it.

use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::ffi_stream::ArrowArrayStreamReader;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion_predict::{SessionBuilder, parse_size};
use dfpredict::Activity;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::engine::Engine;
use crate::rows::Query;
use crate::workers::{Show, wait, wait_showing};
use crate::{PredictError, raise};

#[pyclass(frozen, module = "datafusion_predict._native")]
pub struct Session(datafusion_predict::Session, Activity);

#[pymethods]
impl Session {
    #[new]
    fn new(engine: &Engine, memory_limit: Option<&str>) -> PyResult<Self> {
        let invalid =
            |text| PyValueError::new_err(format!("memory_limit must be a size such as '512M', not '{text}'"));
        let limit = memory_limit.map(|text| parse_size(text).ok_or_else(|| invalid(text))).transpose()?;
        let builder =
            limit.into_iter().fold(datafusion_predict::Session::builder(), SessionBuilder::memory_limit);
        let session = builder.build(&engine.0.engine).map_err(raise)?;
        engine.1.watch(&session);
        Ok(Self(session, engine.1.clone()))
    }

    /// `parameters` has one row, with a column for each name.
    fn sql(
        &self,
        py: Python,
        sql: String,
        parameters: Option<PyArrowType<RecordBatch>>,
        show: Show,
    ) -> PyResult<Query> {
        let (session, activity) = (self.0.clone(), self.1.clone());
        let run = async move {
            let mut values = Vec::new();
            if let Some(PyArrowType(row)) = parameters {
                for (field, column) in row.schema_ref().fields().iter().zip(row.columns()) {
                    values.push((field.name().clone(), ScalarValue::try_from_array(column, 0)?));
                }
            }
            Ok(Query(session.sql_with(&sql, values).await?, activity))
        };
        wait_showing(py, &self.1, show, run).inspect_err(|error| settle(py, error, &self.0))
    }

    /// Replaces any table of that name. The batches are not copied.
    fn register(&self, py: Python, name: &str, rows: PyArrowType<ArrowArrayStreamReader>) -> PyResult<()> {
        let (context, PyArrowType(reader)) = (self.0.context(), rows);
        let register = || {
            let (schema, config) = (reader.schema(), context.copied_config());
            let batches: Vec<RecordBatch> = reader.collect::<Result<_, _>>()?;
            let table =
                MemTable::try_new(schema, shares(&batches, config.target_partitions(), config.batch_size()))?;
            let name = self.table_name(name);
            context.deregister_table(name.clone())?;
            context.register_table(name, Arc::new(table)).map(drop)
        };
        py.detach(register).map_err(raise)
    }

    fn unregister(&self, py: Python, name: &str) -> PyResult<bool> {
        py.detach(|| self.0.context().deregister_table(self.table_name(name)).map(|old| old.is_some()))
            .map_err(raise)
    }
}

impl Session {
    /// As SQL reads the name.
    fn table_name(&self, name: &str) -> TableReference {
        let normalizes =
            self.0.context().state_ref().read().config_options().sql_parser.enable_ident_normalization;
        TableReference::parse_str_normalized(name, !normalizes)
    }
}

/// Waits until a write that was interrupted has been cleaned up, since the interpreter may be about to exit.
fn settle(py: Python, error: &PyErr, session: &datafusion_predict::Session) {
    if error.is_instance_of::<PredictError>(py) {
        return;
    }
    let session = session.clone();
    let _ = wait(py, async move {
        session.finish_writes().await;
        Ok(())
    });
}

/// The rows in order, in up to `partitions` equal shares of at least a batch each.
fn shares(batches: &[RecordBatch], partitions: usize, batch_size: usize) -> Vec<Vec<RecordBatch>> {
    let share_rows =
        batches.iter().map(RecordBatch::num_rows).sum::<usize>().div_ceil(partitions).max(batch_size);
    let (mut shares, mut share, mut room) = (Vec::new(), Vec::new(), share_rows);
    for batch in batches {
        let mut start = 0;
        while start < batch.num_rows() {
            if room == 0 {
                shares.push(std::mem::take(&mut share));
                room = share_rows;
            }
            let rows = room.min(batch_size).min(batch.num_rows() - start);
            share.push(batch.slice(start, rows));
            (start, room) = (start + rows, room - rows);
        }
    }
    shares.push(share);
    shares
}
