//! What a job brings back.

use super::pinned::PinnedLease;
use super::plan::Layout;
use crate::lowered::pipeline::HostColumn;

/// What a job cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The bytes copied to the device, not counting weights.
    pub bytes_uploaded: usize,
    /// The bytes copied back.
    pub bytes_downloaded: usize,
    /// The kernels launched.
    pub kernel_launches: u64,
}

/// The selected rows of a pipeline's outputs. It holds a pinned buffer until it is dropped, and no device
/// memory.
pub struct Output {
    pub(super) layout: Layout,
    /// `None` if there was nothing to download.
    pub(super) landing: Option<PinnedLease>,
    /// What the job cost.
    pub traffic: Traffic,
    /// The number of texts that were too long for their encoder.
    pub truncated_texts: usize,
}

impl Output {
    /// The number of rows that were still selected at the end.
    pub fn rows(&self) -> usize {
        self.layout.selected_rows(self.downloaded())
    }

    /// Their numbers in the input, ascending. `None` if the pipeline has no filter or top-k, or has a join or groups.
    /// After a screen, they are the numbers of the pairs.
    pub fn selection(&self) -> Option<&[u32]> {
        self.layout.selection.map(|offset| bytemuck::cast_slice(self.rows_at(offset, size_of::<u32>())))
    }

    /// The column at `index` in the pipeline's outputs. Its values are aligned to 8 bytes.
    ///
    /// # Panics
    /// If the pipeline has no such output.
    pub fn column(&self, index: usize) -> HostColumn<'_> {
        let column = &self.layout.columns[index];
        HostColumn {
            element: column.element,
            width: column.width,
            values: self.rows_at(column.values, column.width * column.element.bytes()),
            present: column.present.map(|offset| self.rows_at(offset, 1)),
        }
    }

    /// For each stage that is a model, the rows that it gave a result for, whatever later stages did with them.
    pub fn rows_scored(&self) -> impl Iterator<Item = usize> {
        self.layout.scored_rows(self.downloaded())
    }

    /// For each join, the number of all its pairs, in or out of its window.
    pub fn pair_totals(&self) -> Vec<u64> {
        self.layout.pair_totals(self.downloaded())
    }

    pub(super) fn failed_rows(&self) -> usize {
        self.layout.failed_rows(self.downloaded())
    }

    fn downloaded(&self) -> &[u8] {
        // Even an empty column is aligned.
        self.landing.as_ref().map_or(bytemuck::cast_slice::<u64, u8>(&[]), PinnedLease::as_slice)
    }

    fn rows_at(&self, offset: usize, row_bytes: usize) -> &[u8] {
        &self.downloaded()[offset..][..self.rows() * row_bytes]
    }
}
