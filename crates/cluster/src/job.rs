//! A query on the cluster as a stream of rows, which cancels it if it is dropped early.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::serde::protobuf::CancelJobParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion_proto::protobuf::LogicalPlanNode;
use futures::{Stream, StreamExt, TryStreamExt, stream};

/// How long a scheduler has to take a cancellation.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Job {
    query: DistributedQueryExec<LogicalPlanNode>,
    scheduler_url: String,
    schema: SchemaRef,
}

impl Job {
    /// `None` if `plan` is not a plain query, as for `EXPLAIN ANALYZE`.
    pub fn of(plan: &Arc<dyn ExecutionPlan>, scheduler_url: &str) -> Option<Self> {
        let query: &DistributedQueryExec<LogicalPlanNode> = plan.downcast_ref()?;
        Some(Self { query: query.clone(), scheduler_url: scheduler_url.to_owned(), schema: plan.schema() })
    }
}

impl PartitionStream for Job {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::iter([self.query.execute(0, context)]).try_flatten().boxed();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            Rows { rows, running: Some(self.clone()) },
        ))
    }
}

struct Rows {
    rows: stream::BoxStream<'static, Result<RecordBatch>>,
    /// Ballista gives nothing until the job has ended.
    running: Option<Job>,
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.rows.poll_next_unpin(cx));
        self.running = None;
        Poll::Ready(next)
    }
}

/// It waits, on a runtime of its own, because the process may be about to end.
impl Drop for Rows {
    fn drop(&mut self) {
        let Some((id, job)) = self.running.take().and_then(|job| Some((job.query.job_id()?, job))) else {
            return;
        };
        let request = CancelJobParams { job_id: id.to_string() };
        let cancel = async {
            SchedulerGrpcClient::connect(job.scheduler_url).await.ok()?.cancel_job(request).await.ok()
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
