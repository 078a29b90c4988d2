//! Copies of the rows that have been among a query's best, so that the batches they came in can go.

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{interleave, take_record_batch};
use datafusion::error::Result;

use super::best::Best;
use crate::physical_plan::hold::{combined, compacted};

/// Rows that are no longer among the best are dropped once there may be this many, and as many as the others.
const SLACK_ROWS: usize = 4096;
const MOST_BATCHES: usize = 256;

/// A row's place is its position among all the rows here.
#[derive(Default)]
pub(super) struct Kept {
    batches: Vec<RecordBatch>,
    /// The place of each batch's first row.
    starts: Vec<usize>,
    rows: usize,
    /// The rows that were left by the last compaction.
    needed: usize,
    bytes: usize,
}

impl Kept {
    /// The place of the next row to be added.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, batch: &RecordBatch, rows: Vec<u32>, best: &mut [Best]) -> Result<()> {
        if !rows.is_empty() {
            self.push(&take_record_batch(batch, &UInt32Array::from(rows))?)?;
        }
        if self.rows < 2 * self.needed + SLACK_ROWS && self.batches.len() < MOST_BATCHES {
            return Ok(());
        }
        let mut places: Vec<usize> =
            best.iter().flat_map(|best| best.0.iter().map(|entry| entry.place)).collect();
        places.sort_unstable();
        places.dedup();
        let needed = self.take(places.iter().copied())?;
        for best in best {
            let mut entries = std::mem::take(&mut best.0).into_vec();
            entries
                .iter_mut()
                .for_each(|entry| entry.place = places.partition_point(|&place| place < entry.place));
            best.0 = entries.into();
        }
        *self = Self { needed: places.len(), ..Self::default() };
        self.push(&needed)
    }

    pub fn take(&self, places: impl Iterator<Item = usize>) -> Result<RecordBatch> {
        let locate = |place| {
            let batch = self.starts.partition_point(|&start| start <= place) - 1;
            (batch, place - self.starts[batch])
        };
        let located: Vec<_> = places.map(locate).collect();
        combined(self.batches[0].schema(), &self.batches, located.len(), |pieces| {
            interleave(pieces, &located)
        })
    }

    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = compacted(batch)?;
        self.starts.push(self.rows);
        self.rows += batch.num_rows();
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        Ok(())
    }
}
