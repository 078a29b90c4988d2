//! What a job brings back, in one copy: the count, the selection and the outputs, each packed.

use super::Column;
use crate::cuda::address::{Ptr, Space};
use crate::cuda::kernels::{Count, GatherBytes, GatherWords, Kernel, Launch, Rows, grid_over};
use crate::pipeline::Element;

/// Where the results are after the last stage.
pub struct Results {
    pub(super) rows: Rows,
    /// How many rows the first download has room for.
    pub expected_rows: usize,
    pub(super) columns: Vec<Column>,
}

/// One copy to the host, and the kernels that fill it.
#[derive(Default)]
pub struct Download {
    pub gathers: Vec<Launch>,
    /// 0 if the results are known without running anything.
    pub bytes: usize,
    pub layout: Layout,
}

/// The byte offsets in a download.
#[derive(Default)]
pub struct Layout {
    /// The rows that it has room for.
    pub capacity: usize,
    count: Option<usize>,
    pub selection: Option<usize>,
    pub columns: Vec<PackedColumn>,
}

pub struct PackedColumn {
    pub element: Element,
    pub width: usize,
    pub values: usize,
    pub present: Option<usize>,
}

impl Layout {
    /// How many rows were selected on the device, which may be more than were downloaded.
    pub fn selected_rows(&self, downloaded: &[u8]) -> usize {
        let read = |offset: usize| bytemuck::pod_read_unaligned::<u32>(&downloaded[offset..][..4]) as usize;
        self.count.map_or(self.capacity, read)
    }
}

impl Results {
    /// Plans the download of up to `capacity` selected rows.
    pub fn download(&self, capacity: usize) -> Download {
        let mut download = Download::default();
        let rows = Rows { count: Count { capacity, ..self.rows.count }, ..self.rows };
        let (mut count, mut selection) = (None, None);
        if !rows.selection.is_null() {
            count = (capacity > 0).then(|| download.gather(Rows::first(1), rows.count.on_device.cast(), 4));
            selection =
                Some(download.gather(Rows { selection: Ptr::NULL, ..rows }, rows.selection.cast(), 4));
        }
        let columns = self.columns.iter().map(|column| PackedColumn {
            element: column.element,
            width: column.width,
            values: download.gather(rows, column.values, column.row_bytes()),
            present: (!column.present.is_null()).then(|| download.gather(rows, column.present, 1)),
        });
        download.layout = Layout { capacity, count, selection, columns: columns.collect() };
        download
    }
}

impl Download {
    /// Adds the selected rows of an array, and returns their offset.
    fn gather(&mut self, rows: Rows, input: Ptr<u8>, row_bytes: usize) -> usize {
        let (offset, bytes) = (self.bytes, (rows.count.capacity * row_bytes).next_multiple_of(8));
        let output = Ptr::new(Space::Download, offset);
        self.gathers.push(if row_bytes.is_multiple_of(4) {
            let (width, length) = (row_bytes / 4, bytes / 4);
            GatherWords { rows, input: input.cast(), width, output: output.cast(), length }
                .on(grid_over(length))
        } else {
            GatherBytes { rows, input, width: row_bytes, output, length: bytes }.on(grid_over(bytes))
        });
        self.bytes += bytes;
        offset
    }
}
