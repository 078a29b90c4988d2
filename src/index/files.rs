//! Reads chosen columns and rows of chosen files, by variations of a table's own scan.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions::core::file_row_index;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::execute_stream;

use crate::parquet::VectorSource;
use crate::plans::{ExprRef, Plan, columns_of};

/// A scan of Parquet files, without the files.
#[derive(Clone, Debug)]
pub(crate) struct Files(FileScanConfig);

impl Files {
    /// The scan that `plan` is, and its files.
    pub fn of(plan: &Plan) -> Option<(Self, Vec<PartitionedFile>)> {
        let (config, _) =
            plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
        let mut config = config.clone();
        let files =
            std::mem::take(&mut config.file_groups).into_iter().flat_map(FileGroup::into_inner).collect();
        (config.output_ordering, config.output_partitioning) = (Vec::new(), None);
        Some((Self(config), files))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        self.0.projected_schema()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.0.file_source.downcast_ref().is_some_and(crate::parquet::is_encrypted)
    }

    /// Whether its columns depend on nothing but the files and their names and types.
    pub(super) fn is_plain(&self) -> bool {
        self.0.expr_adapter_factory.is_none()
    }

    /// The same scan, which gives only these of its columns.
    pub(super) fn of_columns(&self, columns: &[usize]) -> Result<Self> {
        let all = columns_of(&*self.schema()?);
        self.giving(columns.iter().map(|&column| all[column].clone()).collect())
    }

    /// The same scan, which gives these expressions of its columns.
    pub(super) fn giving(&self, exprs: Vec<ProjectionExpr>) -> Result<Self> {
        Self::from_source(self.0.try_swapping_with_projection(&ProjectionExprs::new(exprs))?)
    }

    /// The same scan, with a last column for [`row_numbers`].
    pub(super) fn numbered(&self) -> Result<Self> {
        let schema = self.schema()?;
        let number = ScalarFunctionExpr::try_new(file_row_index(), Vec::new(), &schema, Arc::default())?;
        self.giving(
            [columns_of(&schema), vec![ProjectionExpr::new(Arc::new(number), "__index_row")]].concat(),
        )
    }

    /// The same scan, which may skip rows that do not meet `condition`.
    pub(super) fn pruned_by(&self, condition: &ExprRef, context: &TaskContext) -> Result<Self> {
        let pushed =
            self.0.try_pushdown_filters(vec![Arc::clone(condition)], context.session_config().options())?;
        pushed.updated_node.map_or_else(|| Ok(self.clone()), |source| Self::from_source(Some(source)))
    }

    pub(super) fn in_batches_of(mut self, rows: usize) -> Self {
        self.0.batch_size = Some(rows);
        self
    }

    fn from_source(source: Option<Arc<dyn DataSource>>) -> Result<Self> {
        let config = source.as_ref().and_then(|source| source.downcast_ref::<FileScanConfig>());
        Ok(Self(
            config.ok_or_else(|| internal_datafusion_err!("a Parquet scan refused a projection"))?.clone(),
        ))
    }

    /// A plan that reads `files` on up to this many `threads`. With one, the rows come in order.
    pub(super) fn plan(
        &self,
        files: Vec<PartitionedFile>,
        threads: usize,
        context: &TaskContext,
    ) -> Result<Plan> {
        let mut config = self.0.clone();
        config.file_groups = vec![FileGroup::new(files)];
        let least_bytes = context.session_config().options().optimizer.repartition_file_min_size;
        if let Some(split) = config.repartitioned(threads, least_bytes, None)? {
            config = Self::from_source(Some(split))?.0;
        }
        let parquet = config.file_source.downcast_ref();
        if let Some(source) = parquet.map(|own| VectorSource::replacing(&config, own)).transpose()?.flatten()
        {
            config.file_source = Arc::new(source);
        }
        Ok(DataSourceExec::from_data_source(config))
    }

    pub(super) fn read(
        &self,
        file: PartitionedFile,
        threads: usize,
        context: &Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        execute_stream(self.plan(vec![file], threads, context)?, Arc::clone(context))
    }
}

/// The file, with only the rows whose bits are set.
pub(super) fn with_rows(file: &PartitionedFile, rows: &BooleanBuffer) -> PartitionedFile {
    let selection =
        RowSelection::from_consecutive_ranges(rows.set_slices().map(|(start, end)| start..end), rows.len());
    file.clone().with_extension(ParquetRowSelection::new(selection))
}

/// Each row's number in its file, in a batch of a [numbered](Files::numbered) scan.
pub(super) fn row_numbers(batch: &RecordBatch) -> &[i64] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values()
}
