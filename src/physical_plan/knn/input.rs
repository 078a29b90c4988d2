//! One of the two inputs of a search, of which a start may have been read ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};

use crate::physical_plan::hold::{combined, compacted};
use crate::plans::batch_bytes;

pub(super) struct Input {
    pub schema: SchemaRef,
    /// `None` once it has ended.
    stream: Option<BoxStream<'static, Result<RecordBatch>>>,
    /// Each with its size.
    ahead: VecDeque<(RecordBatch, usize)>,
    pub bytes: usize,
    /// What each row counts for beside its columns.
    pub extra_row_bytes: usize,
    memory: MemoryReservation,
}

impl Input {
    pub fn new(
        schema: SchemaRef,
        stream: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
        memory: MemoryReservation,
    ) -> Self {
        Self {
            schema,
            stream: Some(stream.boxed()),
            ahead: VecDeque::new(),
            bytes: 0,
            extra_row_bytes: size_of::<u64>(),
            memory,
        }
    }

    fn size(&self, batch: &RecordBatch) -> usize {
        batch_bytes(batch) + batch.num_rows() * self.extra_row_bytes
    }

    /// Whether all of it has been read ahead or taken.
    pub fn has_ended(&self) -> bool {
        self.stream.is_none()
    }

    /// Reads one more batch ahead. Returns whether the memory pool has room for it.
    pub async fn read_ahead(&mut self) -> Result<bool> {
        let Some(stream) = &mut self.stream else { return Ok(true) };
        match stream.try_next().await? {
            Some(batch) => {
                let bytes = self.size(&batch);
                self.bytes += bytes;
                self.ahead.push_back((batch, bytes));
            }
            None => self.stream = None,
        }
        Ok(self.memory.try_resize(self.bytes).is_ok())
    }

    /// The next rows of one batch: at least one, and otherwise at most `most_rows` and `most_bytes`.
    pub async fn next(&mut self, most_rows: usize, most_bytes: usize) -> Result<Option<RecordBatch>> {
        while self.ahead.is_empty() && !self.has_ended() {
            self.read_ahead().await?;
        }
        let Some((mut batch, mut bytes)) = self.ahead.pop_front() else { return Ok(None) };
        let (all, row_bytes) = (batch.num_rows(), bytes / batch.num_rows().max(1));
        let rows = most_rows.min(most_bytes / row_bytes.max(1)).max(1);
        if rows < all {
            self.ahead.push_front((batch.slice(rows, all - rows), bytes - rows * row_bytes));
            (batch, bytes) = (batch.slice(0, rows), rows * row_bytes);
        }
        self.bytes -= bytes;
        self.memory.shrink(self.memory.size().saturating_sub(self.bytes));
        Ok(Some(batch))
    }

    /// The next rows as one batch of at most `most_rows` and about `most_bytes`, or all that are left.
    pub async fn next_block(&mut self, most_rows: usize, most_bytes: usize) -> Result<Option<RecordBatch>> {
        let (mut batches, mut bytes, mut rows) = (Vec::new(), 0, 0);
        while let Some(batch) = self.next(most_rows - rows, most_bytes - bytes).await? {
            (bytes, rows) = (bytes + self.size(&batch), rows + batch.num_rows());
            batches.push(batch);
            if bytes >= most_bytes || rows == most_rows {
                break;
            }
        }
        (rows > 0)
            .then(|| compacted(&combined(Arc::clone(&self.schema), &batches, rows, concat)?))
            .transpose()
    }
}
