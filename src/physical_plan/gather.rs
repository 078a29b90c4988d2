//! Joins small batches, so that a kernel has enough rows to be efficient. Large batches pass uncopied.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::plans::{BATCH_BYTES, Plan, batch_bytes};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{Stream, StreamExt};

/// Gathering stops here, however few rows that is, so that huge values do not overflow Arrow's offsets.
const MAX_BYTES: usize = 256 << 20;
/// The large batches of all partitions take at most one part in this many of the memory pool.
const POOL_SHARE: usize = 16;

/// A partition of a plan, in order and with no empty batch.
pub(super) struct Gather {
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    enough_rows: usize,
    most_bytes: usize,
    /// An endless input may never bring the rows that would fill a batch.
    may_wait: bool,
    small: Vec<RecordBatch>,
    small_rows: usize,
    small_bytes: usize,
    /// Batches that are to be passed on as they are, before more is read.
    ready: VecDeque<RecordBatch>,
}

impl Gather {
    pub fn new(
        input: &Plan,
        partition: usize,
        context: &Arc<TaskContext>,
        enough_rows: usize,
    ) -> Result<Self> {
        let stream = input.execute(partition, Arc::clone(context))?;
        Ok(Self {
            may_wait: !input.boundedness().is_unbounded(),
            ..Self::of_stream(stream, context, enough_rows)
        })
    }

    /// For an input that ends.
    pub fn of_stream(input: SendableRecordBatchStream, context: &TaskContext, enough_rows: usize) -> Self {
        Self {
            input: Some(input),
            // Two batches that are each too small then make at most one full batch.
            enough_rows: enough_rows.min(context.session_config().batch_size() / 2),
            most_bytes: MAX_BYTES,
            may_wait: true,
            small: Vec::new(),
            small_rows: 0,
            small_bytes: 0,
            ready: VecDeque::new(),
        }
    }

    /// Joins whole batches too, for a call that divides each batch among many models. With a memory limit, it joins fewer.
    pub fn with_large_batches(self, most_rows: usize, context: &TaskContext) -> Self {
        let config = context.session_config();
        let most_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => {
                BATCH_BYTES.min(limit / POOL_SHARE / config.target_partitions().max(1))
            }
            _ => BATCH_BYTES,
        };
        Self {
            enough_rows: most_rows.saturating_sub(config.batch_size()).max(self.enough_rows),
            most_bytes,
            ..self
        }
    }

    fn flush(&mut self) -> Option<Result<RecordBatch>> {
        (self.small_rows, self.small_bytes) = (0, 0);
        let small = std::mem::take(&mut self.small);
        match concat_batches(small.first()?.schema_ref(), &small) {
            // Together they have more values than a dictionary's keys can number.
            Err(ArrowError::DictionaryKeyOverflowError) => {
                small.into_iter().rev().for_each(|batch| self.ready.push_front(batch));
                self.ready.pop_front().map(Ok)
            }
            joined => Some(joined.map_err(Into::into)),
        }
    }
}

impl Stream for Gather {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(batch) = self.ready.pop_front() {
            return Poll::Ready(Some(Ok(batch)));
        }
        while let Some(input) = &mut self.input {
            match input.poll_next_unpin(cx)? {
                Poll::Pending if self.may_wait || self.small.is_empty() => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(None) => self.input = None,
                Poll::Ready(Some(batch)) if batch.num_rows() == 0 => {}
                Poll::Ready(Some(batch)) if batch.num_rows() >= self.enough_rows => {
                    if self.small.is_empty() {
                        return Poll::Ready(Some(Ok(batch)));
                    }
                    self.ready.push_back(batch);
                    break;
                }
                Poll::Ready(Some(batch)) => {
                    self.small_rows += batch.num_rows();
                    self.small_bytes += batch_bytes(&batch);
                    self.small.push(batch);
                    if self.small_rows >= self.enough_rows || self.small_bytes >= self.most_bytes {
                        break;
                    }
                }
            }
        }
        Poll::Ready(self.flush())
    }
}
