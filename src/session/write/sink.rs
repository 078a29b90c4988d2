//! Runs one of DataFusion's file writers against a stage, and then publishes or discards what it wrote.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::StreamExt;
use tokio::sync::oneshot;

use super::disk::DiskStage;
use super::folder::{check_fit, replaced_files};
use super::staging::{Staging, StagingArea, describe};
use super::uploads::UploadStage;
use super::{Target, Writes};

#[derive(Debug)]
pub(super) struct StagedSink {
    /// As DataFusion planned it. Only its sink is used.
    pub stock: DataSinkExec,
    pub target: Target,
    pub writes: Writes,
}

#[async_trait]
impl DataSink for StagedSink {
    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.stock.sink().schema()
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let (target, environment) = (&self.target, context.runtime_env());
        let store = environment.object_store(&target.url)?;
        // Before any work is done. Which partitions will be written is known only afterwards.
        replaced_files(target, &[], &store).await.map_err(|error| self.explain(error))?;
        let unsettled = self.writes.begin().await;
        let stage: Arc<dyn StagingArea> = match target.url.scheme() {
            "file" => Arc::new(DiskStage::new(target).map_err(|error| self.explain(error.into()))?),
            _ => Arc::new(UploadStage::new(Arc::clone(&store))),
        };
        let staging = Staging {
            stage: Arc::clone(&stage),
            failure: Arc::default(),
            extension: target.missing_extension(),
        };
        let staged_context = with_store(context, staging.clone());

        // The writers would learn of a failure only when their buffers are full.
        let (schema, failure) = (rows.schema(), Arc::clone(&staging.failure));
        let partition_columns = target.partition_columns.clone();
        let rows = rows.map(move |batch| match failure.get() {
            Some(cause) => exec_err!("{cause}"),
            None => without_null_keys(batch?, &partition_columns),
        });
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema, rows));

        // A task of its own publishes or discards, so that dropping the statement interrupts neither.
        let (publish, decision) = oneshot::channel();
        let settled = tokio::spawn(async move {
            let outcome = match decision.await {
                Ok(replaced) => stage.publish(replaced).await,
                Err(_) => Ok(()),
            };
            stage.discard().await;
            drop(unsettled);
            outcome
        });
        let written = async {
            let count = self.stock.sink().write_all(rows, &staged_context).await?;
            let paths = staging.stage.paths();
            staging.stage.lock().await.map_err(|error| self.explain(error.into()))?;
            let replaced = replaced_files(target, &paths, &store).await?;
            check_fit(target, &paths, &replaced, &store).await?;
            let _ = publish.send(replaced);
            Ok((count, paths))
        };
        let (written, published): (Result<_>, _) = (written.await, settled.await);
        if let Some(cause) = staging.failure.get() {
            return Err(self.cannot_write(cause));
        }
        let (count, paths) = written?;
        published
            .map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
            .map_err(|error| self.explain(error.into()))?;
        forget_footers(&environment, &paths);
        Ok(count)
    }
}

impl StagedSink {
    fn explain(&self, error: DataFusionError) -> DataFusionError {
        match error {
            DataFusionError::ObjectStore(cause) => self.cannot_write(&describe(&cause)),
            other => other,
        }
    }

    fn cannot_write(&self, cause: &str) -> DataFusionError {
        exec_datafusion_err!("cannot write {}: {cause}", self.target.name)
    }
}

/// DataFusion would put a row whose partition column is NULL into the partition of 0, or of the empty string.
fn without_null_keys(batch: RecordBatch, partition_columns: &[String]) -> Result<RecordBatch> {
    let has_null =
        |name: &&String| batch.column_by_name(name).is_some_and(|keys| keys.logical_null_count() > 0);
    match partition_columns.iter().find(has_null) {
        Some(name) => {
            exec_err!(
                "the partition column {name} has a NULL; give those rows a value with coalesce({name}, ...)"
            )
        }
        None => Ok(batch),
    }
}

/// `context`, with `staging` in the place of every store.
fn with_store(context: &TaskContext, staging: Staging) -> Arc<TaskContext> {
    let environment =
        RuntimeEnv { object_store_registry: Arc::new(staging), ..RuntimeEnv::clone(&context.runtime_env()) };
    let staged = TaskContext::default().with_session_config(context.session_config().clone());
    Arc::new(staged.with_runtime(Arc::new(environment)))
}

/// The caches know a file by its size and time, and an object store gives times in whole seconds.
fn forget_footers(environment: &RuntimeEnv, paths: &[object_store::path::Path]) {
    let footers = environment.cache_manager.get_file_metadata_cache();
    paths.iter().for_each(|path| drop(footers.remove(path)));
    environment.cache_manager.get_file_statistic_cache().inspect(|statistics| statistics.clear());
}

impl DisplayAs for StagedSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.sink().fmt_as(format, f)
    }
}
