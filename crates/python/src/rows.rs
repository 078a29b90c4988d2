//! A query's rows, as Python sees them.

use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchOptions, RecordBatchReader};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{collect_partitioned, execute_stream};
use datafusion::prelude::DataFrame;
use dfpredict::Activity;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::PredictError;
use crate::workers::{Show, wait, wait_showing};

/// A planned statement. It runs each time that its rows are asked for.
#[pyclass(frozen, module = "datafusion_predict._native")]
pub struct Query(pub DataFrame, pub Activity);

#[pymethods]
impl Query {
    fn column_names(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Partition by partition, so that a query that only computes columns keeps its table's order.
    fn collect(&self, py: Python, show: Show) -> PyResult<PyArrowType<Box<dyn RecordBatchReader + Send>>> {
        let frame = self.0.clone();
        wait_showing(py, &self.1, show, async move {
            let (context, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
            let (schema, batches) = (nullable(&plan.schema()), collect_partitioned(plan, context).await?);
            let batches: Vec<_> =
                batches.iter().flatten().map(|batch| with_schema(batch, &schema)).collect::<Result<_>>()?;
            Ok(PyArrowType(Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)) as _))
        })
    }

    /// Up to `count` rows, with their values as the shell prints them.
    fn first_rows(&self, py: Python, count: usize, show: Show) -> PyResult<Vec<Vec<String>>> {
        let frame = self.0.clone();
        wait_showing(py, &self.1, show, async move {
            let frame = match frame.logical_plan() {
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_) => frame,
                _ => frame.limit(0, Some(count))?,
            };
            let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
            for batch in frame.collect().await? {
                let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                for row in 0..batch.num_rows() {
                    let cells = columns.iter().map(|column| column.value(row).try_to_string());
                    rows.push(cells.collect::<Result<_, _>>()?);
                }
            }
            Ok(rows)
        })
    }

    fn stream(&self, py: Python) -> PyResult<(PyArrowType<Schema>, Batches)> {
        let frame = self.0.clone();
        wait(py, async move {
            let (context, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
            let (schema, stream) = (nullable(&plan.schema()), execute_stream(plan, context)?);
            Ok((PyArrowType(Schema::clone(&schema)), Batches { schema, stream: Mutex::new(Some(stream)) }))
        })
    }
}

/// A running query. Dropping it stops the query.
#[pyclass(frozen, module = "datafusion_predict._native")]
pub struct Batches {
    schema: SchemaRef,
    /// Absent while a batch is awaited, and after a failure.
    stream: Mutex<Option<SendableRecordBatchStream>>,
}

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let (stream, schema) = (self.stream.lock().take(), Arc::clone(&self.schema));
        let mut stream = stream
            .ok_or_else(|| PredictError::new_err("the query has stopped, or another thread is reading it"))?;
        let (batch, stream) = wait(py, async move {
            let batch = stream.try_next().await?.map(|batch| with_schema(&batch, &schema)).transpose()?;
            Ok((batch, stream))
        })?;
        *self.stream.lock() = Some(stream);
        Ok(batch.map(PyArrowType))
    }
}

/// DataFusion's batches may differ from their plan in which columns can be NULL, and pyarrow refuses that. A table's
/// metadata goes too: pandas would take it to describe the result.
fn nullable(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(
        schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)),
    )))
}

fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), batch.columns().to_vec(), &options)?)
}
