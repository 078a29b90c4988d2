//! A file source that stands in for a finished Parquet source, and differs only in how it reads vectors.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use object_store::ObjectStore;

use super::opener::Opener;
use super::split::Split;
use crate::plans::ExprRef;

/// It takes no more filters, projections or orderings, so it belongs after the rules that push those down.
#[derive(Clone)]
pub(crate) struct VectorSource {
    pub(super) stock: Arc<dyn FileSource>,
    /// `stock` without the vectors, and with the row's number. The two share their metrics.
    pub(super) rest: Arc<dyn FileSource>,
    pub(super) split: Arc<Split>,
    pub(super) metadata_size_hint: Option<usize>,
    pub(super) uses_page_index: bool,
    readers: Option<Arc<dyn ParquetFileReaderFactory>>,
}

pub(crate) fn is_encrypted(parquet: &ParquetSource) -> bool {
    let crypto = &parquet.table_parquet_options().crypto;
    crypto.file_decryption.is_some() || crypto.factory_id.is_some()
}

impl VectorSource {
    /// `None` unless the scan reads vectors from Parquet, as they are stored and unencrypted.
    pub fn replacing(config: &FileScanConfig, parquet: &ParquetSource) -> Result<Option<Self>> {
        let options = parquet.table_parquet_options();
        if is_encrypted(parquet) || config.expr_adapter_factory.is_some() {
            return Ok(None);
        }
        Ok(Split::of(parquet)?.map(|(split, rest)| Self {
            stock: Arc::clone(&config.file_source),
            rest,
            split: Arc::new(split),
            metadata_size_hint: options.global.metadata_size_hint,
            uses_page_index: options.global.enable_page_index,
            readers: parquet.parquet_file_reader_factory().cloned(),
        }))
    }
}

impl FileSource for VectorSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let default = || Arc::new(DefaultParquetFileReaderFactory::new(Arc::clone(&store))) as _;
        let readers = self.readers.clone().unwrap_or_else(default);
        let mut config = config.clone();
        config.file_groups.clear();
        let decoded = MetricBuilder::new(self.metrics()).counter("vectors_decoded", partition);
        Ok(Arc::new(Opener { source: self.clone(), store, readers, config, partition, decoded }))
    }

    fn with_batch_size(&self, rows: usize) -> Arc<dyn FileSource> {
        let (stock, rest) = (self.stock.with_batch_size(rows), self.rest.with_batch_size(rows));
        Arc::new(Self { stock, rest, ..self.clone() })
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<&str> =
            self.split.vectors.fields().iter().map(|field| field.name().as_str()).collect();
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "decode_vectors={}", names.join(", "))?,
            _ => write!(f, ", decode_vectors=[{}]", names.join(", "))?,
        }
        self.stock.fmt_extra(format, f)
    }

    fn table_schema(&self) -> &TableSchema {
        self.stock.table_schema()
    }

    fn filter(&self) -> Option<ExprRef> {
        self.stock.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.stock.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.stock.metrics()
    }

    fn file_type(&self) -> &str {
        self.stock.file_type()
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.stock.reorder_files(files)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(f)
    }
}
