//! One partition of a run of GPU operators: keeps the device busy, and every row in order whatever fails.
//!
//! All device memory is held by the jobs in the queue and the tables beside it, so dropping this returns it.

mod intake;
mod piece;
mod results;
mod work;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, RecordOutput};
use datafusion_predict_runtime::gpu::{DeviceTable, Job, Output, Scope};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use self::intake::Intake;
pub(crate) use self::intake::JOB_BYTES;
use self::piece::Piece;
use self::results::Results;
pub(crate) use self::work::JOB_ROWS;
use self::work::{BatchRunner, Planned};
use super::access::{Access, finish};
use super::failure::Failure;
use super::job_size::JobSize;
use super::metrics::{Metrics, bytes_uploaded};
use super::{DeviceToHostExec, GpuStep, HostToDeviceExec, TableArrays};
use crate::physical_plan::pace::Pace;
use crate::physical_plan::remarks::Fallbacks;
use crate::threads::off_thread;

/// Fewer rows than this do not pay for a job's launches.
const ENOUGH_ROWS: usize = 4096;
/// A job has at most this many times the rows that have been done, so a `LIMIT` reads little more than it needs.
const GROWTH: usize = 3;
/// How long a single row waits for other queries' jobs to end before it gives up on the GPU, and how often it tries.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(2);

struct Run {
    access: Access,
    work: BatchRunner,
    intake: Intake,
    in_memory: Arc<TableArrays>,
    /// What has been gathered but not yet submitted.
    waiting: VecDeque<Piece>,
    /// In input order, each with its job or the reason that it has none.
    queue: VecDeque<(Piece, Result<Job, Failure>)>,
    /// Of the job before those.
    results: Option<Results>,
    /// The joins' tables on the device, or why the rest of the rows do without them.
    tables: Option<Result<Vec<Arc<DeviceTable>>, Failure>>,
    table_bytes: Vec<Count>,
    size: JobSize,
    /// Whether some rows have had more pairs than one job holds. Later batches then go one at a time.
    overflows: bool,
    /// The rows of the first jobs.
    enough_rows: usize,
    done_rows: usize,
    last_rows: usize,
    fallbacks: Fallbacks,
    metrics: Metrics,
    pace: Pace,
}

pub(super) fn start(
    exec: &DeviceToHostExec,
    partition: usize,
    context: &Arc<TaskContext>,
) -> Result<impl Stream<Item = Result<RecordBatch>> + use<>> {
    let (start, operators) = exec.unwind()?;
    let fallbacks = Fallbacks::new(context, &exec.metrics, partition, &exec.first_fallback);
    if let Some(reason) = &exec.remarks.fallback {
        fallbacks.take(reason)?;
    }
    let size = context.session_config().batch_size();
    let (mut enough_rows, mut tables, mut table_bytes) = (ENOUGH_ROWS.min(size / 2), Vec::new(), Vec::new());
    for operator in &operators {
        match (&operator.step, &operator.table) {
            (GpuStep::Call(call), _) => enough_rows = enough_rows.min(call.wanted_rows),
            (GpuStep::Join(join), Some(table)) => {
                tables.push(operator.hold(join, table, partition, context));
                let upload = table.downcast_ref::<HostToDeviceExec>();
                table_bytes.push(
                    upload.map_or_else(Count::new, |upload| bytes_uploaded(&upload.metrics, partition)),
                );
            }
            _ => {}
        }
    }
    let planned = Planned {
        input: start.schema(),
        steps: operators.iter().map(|operator| operator.step.clone()).collect(),
        tables,
        columns: exec.columns.clone(),
        output: exec.schema(),
        context: Arc::clone(context),
    };
    let baseline = BaselineMetrics::new(&exec.metrics, partition);
    let (metrics, pace) = (
        Metrics::new(&start.metrics, &exec.metrics, partition, &planned.steps),
        Pace::new(baseline.elapsed_compute()),
    );
    let access = Access::new(&exec.engine, start.gpu, partition, context);
    let memory =
        MemoryConsumer::new(format!("DeviceToHostExec[{partition}]")).register(context.memory_pool());
    let intake = Intake::new(&start.input, partition, context, enough_rows, memory.new_empty())?;
    let in_memory = Arc::clone(&start.tables);
    let run = async move {
        let run = BatchRunner::new(planned, memory).await?.map(|work| Run {
            access,
            work,
            intake,
            in_memory,
            waiting: VecDeque::new(),
            queue: VecDeque::new(),
            results: None,
            tables: None,
            table_bytes,
            size: JobSize::default(),
            overflows: false,
            enough_rows,
            done_rows: 0,
            last_rows: 0,
            fallbacks,
            metrics,
            pace,
        });
        Ok::<_, DataFusionError>(stream::iter(run).flat_map(|run| stream::try_unfold(run, Run::next)))
    };
    let in_batches =
        move |rows: RecordBatch| {
            let starts = (0..rows.num_rows()).step_by(size);
            stream::iter(starts.map(move |start| {
                Ok::<_, DataFusionError>(rows.slice(start, size.min(rows.num_rows() - start)))
            }))
        };
    let batches = stream::once(run).try_flatten().map_ok(in_batches).try_flatten();
    Ok(batches.map_ok(move |batch| batch.record_output(&baseline)))
}

