//! The scan of CSV files.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, apply_expression_roots};
use futures::{StreamExt, stream};
use object_store::ObjectStore;

use super::columns::Column;
use super::options::{Options, how_to_set};
use super::records::Records;
use crate::plans::ExprRef;

#[derive(Clone)]
pub(crate) struct Source {
    pub options: Arc<Options>,
    schema: TableSchema,
    projection: SplitProjection,
    batch_rows: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl Source {
    pub fn new(schema: TableSchema, options: Arc<Options>) -> Self {
        let projection = SplitProjection::unprojected(&schema);
        Self { options, schema, projection, batch_rows: 8192, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let opener = Arc::new(Opener { source: Arc::new(self.clone()), store });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_rows: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_rows, ..self.clone() })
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
        "csv"
    }

    /// A later part of a file must be able to start at any line.
    fn supports_repartitioning(&self) -> bool {
        self.options.stock.newlines_in_values != Some(true) && self.options.skip_rows == 0
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => write!(f, ", has_header={}", self.options.has_header()),
        }
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), f)
    }
}

struct Opener {
    source: Arc<Source>,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (source, store) = (Arc::clone(&self.source), Arc::clone(&self.store));
        let schema = Arc::new(source.schema.file_schema().project(&source.projection.file_indices)?);
        Ok(Box::pin(async move {
            let mut records =
                Records::open(&store, &file.object_meta, file.range.as_ref(), &source.options).await?;
            if records.is_at_start && source.options.has_header() {
                let is_cut = file.range.is_some_and(|range| (range.end as u64) < file.object_meta.size);
                if records.advance(0).await? {
                    records.check_width(source.schema.file_schema().fields().len())?;
                } else if is_cut {
                    // Whoever reads the next part of the file would take the header for a row.
                    let option = how_to_set("skip_rows N");
                    return Err(records
                        .error(format_args!("give the number of lines above the header with {option}")));
                }
            }
            let columns = schema.fields().iter().map(Column::new).collect();
            Ok(stream::try_unfold(Batches { source, records, schema, columns }, Batches::next).boxed())
        }))
    }
}

struct Batches {
    source: Arc<Source>,
    records: Records,
    schema: SchemaRef,
    columns: Vec<Column>,
}

impl Batches {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Source { options, schema, projection, batch_rows, .. } = &*self.source;
        let (width, mut rows) = (schema.file_schema().fields().len(), 0);
        while rows < *batch_rows && self.records.advance(width).await? {
            self.records.check_width(width)?;
            for (column, &index) in self.columns.iter_mut().zip(&projection.file_indices) {
                column.push(self.records.field(index), options);
            }
            rows += 1;
        }
        if rows == 0 {
            return Ok(None);
        }
        let columns =
            self.columns.iter_mut().map(|column| column.finish(&self.records)).collect::<Result<_>>()?;
        let count = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some((RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &count)?, self)))
    }
}
