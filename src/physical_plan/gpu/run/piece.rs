//! The input of one job: some batches and, for each join, a window of their pairs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_predict_runtime::gpu::Window;

#[derive(Clone)]
pub(super) struct Piece {
    /// None is empty. There is only one unless the piece [is the first](Self::is_first).
    pub batches: Vec<RecordBatch>,
    /// For the first joins, the pairs that earlier jobs had. It is empty for the first job of these rows.
    skipped: Vec<u64>,
    /// Of all the batches that were gathered with these.
    memory: Arc<MemoryReservation>,
}

impl Piece {
    pub fn new(batches: Vec<RecordBatch>, memory: MemoryReservation) -> Self {
        Self { batches, skipped: Vec::new(), memory: Arc::new(memory) }
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Only the first can be cut, because pairs are numbered from its first row.
    pub fn is_first(&self) -> bool {
        self.skipped.is_empty()
    }

    /// The rows of the first batches that are within `most` together, or else `most` rows of the very first.
    pub fn rows_within(&self, most: usize) -> usize {
        let ends = self.batches.iter().scan(0, |end, batch| {
            *end += batch.num_rows();
            Some(*end)
        });
        ends.take_while(|&end| end <= most).last().unwrap_or(most)
    }

    /// Its first `rows` rows, and the others if there are any.
    pub fn split(&self, mut rows: usize) -> (Self, Option<Self>) {
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for batch in &self.batches {
            match (rows, batch.num_rows()) {
                (0, _) => rest.push(batch.clone()),
                (_, all) if rows >= all => first.push(batch.clone()),
                (_, all) => {
                    first.push(batch.slice(0, rows));
                    rest.push(batch.slice(rows, all - rows));
                }
            }
            rows = rows.saturating_sub(batch.num_rows());
        }
        (self.with(first), (!rest.is_empty()).then(|| self.with(rest)))
    }

    pub fn each_batch(&self) -> impl DoubleEndedIterator<Item = Self> {
        self.batches.iter().map(|batch| self.with(vec![batch.clone()]))
    }

    fn with(&self, batches: Vec<RecordBatch>) -> Self {
        Self { batches, skipped: self.skipped.clone(), memory: Arc::clone(&self.memory) }
    }

    pub fn window(&self, join: usize, room: usize) -> Window {
        Window { skipped: self.skipped.get(join).copied().unwrap_or(0), limit: room }
    }

    /// What follows, given how many pairs each join had in all. The last join that has more moves on, like the
    /// wheels of an odometer, and those after it start again.
    pub fn next(&self, totals: &[u64], room: usize) -> Option<Self> {
        let start = |join| self.window(join, room).skipped;
        let moving = (0..totals.len()).rfind(|&join| start(join) + (room as u64) < totals[join])?;
        let skipped = (0..moving).map(start).chain([start(moving) + room as u64]).collect();
        Some(Self { skipped, ..self.clone() })
    }
}
