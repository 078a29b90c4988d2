//! One partition of a run of GPU operators: keeps the device busy, and every row in order whatever fails.
//!
//! All device memory is held by the jobs in the queue, so dropping this returns it.

mod batch;
mod metrics;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::RecordOutput;
use datafusion_predict_runtime::cuda::{Gpu, Job, Output, Scope};
use futures::{StreamExt, poll};
use tokio::task::yield_now;

use self::batch::{Failure, Work};
use self::metrics::Metrics;
use super::{DeviceToHostExec, Program, Step};
use crate::physical_plan::gather::Gather;
use crate::physical_plan::pace::Pace;
use crate::physical_plan::remarks::Fallbacks;
use crate::{Engine, PredictOptions};

/// One for each of a scope's two streams.
const JOBS_IN_FLIGHT: usize = 2;
/// Fewer rows than this do not pay for a job's launches.
const ENOUGH_ROWS: usize = 4096;
/// A dropped query waits for its jobs, so each is kept to some milliseconds on the slowest supported GPU.
const JOB_MULTIPLY_ADDS: usize = 1 << 35;
/// After this many jobs have found room, jobs that were made smaller double again.
const JOBS_BEFORE_GROWING: usize = 16;
/// How long a single row waits for other queries' jobs to end before it gives up on the GPU.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Run {
    engine: Engine,
    options: PredictOptions,
    wanted: Option<usize>,
    partition: usize,
    work: Work,
    input: Gather,
    /// Rows that have been read but not yet submitted.
    waiting: VecDeque<RecordBatch>,
    /// In input order, each with its job or the reason that it has none.
    queue: VecDeque<(RecordBatch, Result<Job, Failure>)>,
    /// Made for the first batch, by when the values of subqueries are known.
    program: Option<Program>,
    /// Opened for the first batch, and for the next one again if that failed.
    device: Option<(Gpu, Scope)>,
    /// Set while memory is short: the most rows in a job, and the jobs that have fitted since that changed.
    shortage: Option<(usize, usize)>,
    fallbacks: Fallbacks,
    metrics: Metrics,
    pace: Pace,
}

impl Run {
    pub fn new(exec: &DeviceToHostExec, partition: usize, context: &Arc<TaskContext>) -> Result<Self> {
        let (start, steps) = exec.unwind()?;
        let fallbacks = Fallbacks::new(context, &exec.metrics, partition, &exec.warned);
        if let Some(reason) = &exec.remarks.fallback {
            fallbacks.take(reason)?;
        }
        let wanted = |step: &Step| if let Step::Call(call) = step { Some(call.wanted_rows) } else { None };
        let enough_rows = steps.iter().filter_map(wanted).fold(ENOUGH_ROWS, usize::min);
        let metrics = Metrics::new(&start.metrics, &exec.metrics, partition);
        Ok(Self {
            engine: exec.engine.clone(),
            options: PredictOptions::of(context.session_config().options()),
            wanted: start.gpu,
            partition,
            work: Work::new(start.schema(), steps, exec.columns.clone(), exec.schema(), context, partition),
            input: Gather::new(&start.input, partition, context, enough_rows)?,
            waiting: VecDeque::new(),
            queue: VecDeque::new(),
            program: None,
            device: None,
            shortage: None,
            fallbacks,
            pace: Pace::new(metrics.baseline.elapsed_compute()),
            metrics,
        })
    }

