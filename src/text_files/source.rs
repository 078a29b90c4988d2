//! The scan of text files. Each file is one row, whose path is a partition column.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};

use super::NAME;
use crate::plans::ExprRef;

/// The size of the largest file that is read.
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub(crate) struct Source {
    schema: TableSchema,
    projection: SplitProjection,
    metrics: ExecutionPlanMetricsSet,
}

impl Source {
    pub fn new(schema: TableSchema) -> Self {
        Self {
            projection: SplitProjection::unprojected(&schema),
            schema,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let schema = Arc::new(self.schema.file_schema().project(&self.projection.file_indices)?);
        ProjectionOpener::try_new(
            self.projection.clone(),
            Arc::new(Opener { schema, store }),
            self.schema.file_schema(),
        )
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(projection)?;
        let projection = SplitProjection::new(self.schema.file_schema(), &merged);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "text"
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), f)
    }
}

struct Opener {
    /// It has the content, or no column if the query does not read that.
    schema: SchemaRef,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (schema, store) = (Arc::clone(&self.schema), Arc::clone(&self.store));
        Ok(Box::pin(async move {
            let columns =
                if schema.fields().is_empty() { Vec::new() } else { vec![content(&*store, &file).await?] };
            let row = RecordBatch::try_new_with_options(
                schema,
                columns,
                &RecordBatchOptions::new().with_row_count(Some(1)),
            )?;
            Ok(stream::iter([Ok(row)]).boxed())
        }))
    }
}

async fn content(store: &dyn ObjectStore, file: &PartitionedFile) -> Result<ArrayRef> {
    let path = file.partition_values.first().map(ToString::to_string).unwrap_or_default();
    let object = store
        .get(&file.object_meta.location)
        .await
        .map_err(|cause| DataFusionError::from(cause).context(format!("{NAME}: {path}")))?;
    if object.meta.size > MAX_FILE_BYTES {
        return exec_err!("{NAME}: {path} has {} bytes; the limit is {MAX_FILE_BYTES}", object.meta.size);
    }
    let bytes = object.bytes().await?;
    // UTF-16 can pass for UTF-8 that is full of zeros.
    let fault = match str::from_utf8(&bytes).map(|text| (text, text.find('\0'))) {
        Ok((text, None)) => {
            return Ok(Arc::new(StringArray::from(vec![text.strip_prefix('\u{feff}').unwrap_or(text)])));
        }
        Ok((_, Some(zero))) => zero,
        Err(cause) => cause.valid_up_to(),
    };
    exec_err!(
        "{NAME}: {path} is not UTF-8 text, at byte {fault}; save it as UTF-8, or leave it out with a pattern \
         such as '**/*.md' or a condition on path"
    )
}