impl Run {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(results) = &mut self.results
                && let Some(batch) = self.pace.timed(|| results.next(&self.work))?
            {
                return Ok(Some((batch, self)));
            }
            self.results = None;
            self.fill_queue().await;
            let Some((piece, job)) = self.queue.pop_front() else {
                return self.intake.outcome().map(|()| None);
            };
            let (was_submitted, new_rows) = (job.is_ok(), if piece.is_first() { piece.rows() } else { 0 });
            match finish(job).await {
                Ok(output) => self.accept(piece, output, new_rows),
                // A download takes room for unexpected rows late.
                Err(failure) if was_submitted && failure.is_out_of_memory() && self.size.halve(new_rows) => {
                    self.metrics.retries.add(1);
                    self.go_on_with(piece);
                }
                // The batches before the one at fault can still run on the device.
                Err(Failure::Rows(_)) if piece.batches.len() > 1 => {
                    self.metrics.retries.add(1);
                    piece.each_batch().rev().for_each(|batch| self.go_on_with(batch));
                }
                Err(failure) if piece.batches.len() > 1 => {
                    piece
                        .each_batch()
                        .rev()
                        .for_each(|piece| self.queue.push_front((piece, Err(failure.clone()))));
                }
                Err(failure) => {
                    self.metrics.cpu_rows.add(new_rows);
                    self.done_rows += new_rows;
                    let batch = self.on_cpu(&piece, failure).await?;
                    if batch.num_rows() > 0 {
                        return Ok(Some((batch, self)));
                    }
                }
            }
        }
    }

    fn accept(&mut self, piece: Piece, output: Output, new_rows: usize) {
        let rest = piece.next(&output.pair_totals(), self.work.most_pairs(&piece));
        self.overflows |= rest.is_some();
        // The CPU must be able to take over after any job, and it numbers the pairs of one batch.
        if rest.is_some() && piece.batches.len() > 1 {
            self.metrics.ran_on_gpu(0, &output);
            self.metrics.retries.add(1);
            return self.go_on_with(piece);
        }
        rest.into_iter().for_each(|rest| self.go_on_with(rest));
        self.metrics.ran_on_gpu(new_rows, &output);
        self.work.program.count_rows_scored(&output);
        (self.done_rows, self.last_rows) = (self.done_rows + new_rows, output.rows());
        self.results = Some(Results::new(piece, output));
    }

    /// Makes `piece` the next. Later jobs start again, to keep the order.
    fn go_on_with(&mut self, piece: Piece) {
        let again = self.queue.drain(..).rev().map(|(later, _)| later).chain([piece]);
        again.for_each(|piece| self.waiting.push_front(piece));
    }

    async fn on_cpu(&mut self, piece: &Piece, failure: Failure) -> Result<RecordBatch> {
        if let Failure::Device(error) = &failure {
            self.fallbacks.take(error)?;
        }
        let counts = if piece.is_first() { self.metrics.counts.clone() } else { Default::default() };
        let (batch, totals) = self.work.on_cpu(piece, &mut self.pace, &counts).await?;
        // Only now: if the rows are at fault, the CPU has just said how.
        if let Failure::Rows(reason) = &failure {
            self.fallbacks.take(reason)?;
        }
        if let Some(rest) = piece.next(&totals, self.work.most_pairs(piece)) {
            self.overflows = true;
            self.go_on_with(rest);
        }
        Ok(batch)
    }

    /// Submits jobs until the queue is full or the input ends. If the input is slow, it also stops once the first job is done.
    async fn fill_queue(&mut self) {
        // While memory is short, no job is held between two polls, when the consumer may be waiting for another query.
        let is_alone = |run: &Self| run.size.is_limited() || run.overflows || run.intake.is_short;
        while self.queue.len() < if is_alone(self) { 1 } else { Scope::STREAMS } {
            self.pace.yield_if_due().await;
            if self.waiting.is_empty() {
                let enough_rows = if self.work.summarises() {
                    usize::MAX
                } else {
                    self.enough_rows.max(GROWTH * self.done_rows)
                };
                let gathered = poll_fn(|context| {
                    match (self.intake.poll_piece(context, &self.work, enough_rows), self.queue.front_mut()) {
                        (Poll::Pending, Some((_, Ok(job)))) => job.poll_done(context).map(|()| None),
                        (Poll::Pending, Some((_, Err(_)))) => Poll::Ready(None),
                        (piece, _) => piece,
                    }
                });
                let piece = gathered.await;
                self.waiting.extend(piece);
            }
            let Some(piece) = self.waiting.pop_front() else { break };
            self.enqueue(piece).await;
        }
    }

    /// Submits as many of the first rows of `piece` as fit, and leaves the rest waiting.
    async fn enqueue(&mut self, piece: Piece) {
        let all = if self.overflows { piece.batches[0].num_rows() } else { piece.rows() };
        let mut starved_since = None;
        let (rows, job) = loop {
            let most = if piece.is_first() { self.work.most_rows.min(self.size.rows(all)) } else { all };
            let (rows, failure) = match self.submit(&piece.split(piece.rows_within(most)).0).await {
                (rows, Err(failure)) if failure.is_out_of_memory() => (rows, failure),
                submitted => {
                    self.size.note_room(all);
                    break submitted;
                }
            };
            self.metrics.retries.add(1);
            if !self.queue.is_empty() {
                self.size.limit_to(rows);
                return self.waiting.push_front(piece);
            }
            if piece.is_first() && self.size.halve(rows) {
                continue;
            }
            self.size.limit_to(all);
            if !self.access.memory_is_lent()
                || starved_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
            {
                // The tables may be what leaves no room, and would then make every batch wait.
                if !self.table_bytes.is_empty() {
                    self.tables =
                        Some(Err(Failure::Rows(format!("a join's table leaves no room: {failure}"))));
                }
                break (all, Err(failure));
            }
            // The host's runtime may have no timer.
            let _ = off_thread(|| {
                std::thread::sleep(RETRY_AFTER);
                Ok(())
            })
            .await;
        };
        let (first, rest) = piece.split(rows);
        self.queue.push_back((first, job));
        rest.into_iter().for_each(|rest| self.waiting.push_front(rest));
    }

    /// Also gives the number of rows that the job or the failure is for. They are whole batches, from the first on.
    async fn submit(&mut self, piece: &Piece) -> (usize, Result<Job, Failure>) {
        let (gpu, scope) = match self.access.open().await {
            Ok(device) => device,
            Err(error) => return (piece.rows(), Err(error.into())),
        };
        let mut rows = piece.batches[0].num_rows();
        let job = self.pace.timed(|| {
            let tables = self.tables.get_or_insert_with(|| {
                let tables = self.work.tables_on(gpu)?.into_iter().zip(&self.table_bytes);
                Ok(tables
                    .inspect(|((_, bytes), count)| count.add(*bytes))
                    .map(|((table, _), _)| table)
                    .collect())
            });
            let tables = tables.as_ref().map_err(Clone::clone)?;
            // Rows that a job reads cannot be evicted to make room for it.
            let in_memory = (!self.size.is_limited()).then_some(&*self.in_memory);
            let staged = self.work.stage(piece, gpu, in_memory)?;
            rows = piece.batches[..staged.len()].iter().map(RecordBatch::num_rows).sum();
            self.work.submit(scope, tables, &piece.split(rows).0, &staged, self.last_rows)
        });
        (rows, job)
    }
}
