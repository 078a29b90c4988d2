//! Opens each file of a scan: with its vectors read here if its footer allows that, and else the stock way.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileSource, FileStream, FileStreamBuilder,
    ParquetFileReaderFactory,
};
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;
use tokio::sync::Mutex;

use super::column::ColumnReader;
use super::layout::{find_leaves, has_page_index};
use super::source::VectorSource;
use super::split::Split;

#[derive(Clone)]
pub(super) struct Opener {
    pub source: VectorSource,
    pub store: Arc<dyn ObjectStore>,
    pub readers: Arc<dyn ParquetFileReaderFactory>,
    /// The scan, without its files.
    pub config: FileScanConfig,
    pub partition: usize,
    pub decoded: Count,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        Ok(Box::pin(async move {
            let Some(columns) = opener.column_readers(&file).await? else {
                return Ok(opener.scan(&opener.source.stock, file)?.boxed());
            };
            let path = file.object_meta.location.clone();
            let rest = opener.scan(&opener.source.rest, file)?;
            let joined = Joined { rest, columns, split: opener.source.split, decoded: opener.decoded, path };
            Ok(stream::try_unfold(joined, Joined::next).boxed())
        }))
    }
}

impl Opener {
    /// `None` if the file is left to the stock reader.
    async fn column_readers(&self, file: &PartitionedFile) -> Result<Option<Vec<ColumnReader>>> {
        if file.arrow_schema.is_some() || self.is_pruned(file) {
            return Ok(None);
        }
        let (stock, hint) = (&self.source.stock, file.metadata_size_hint.or(self.source.metadata_size_hint));
        let reader = || self.readers.create_reader(self.partition, file.clone(), hint, stock.metrics());
        let with_index = |policy| ArrowReaderOptions::new().with_page_index_policy(policy);
        let mut first = reader()?;
        // The stock reader may have the key to the footer, and else reports the failure in its own words.
        let Ok(mut metadata) = first.get_metadata(Some(&with_index(PageIndexPolicy::Skip))).await else {
            return Ok(None);
        };
        let Some(leaves) = find_leaves(&metadata, &self.source.split) else {
            return Ok(None);
        };
        // The page index is of use only where rows are skipped.
        let may_skip = stock.filter().is_some() && self.source.uses_page_index;
        if may_skip && has_page_index(&metadata, file.object_meta.size) {
            metadata =
                first.get_metadata(Some(&with_index(PageIndexPolicy::Optional))).await.unwrap_or(metadata);
        }
        // A column keeps a request in flight, so they cannot share a reader.
        let mut first = Some(first);
        let columns = leaves.into_iter().map(|leaf| {
            let reader = Arc::new(Mutex::new(first.take().map_or_else(reader, Ok)?));
            Ok(ColumnReader::new(reader, file.object_meta.size, Arc::clone(&metadata), leaf)?)
        });
        columns.collect::<Result<_>>().map(Some)
    }

    /// Whether the stock reader will drop the file without reading its footer.
    fn is_pruned(&self, file: &PartitionedFile) -> bool {
        let schema = self.source.table_schema().file_schema();
        let pruner =
            self.source.filter().and_then(|filter| FilePruner::try_new(filter, schema, file, Count::new()));
        pruner.is_some_and(|mut pruner| pruner.should_prune().unwrap_or(false))
    }

    /// What `source` reads from one file.
    fn scan(&self, source: &Arc<dyn FileSource>, file: PartitionedFile) -> Result<FileStream> {
        let mut config = self.config.clone();
        (config.file_source, config.file_groups) = (Arc::clone(source), vec![FileGroup::new(vec![file])]);
        FileStreamBuilder::new(&config)
            .with_partition(0)
            .with_morselizer(source.create_morselizer(Arc::clone(&self.store), &config, self.partition)?)
            // The stream around this one counts the files and the time.
            .with_metrics(&ExecutionPlanMetricsSet::new())
            .build()
    }
}

/// The stock reader's batches from one file, with the vectors added.
struct Joined {
    rest: FileStream,
    columns: Vec<ColumnReader>,
    split: Arc<Split>,
    decoded: Count,
    path: Path,
}

impl Joined {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Some(rest) = self.rest.try_next().await? else {
            return Ok(None);
        };
        let (rows, mut vectors) = (Split::row_numbers(&rest)?, Vec::new());
        for (index, column) in self.columns.iter_mut().enumerate() {
            let read = column.read(rows).await.map_err(DataFusionError::from);
            let name = self.split.vectors.field(index).name();
            vectors.push(read.map_err(|error| error.context(format!("reading {name} from {}", self.path)))?);
            self.decoded.add(rows.len());
        }
        Ok(Some((self.split.join(&rest, vectors)?, self)))
    }
}
