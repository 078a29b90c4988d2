//! A table whose rows are made each time a query scans it, so that a view over it does not go stale.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;

use crate::PredictOptions;
use crate::error::InFunction;
use crate::forward::forward_scan;
use crate::threads::off_thread;

pub(super) type Columns = Vec<(&'static str, ArrayRef)>;
type Rows = dyn Fn(&PredictOptions) -> Result<Columns> + Send + Sync;

pub(super) struct LiveTable {
    schema: SchemaRef,
    columns: Arc<Rows>,
}

impl LiveTable {
    /// Calls `columns` once now, for the schema and for any error.
    pub fn provider(
        session: &dyn Session,
        columns: impl Fn(&PredictOptions) -> Result<Columns> + Send + Sync + 'static,
    ) -> Result<Arc<dyn TableProvider>> {
        Self::like(columns(&PredictOptions::of(session.config_options()))?, columns)
    }

    /// Takes the schema from `example`.
    pub fn like(
        example: Columns,
        columns: impl Fn(&PredictOptions) -> Result<Columns> + Send + Sync + 'static,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Self { schema: batch(example)?.schema(), columns: Arc::new(columns) }))
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (columns, options) = (Arc::clone(&self.columns), PredictOptions::of(session.config_options()));
        let columns = off_thread(move || Ok(columns(&options))).await.in_function("a table function")??;
        let partitions = [vec![batch(columns)?]];
        Ok(MemorySourceConfig::try_new_exec(&partitions, self.schema(), projection.cloned())?)
    }
}

pub(crate) fn batch(columns: Columns) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}

impl TableProvider for LiveTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    forward_scan!(LiveTable::plan_scan);
}

impl fmt::Debug for LiveTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveTable").field("schema", &self.schema).finish_non_exhaustive()
    }
}

pub(crate) fn text(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Signed, so that SQL arithmetic on them needs no casts.
pub(crate) fn counts(values: impl IntoIterator<Item = impl TryInto<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(
        values.into_iter().map(|value| value.try_into().unwrap_or(i64::MAX)),
    ))
}
