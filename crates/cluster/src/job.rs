//! A plan on the cluster as a stream of rows, which cancels the job if it is dropped early.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobMetricsParams, GetJobStatusParams, KeyValuePair,
    OperatorMetricsSet, PartitionLocation, execute_query_result,
};
use ballista_core::version::insert_version_header;
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};

use crate::network::{MESSAGE_BYTES, SchedulerClient};
use crate::session::from_ballista;
use crate::{Address, Secret, failure};

/// How long a scheduler has to take a cancellation.
const PATIENCE: Duration = Duration::from_secs(1);
/// Between two questions about a job's progress.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub scheduler: Address,
    pub secret: Secret,
}

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub cluster: Cluster,
    /// An encoded physical plan.
    pub plan: Vec<u8>,
    pub settings: Vec<KeyValuePair>,
    /// Whether to give the metrics of the plan's stages, as `EXPLAIN ANALYZE` does, and not its rows.
    pub gives_metrics: bool,
    pub schema: SchemaRef,
}

impl PartitionStream for Job {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::once(self.clone().run(context.session_id())).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}

impl Job {
    async fn run(self, session_id: String) -> Result<stream::BoxStream<'static, Result<RecordBatch>>> {
        let Self { cluster, plan, settings, gives_metrics, schema } = self;
        let mut scheduler = cluster.scheduler.reach(&cluster.secret).await?;
        let query = Some(Query::PhysicalPlan(plan));
        let mut request =
            tonic::Request::new(ExecuteQueryParams { query, settings, session_id, ..Default::default() });
        insert_version_header(request.metadata_mut());
        let job_id = match scheduler.execute_query(request).await.map_err(lost)?.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => accepted.job_id,
            refusal => return exec_err!("the scheduler refused the plan: {refusal:?}"),
        };
        let mut running = CancelOnDrop(Some((cluster.clone(), job_id.clone())));
        let outcome = wait(&mut scheduler, &job_id).await;
        running.0 = None;
        let results = outcome?;
        if gives_metrics {
            return Ok(stream::iter([metrics(&mut scheduler, job_id, schema).await]).boxed());
        }
        Ok(stream::iter(results)
            .then(move |result| fetch(result, cluster.secret.clone()))
            .try_flatten()
            .boxed())
    }
}

/// Where the job's results are, once it has ended.
async fn wait(scheduler: &mut SchedulerClient, job_id: &str) -> Result<Vec<PartitionLocation>> {
    loop {
        let answer =
            scheduler.get_job_status(GetJobStatusParams { job_id: job_id.to_owned() }).await.map_err(lost)?;
        match answer.into_inner().status.and_then(|job| job.status) {
            Some(Status::Successful(job)) => return Ok(job.partition_location),
            Some(Status::Failed(job)) => return Err(failure::from_report(job_id, &job.error)),
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
}

async fn fetch(result: PartitionLocation, secret: Secret) -> Result<SendableRecordBatchStream> {
    let layout = result.layout();
    let (Some(executor), Some(partition)) = (result.executor_meta, result.partition_id) else {
        return exec_err!("the scheduler did not say where a result is");
    };
    let secured = Some(Arc::new(BallistaConfigGrpcEndpoint::new(secret.for_ballista())));
    let (host, port, (retries, pause_ms)) = (&executor.host, executor.port as u16, (3, 1000));
    let client =
        BallistaClient::try_new(host, port, MESSAGE_BYTES, false, secured, retries, pause_ms, 0, 0).await;
    from_ballista(
        from_ballista(client)?
            .fetch_partition(&executor.id, &partition.into(), result.file_id, layout, true)
            .await,
    )
}

async fn metrics(scheduler: &mut SchedulerClient, job_id: String, schema: SchemaRef) -> Result<RecordBatch> {
    let mut lines = Vec::new();
    for stage in
        scheduler.get_job_metrics(GetJobMetricsParams { job_id }).await.map_err(lost)?.into_inner().stages
    {
        lines.push(format!("Stage {}, {} partitions", stage.stage_id, stage.partitions));
        for operator in stage.operators {
            let metrics: MetricsSet =
                from_ballista(OperatorMetricsSet { metrics: operator.metrics }.try_into())?;
            let metrics = metrics.aggregate_by_name().sorted_for_display().timestamps_removed();
            let indent = "  ".repeat(operator.depth as usize + 1);
            lines.push(format!("{indent}{}, metrics=[{metrics}]", operator.operator_desc));
        }
    }
    let columns = ["Plan with Metrics".to_owned(), lines.join("\n")]
        .map(|text| Arc::new(StringArray::from(vec![text])) as _);
    Ok(RecordBatch::try_new(schema, columns.into())?)
}

fn lost(status: tonic::Status) -> DataFusionError {
    exec_datafusion_err!("the scheduler did not answer: {}", status.message())
}

struct CancelOnDrop(Option<(Cluster, String)>);

/// It waits, on a runtime of its own, because the process may be about to end.
impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some((cluster, id)) = self.0.take() else { return };
        let request = CancelJobParams { job_id: id.clone() };
        let cancel = async move {
            cluster.scheduler.reach(&cluster.secret).await.ok()?.cancel_job(request).await.ok()
        };
        let thread = std::thread::Builder::new().spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            runtime.block_on(async { tokio::time::timeout(PATIENCE, cancel).await.ok()? })
        });
        if thread.ok().and_then(|thread| thread.join().ok()?).is_none() {
            log::warn!("job {id} could not be cancelled, and may still be running on the cluster");
        }
    }
}