    pub async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            self.fill_queue().await?;
            let Some((batch, job)) = self.queue.pop_front() else { return Ok(None) };
            let was_submitted = job.is_ok();
            let result = match (finish(job).await, &self.program) {
                // A top-k takes room for unexpected ties late. Later jobs start again too, to keep the order.
                (Err(failure), _) if was_submitted && failure.is_out_of_memory() && batch.num_rows() > 1 => {
                    self.metrics.retries.add(1);
                    self.shortage = Some((batch.num_rows() / 2, 0));
                    let again = self.queue.drain(..).rev().map(|(later, _)| later).chain([batch]);
                    again.for_each(|batch| self.waiting.push_front(batch));
                    continue;
                }
                (Ok(output), Some(program)) => {
                    self.metrics.ran_on_gpu(batch.num_rows(), &output);
                    self.pace.timed(|| self.work.assemble(program, &batch, &output))?
                }
                (outcome, _) => self.on_cpu(batch, outcome.err()).await?,
            };
            if result.num_rows() > 0 {
                return Ok(Some((result.record_output(&self.metrics.baseline), self)));
            }
        }
    }

    async fn on_cpu(&mut self, batch: RecordBatch, failure: Option<Failure>) -> Result<RecordBatch> {
        if let Some(Failure::Device(error)) = &failure {
            self.fallbacks.take(error)?;
        }
        self.metrics.cpu_rows.add(batch.num_rows());
        let result = self.work.on_cpu(batch, &mut self.pace).await?;
        // Only now: if the rows are at fault, the CPU has just said how.
        if let Some(Failure::Rows(reason)) = &failure {
            self.fallbacks.take(reason)?;
        }
        Ok(result)
    }

    /// Submits what the input has ready. It waits for the input only when there is nothing else to wait for.
    async fn fill_queue(&mut self) -> Result<()> {
        // While memory is short, none is held between two polls, when the consumer may be waiting for another query.
        while self.queue.len() < if self.shortage.is_some() { 1 } else { JOBS_IN_FLIGHT } {
            self.pace.yield_if_due().await;
            let next = match self.waiting.pop_front() {
                Some(rest) => Some(Ok(rest)),
                None if self.queue.is_empty() => self.input.next().await,
                None => match poll!(self.input.next()) {
                    Poll::Ready(next) => next,
                    Poll::Pending => None,
                },
            };
            let Some(batch) = next.transpose()? else { break };
            self.enqueue(batch).await?;
        }
        Ok(())
    }

    /// Submits as many of the first rows of `batch` as fit, and leaves the rest waiting.
    async fn enqueue(&mut self, batch: RecordBatch) -> Result<()> {
        let program = match self.program.take() {
            Some(program) => program,
            None => self.work.compile()?,
        };
        let most_rows = (JOB_MULTIPLY_ADDS / program.multiply_adds().max(1)).max(1);
        let mut starved_since = None;
        let (rows, job) = loop {
            let rows =
                batch.num_rows().min(most_rows).min(self.shortage.map_or(usize::MAX, |(rows, _)| rows));
            let job = self.submit(&program, &batch.slice(0, rows)).await;
            if !job.as_ref().is_err_and(Failure::is_out_of_memory) {
                self.note_room(batch.num_rows());
                break (rows, Some(job));
            }
            self.metrics.retries.add(1);
            if !self.queue.is_empty() {
                self.shortage = Some((rows, 0));
                break (0, None);
            }
            self.shortage = Some((if rows > 1 { rows / 2 } else { batch.num_rows() }, 0));
            if rows == 1 {
                let others_hold_memory =
                    self.device.as_ref().is_some_and(|(gpu, _)| gpu.usage().query_bytes > 0);
                if !others_hold_memory || starved_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                {
                    break (batch.num_rows(), Some(job));
                }
                yield_now().await;
            }
        };
        self.program = Some(program);
        self.queue.extend(job.map(|job| (batch.slice(0, rows), job)));
        if rows < batch.num_rows() {
            self.waiting.push_front(batch.slice(rows, batch.num_rows() - rows));
        }
        Ok(())
    }

    fn note_room(&mut self, offered_rows: usize) {
        self.shortage = match self.shortage {
            Some((rows, jobs)) if jobs < JOBS_BEFORE_GROWING => Some((rows, jobs + 1)),
            Some((rows, _)) if rows < offered_rows => Some((rows * 2, 0)),
            _ => None,
        };
    }

    async fn submit(&mut self, program: &Program, batch: &RecordBatch) -> Result<Job, Failure> {
        let (_, scope) = match &mut self.device {
            Some(device) => device,
            unopened => {
                let gpu = self.engine.open_gpu(self.wanted, self.partition, &self.options).await?;
                let scope = gpu.scope()?;
                unopened.insert((gpu, scope))
            }
        };
        self.pace.timed(|| batch::submit(scope, program, batch))
    }
}

/// Lets other tasks run until the job is done.
async fn finish(job: Result<Job, Failure>) -> Result<Output, Failure> {
    let job = job?;
    while !job.is_done()? {
        yield_now().await;
    }
    Ok(job.finish()?)
}
