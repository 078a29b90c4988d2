//! The top-k stage, and the compaction that it shares with the filter.

use super::{Column, Planner};
use crate::base::Result;
use crate::cuda::address::Ptr;
use crate::cuda::kernels::{Compact, Count, CountMarks, Rows, THREADS, TopK};
use crate::lowered::pipeline::ColumnId;

/// The room that a download leaves for rows that tie with the kth.
const EXPECTED_TIES: usize = 32;

/// Each block repeats some work for the whole grid, so blocks are few and take several rows a thread.
const MIN_SPAN: usize = 4 * THREADS;
const MAX_BLOCKS: usize = 1024;

impl Planner<'_> {
    /// Each block selects from its own rows, and then one block selects from what they have left.
    pub(super) fn top_k(
        &mut self,
        id: ColumnId,
        k: usize,
        descending: bool,
        absent_first: bool,
        keep_ties: bool,
    ) -> Result<()> {
        let Column { element, values, present, .. } = self.scalar(id)?;
        let (k, keep_ties) = (k.min(self.capacity()), keep_ties && k > 0);
        // With this many rows to a block, the two rounds take about as long.
        let mut fewest_rows = (self.capacity() * k).isqrt();
        loop {
            let (rows, marks, (span, blocks)) = (self.rows, self.marks(), self.span_and_blocks(fewest_rows));
            let tallies = self.kept.take(blocks * size_of::<u32>());
            let kernel = TopK {
                rows,
                values,
                element,
                present,
                descending,
                absent_first,
                k,
                keep_ties,
                span,
                marks,
                tallies,
            };
            self.launch(blocks * THREADS, kernel);
            let most_kept = if keep_ties { self.capacity() } else { self.capacity().min(blocks * k) };
            self.list_marked(marks, tallies, span, most_kept);
            if blocks <= 1 {
                break;
            }
            fewest_rows = self.capacity();
        }
        self.expected_rows = self.expected_rows.min(k + EXPECTED_TIES);
        Ok(())
    }

    /// Room for one mark for each selected row.
    pub(super) fn marks(&mut self) -> Ptr<u8> {
        self.scratch(self.capacity())
    }

    /// Selects the rows that `marks` keeps, which are at most `capacity`.
    pub(super) fn compact(&mut self, marks: Ptr<u8>, capacity: usize) {
        let (span, blocks) = self.span_and_blocks(0);
        let tallies = self.kept.take(blocks * size_of::<u32>());
        self.launch(blocks * THREADS, CountMarks { count: self.rows.count, marks, span, tallies });
        self.list_marked(marks, tallies, span, capacity);
    }

    /// The same, given how many rows stay in each `span`.
    fn list_marked(&mut self, marks: Ptr<u8>, tallies: Ptr<u32>, span: usize, capacity: usize) {
        let new_selection = self.kept.take(capacity * size_of::<u32>());
        let new_count = self.kept.take(size_of::<u32>());
        let kernel = Compact { rows: self.rows, marks, span, tallies, new_selection, new_count };
        self.launch(self.capacity().div_ceil(span) * THREADS, kernel);
        self.rows = Rows { selection: new_selection, count: Count { on_device: new_count, capacity } };
        self.expected_rows = self.expected_rows.min(capacity);
    }

    /// How many positions a block takes, and how many blocks that makes.
    fn span_and_blocks(&self, fewest_rows: usize) -> (usize, usize) {
        let span =
            self.capacity().div_ceil(MAX_BLOCKS).max(fewest_rows).next_multiple_of(THREADS).max(MIN_SPAN);
        (span, self.capacity().div_ceil(span))
    }
}
