//! Gathers the batches of a run's input into pieces that are worth a job, without copying them.

use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryReservation};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::StreamExt;

use super::piece::Piece;
use super::work::BatchRunner;
use crate::physical_plan::gather::Gather;
use crate::plans::{Plan, batch_bytes};

/// A job is full once it copies this much, to the device and back. The bus is then at its full speed.
pub(crate) const JOB_BYTES: usize = 8 << 20;
/// It is also full once its batches take this much, with the columns that stay on the host.
const HELD_BYTES: usize = 32 << 20;
/// The jobs of all partitions together, one each, take at most one part in this many of a memory pool.
const POOL_PARTS: usize = 32;
/// Smaller batches are copied into one, because each costs a little for every column.
const SMALLEST_BATCH: usize = 256;

pub(super) struct Intake {
    /// `None` once it has ended or failed.
    input: Option<Gather>,
    /// It is reported after the rows before it, which may be all that a `LIMIT` wants.
    error: Option<DataFusionError>,
    /// An endless input may never bring the rows that would fill a job.
    may_wait: bool,
    most_held_bytes: usize,
    /// Whether the memory pool had no room for the last batch. Only one job should then be in flight.
    pub is_short: bool,
    batches: Vec<RecordBatch>,
    rows: usize,
    copied_bytes: usize,
    memory: MemoryReservation,
}

impl Intake {
    pub fn new(
        input: &Plan,
        partition: usize,
        context: &Arc<TaskContext>,
        enough_rows: usize,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let share = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => {
                bytes / POOL_PARTS / input.output_partitioning().partition_count().max(1)
            }
            _ => usize::MAX,
        };
        Ok(Self {
            input: Some(Gather::new(input, partition, context, enough_rows.min(SMALLEST_BATCH))?),
            error: None,
            may_wait: !input.boundedness().is_unbounded(),
            most_held_bytes: share.min(HELD_BYTES),
            is_short: false,
            batches: Vec::new(),
            rows: 0,
            copied_bytes: 0,
            memory,
        })
    }

    /// Reads until it has a full job or `enough_rows`. What it has read stays with it while it is pending.
    pub fn poll_piece(
        &mut self,
        context: &mut Context<'_>,
        work: &BatchRunner,
        enough_rows: usize,
    ) -> Poll<Option<Piece>> {
        while let Some(input) = &mut self.input {
            match input.poll_next_unpin(context) {
                Poll::Pending if self.may_wait || self.batches.is_empty() => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(Some(Ok(batch))) => {
                    if !self.add(batch, work) || self.rows >= enough_rows {
                        break;
                    }
                }
                Poll::Ready(end) => (self.input, self.error) = (None, end.and_then(Result::err)),
            }
        }
        (self.rows, self.copied_bytes) = (0, 0);
        let batches = std::mem::take(&mut self.batches);
        Poll::Ready((!batches.is_empty()).then(|| Piece::new(batches, self.memory.take())))
    }

    /// Returns whether the job has room for another batch like this one.
    fn add(&mut self, batch: RecordBatch, work: &BatchRunner) -> bool {
        let (rows, copied_bytes) = (batch.num_rows(), work.copied_bytes(&batch));
        // The copies pass through pinned memory. One batch is always taken, as any streaming operator takes it.
        let bytes = batch_bytes(&batch) + copied_bytes;
        let is_reserved = bytes <= self.most_held_bytes && self.memory.try_grow(bytes).is_ok();
        self.is_short = !is_reserved && (bytes <= self.most_held_bytes || self.most_held_bytes < HELD_BYTES);
        (self.rows, self.copied_bytes) = (self.rows + rows, self.copied_bytes + copied_bytes);
        self.batches.push(batch);
        is_reserved
            && self.memory.size() + bytes <= self.most_held_bytes
            && self.copied_bytes < JOB_BYTES
            && self.rows + rows <= work.most_rows
    }

    /// The error that ended the input, if one did.
    pub fn outcome(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}
