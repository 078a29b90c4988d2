//! Runs one partition of a `PredictExec`.
//!
//! Partitions are often uneven: a Parquet file with one row group fills only one of them. So once other partitions
//! have ended, this one gives its batches to the threads that they have left idle, and passes the results on in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, MetricBuilder, RecordOutput};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryStreamExt};
use tokio::runtime::Handle;

use super::gather::Gather;
use super::pace::Pace;
use super::{Call, PredictExec};
use crate::boundary::Counts;
use crate::plans::batch_bytes;
use crate::threads::spawn;

/// A batch that takes less time than this is scored where it was read, because it is in that core's cache.
const WORTH_A_TASK: Duration = Duration::from_micros(100);
/// The batches in flight for each thread, so that a thread that finishes one finds the next.
const BATCHES_PER_THREAD: usize = 2;
/// Reading ahead stops when one part in this many of the memory pool is taken. Other operators may not be able to do without it.
const POOL_SHARE: usize = 4;

pub(super) struct Scoring {
    call: Arc<Call>,
    schema: SchemaRef,
    input: Gather,
    /// A batch that has been read: the rest of one whose outputs are too large to compute at once, or one for which
    /// there was no memory yet.
    unscored: Option<RecordBatch>,
    /// The results of earlier batches, in order.
    in_flight: VecDeque<BoxFuture<'static, Result<RecordBatch>>>,
    /// Reading ahead would do needless work below a `LIMIT`, and could wait for ever on an endless input.
    may_read_ahead: bool,
    has_failed: bool,
    pool: Arc<dyn MemoryPool>,
    memory: MemoryReservation,
    /// The threads of the query, which the partitions that have not ended share.
    threads: usize,
    partitions: usize,
    ended: Arc<AtomicUsize>,
    /// How long the last batch that was scored in this task took.
    batch_time: Duration,
    pace: Pace,
    counts: Counts,
    cpu_rows: Count,
    spread_batches: Count,
    baseline: BaselineMetrics,
}

impl Scoring {
    pub fn new(operator: &PredictExec, input: Gather, partition: usize, context: &TaskContext) -> Self {
        let (call, baseline) =
            (Arc::clone(operator.call()), BaselineMetrics::new(&operator.metrics, partition));
        let workers = Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        let plan: &dyn ExecutionPlan = operator;
        Self {
            schema: plan.schema(),
            input,
            unscored: None,
            in_flight: VecDeque::new(),
            may_read_ahead: call.wanted_rows == usize::MAX && !plan.boundedness().is_unbounded(),
            has_failed: false,
            pool: Arc::clone(context.memory_pool()),
            memory: MemoryConsumer::new(format!("PredictExec[{partition}]")).register(context.memory_pool()),
            threads: workers.min(context.session_config().target_partitions()),
            partitions: plan.output_partitioning().partition_count(),
            ended: Arc::clone(&operator.ended),
            batch_time: Duration::ZERO,
            pace: Pace::new(baseline.elapsed_compute()),
            counts: call.counts(&operator.metrics, partition),
            cpu_rows: MetricBuilder::new(&operator.metrics).counter("cpu_rows", partition),
            spread_batches: MetricBuilder::new(&operator.metrics).counter("spread_batches", partition),
            baseline,
            call,
        }
    }

    pub async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if let Err(error) = self.start_tasks().await {
            // The earlier batches come first, as they would from one thread.
            self.in_flight.push_back(ready(Err(error)).boxed());
            self.has_failed = true;
        }
        let batch = match self.in_flight.pop_front() {
            Some(scored) => scored.await?,
            None => match self.read().await? {
                Some(batch) => self.score(batch).await?,
                None => return Ok(None),
            },
        };
        self.cpu_rows.add(batch.num_rows());
        Ok(Some((batch.record_output(&self.baseline), self)))
    }

    /// This partition's share of the threads.
    fn own_threads(&self) -> usize {
        self.threads / self.partitions.saturating_sub(self.ended.load(Ordering::Relaxed)).max(1)
    }

    async fn read(&mut self) -> Result<Option<RecordBatch>> {
        let next = if self.unscored.is_some() { self.unscored.take() } else { self.input.try_next().await? };
        let Some(batch) = next else { return Ok(None) };
        let rows = self.call.most_rows();
        if batch.num_rows() <= rows {
            return Ok(Some(batch));
        }
        self.unscored = Some(batch.slice(rows, batch.num_rows() - rows));
        Ok(Some(batch.slice(0, rows)))
    }

    /// Reads ahead and scores each batch in a task of its own, for as long as there are idle threads and memory.
    async fn start_tasks(&mut self) -> Result<()> {
        let (threads, is_worthwhile) = (self.own_threads(), self.batch_time >= WORTH_A_TASK);
        let may_start = threads > 1 && is_worthwhile && self.may_read_ahead && !self.has_failed;
        while may_start && self.in_flight.len() < BATCHES_PER_THREAD * threads && self.unscored.is_none() {
            let Some(batch) = self.input.try_next().await? else { break };
            let memory = self.memory.new_empty();
            let is_whole = batch.num_rows() <= self.call.most_rows()
                && self.call.cpu_threads(batch.num_rows(), threads, threads)? == 1;
            let bytes = self.call.cpu_bytes(&batch, 1)? + batch_bytes(&batch);
            let is_tight = matches!(self.pool.memory_limit(), MemoryLimit::Finite(limit) if self.pool.reserved() + bytes > limit / POOL_SHARE);
            if !is_whole || is_tight || memory.try_grow(bytes).is_err() {
                self.unscored = Some(batch);
                break;
            }
            let (call, schema, mut pace) =
                (Arc::clone(&self.call), Arc::clone(&self.schema), self.pace.for_another_task());
            let counts = self.counts.clone();
            let scored =
                spawn(async move { Ok((call.on_cpu(batch, schema, 1, &mut pace, counts).await?, memory)) });
            self.in_flight.push_back(scored.map(|scored| Ok(scored?.0)).boxed());
            self.spread_batches.add(1);
        }
        Ok(())
    }

    async fn score(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let mut threads = self.call.cpu_threads(batch.num_rows(), self.threads, self.own_threads())?;
        if self.memory.try_resize(self.call.cpu_bytes(&batch, threads)?).is_err() {
            threads = 1;
            self.memory.try_resize(self.call.cpu_bytes(&batch, threads)?)?;
        }
        self.spread_batches.add(usize::from(threads > 1));
        let before = self.baseline.elapsed_compute().value();
        let scored = self
            .call
            .on_cpu(batch, Arc::clone(&self.schema), threads, &mut self.pace, self.counts.clone())
            .await?;
        self.batch_time = Duration::from_nanos((self.baseline.elapsed_compute().value() - before) as u64);
        Ok(scored)
    }
}

impl Drop for Scoring {
    fn drop(&mut self) {
        self.ended.fetch_add(1, Ordering::Relaxed);
    }
}
