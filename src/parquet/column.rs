//! Reads the vectors of given rows from one column of one file.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;

use super::corrupt;
use super::data_page::{DataPage, dictionary_entries};
use super::layout::{Leaf, chunk_bytes, group_starts, page_starts};
use super::lists::Lists;
use super::pages::{File, Pages};

/// Rows are skipped this many at a time, because their starts are listed.
const SKIPPED_ROWS: usize = 8192;

pub(super) struct ColumnReader {
    file: File,
    file_size: u64,
    metadata: Arc<ParquetMetaData>,
    group_starts: Vec<usize>,
    leaf: Leaf,
    chunk: Option<Chunk>,
    /// The mean length of the last batch's lists, which sizes the next batch.
    width: usize,
    /// The most elements in a batch so far. It caps that size, lest one long list be taken for the rule.
    most: usize,
}

/// A position in one row group, always at the start of a row.
struct Chunk {
    group: usize,
    /// The next row, counted from the group's first.
    row: usize,
    rows: usize,
    pages: Pages,
    page_starts: Vec<(usize, u64)>,
    dictionary: Option<Bytes>,
    page: Option<DataPage>,
}

impl ColumnReader {
    pub fn new(file: File, file_size: u64, metadata: Arc<ParquetMetaData>, leaf: Leaf) -> Result<Self> {
        let group_starts = group_starts(&metadata)?;
        Ok(Self { file, file_size, metadata, group_starts, leaf, chunk: None, width: 0, most: 0 })
    }

    /// The vectors of the rows with these numbers in the file.
    pub async fn read(&mut self, rows: &[i64]) -> Result<ArrayRef> {
        let elements = self.most.min(rows.len().saturating_mul(self.width));
        let mut lists = Lists::with_capacity(self.leaf.list.clone(), rows.len(), elements);
        for run in rows.chunk_by(|&row, &next| row.checked_add(1) == Some(next)) {
            let (mut row, mut left) = (usize::try_from(run[0])?, run.len());
            while left > 0 {
                let mut chunk = self.chunk_before(row)?;
                chunk.seek(&self.leaf, row - self.group_starts[chunk.group]).await?;
                let count = left.min(chunk.rows - chunk.row);
                chunk.read(&self.leaf, count, Some(&mut lists)).await?;
                (row, left, self.chunk) = (row + count, left - count, Some(chunk));
            }
        }
        self.width = lists.elements() / rows.len().max(1);
        self.most = self.most.max(lists.elements());
        lists.finish()
    }

    /// The chunk that has `row`, at that row or an earlier one.
    fn chunk_before(&mut self, row: usize) -> Result<Chunk> {
        let group = self.group_starts.partition_point(|&start| start <= row) - 1;
        let Some(&[start, end]) = self.group_starts.get(group..group + 2) else {
            return Err(corrupt("its row groups have too few rows"));
        };
        if let Some(chunk) =
            self.chunk.take().filter(|chunk| chunk.group == group && start + chunk.row <= row)
        {
            return Ok(chunk);
        }
        let column = self.metadata.row_group(group).column(self.leaf.index);
        let page_starts = page_starts(&self.metadata, group, self.leaf.index);
        let bytes = chunk_bytes(column, self.file_size)?;
        let pages = Pages::new(Arc::clone(&self.file), column, bytes, page_starts.len() > 1);
        Ok(Chunk { group, row: 0, rows: end - start, pages, page_starts, dictionary: None, page: None })
    }
}

impl Chunk {
    /// Goes forward to `row`. With a page index, the pages in between are not fetched.
    async fn seek(&mut self, leaf: &Leaf, row: usize) -> Result<()> {
        let earlier = &self.page_starts[..self.page_starts.partition_point(|&(first, _)| first <= row)];
        if let &[(_, data_start), .., (first, position)] = earlier
            && position >= self.pages.position()
        {
            if self.pages.position() < data_start {
                // The dictionary comes first.
                self.next_page(leaf).await?;
            }
            self.pages.jump(position)?;
            (self.row, self.page) = (first, None);
        }
        while self.row < row {
            self.read(leaf, SKIPPED_ROWS.min(row - self.row), None).await?;
        }
        Ok(())
    }

    /// Reads `rows` rows into `lists`, or into nothing. A row ends only where the next begins, on whichever page.
    async fn read(&mut self, leaf: &Leaf, rows: usize, mut lists: Option<&mut Lists>) -> Result<()> {
        let (mut wanted, mut is_open) = (rows, false);
        let has_more = loop {
            if let Some(page) = &mut self.page {
                wanted -= page.read(leaf, wanted, &mut is_open, lists.as_deref_mut())?;
                if !page.is_finished() {
                    break true;
                }
            }
            if !self.next_page(leaf).await? {
                break false;
            }
        };
        self.row += rows;
        if wanted > 0 || has_more != (self.row < self.rows) {
            return Err(corrupt("a column does not have as many rows as its row group"));
        }
        Ok(())
    }

    /// Returns whether there was one.
    async fn next_page(&mut self, leaf: &Leaf) -> Result<bool> {
        self.page = None;
        let Some(page) = self.pages.next().await? else {
            return Ok(false);
        };
        if page.is_data_page() {
            self.page = Some(DataPage::new(page, leaf, self.dictionary.as_ref())?);
        } else if self.dictionary.replace(dictionary_entries(&page, leaf.list.size)?).is_some() {
            return Err(corrupt("a column has two dictionaries"));
        }
        Ok(true)
    }
}
