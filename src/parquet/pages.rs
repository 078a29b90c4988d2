//! The decompressed pages of a column chunk, which is fetched a block at a time however large it is.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::sync::Mutex;

use super::corrupt;
use super::window::Window;

/// The bytes in one request, unless a page is larger.
const BLOCK: u64 = 4 << 20;
/// The first request where the next pages may not be wanted. Requests then grow to a block.
const PROBE: u64 = 16 << 10;
/// Far more than the header of a page of floats takes.
const HEADER: u64 = 4 << 10;

pub(super) type File = Arc<Mutex<Box<dyn AsyncFileReader + Send>>>;

pub(super) struct Pages {
    file: File,
    chunk: ColumnChunkMetaData,
    /// The bytes of the chunk from the next page on. The window holds or ends at its start.
    rest: Range<u64>,
    window: Arc<Window>,
    /// It cannot go on after it has run out of bytes, so each window has its own.
    reader: Option<SerializedPageReader<Window>>,
    /// The size of the next request.
    step: u64,
    /// The block after the window, on its way.
    ahead: Option<BoxFuture<'static, Result<Bytes>>>,
}

impl Pages {
    pub fn new(file: File, chunk: &ColumnChunkMetaData, bytes: Range<u64>, may_jump: bool) -> Self {
        Self {
            file,
            chunk: chunk.clone(),
            window: Arc::new(Window::new(bytes.start, Default::default())),
            rest: bytes,
            reader: None,
            step: if may_jump { PROBE } else { BLOCK },
            ahead: None,
        }
    }

    /// Where the next page starts.
    pub fn position(&self) -> u64 {
        self.rest.start
    }

    /// Goes forward to the page that starts at `position`.
    pub fn jump(&mut self, position: u64) -> Result<()> {
        if !self.rest.contains(&position) {
            return Err(corrupt("the page index does not match the pages"));
        }
        (self.rest.start, self.reader) = (position, None);
        if position > self.window.end() {
            self.forget();
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Page>> {
        let mut needed = self.rest.start;
        while !self.rest.is_empty() {
            needed = self.rest.end.min(needed + HEADER);
            if needed > self.window.end() {
                self.refill(needed).await?;
            }
            let mut reader = self.reader.take().map_or_else(|| self.new_reader(), Ok)?;
            match reader.get_next_page() {
                Ok(Some(page)) => {
                    (self.rest.start, self.reader) = (self.window.consumed(), Some(reader));
                    self.look_ahead();
                    return Ok(Some(page));
                }
                Ok(None) => self.rest.start = self.rest.end,
                Err(ParquetError::NeedMoreDataRange(bytes))
                    if bytes.end > needed && bytes.end <= self.rest.end =>
                {
                    needed = bytes.end;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn new_reader(&self) -> Result<SerializedPageReader<Window>> {
        let rest = (self.chunk.clone().into_builder())
            .set_dictionary_page_offset(None)
            .set_data_page_offset(self.rest.start as i64)
            .set_total_compressed_size((self.rest.end - self.rest.start) as i64);
        // The number of rows matters only along with page locations.
        SerializedPageReader::new(Arc::clone(&self.window), &rest.build()?, 0, None)
    }

    /// Makes the window reach from the next page to `needed` at least.
    async fn refill(&mut self, needed: u64) -> Result<()> {
        let is_large = needed - self.rest.start > BLOCK;
        if is_large {
            // Fetching its beginning again costs less than joining the parts of so large a page.
            self.forget();
        }
        let start = self.window.end();
        let kept = self.window.bytes(self.rest.start..start)?;
        let end = needed.max(start + self.step).min(self.rest.end);
        let fetched = self.ahead.take().unwrap_or_else(|| self.fetch(start..end)).await?;
        (self.window, self.reader) = (Arc::new(Window::new(self.rest.start, [kept, fetched])), None);
        if !is_large {
            self.step = BLOCK.min(2 * self.step.max(end - start));
        }
        Ok(())
    }

    /// Starts the next request in a task of its own, so that it runs while the window is decoded, and does not time
    /// out if the query's consumer pauses.
    fn look_ahead(&mut self) {
        let start = self.window.end();
        if self.rest.is_empty() {
            self.forget();
        } else if self.ahead.is_none() && self.step == BLOCK && start < self.rest.end {
            let task = SpawnedTask::spawn(self.fetch(start..self.rest.end.min(start + BLOCK)));
            let bytes =
                task.join_unwind().unwrap_or_else(|cause| Err(ParquetError::External(Box::new(cause))));
            self.ahead = Some(bytes.boxed());
        }
    }

    /// Drops all that has been fetched.
    fn forget(&mut self) {
        self.window = Arc::new(Window::new(self.rest.start, Default::default()));
        (self.reader, self.ahead, self.step) = (None, None, PROBE);
    }

    fn fetch(&self, range: Range<u64>) -> BoxFuture<'static, Result<Bytes>> {
        let (file, length) = (Arc::clone(&self.file), range.end - range.start);
        Box::pin(async move {
            let bytes = file.lock().await.get_bytes(range).await?;
            if bytes.len() as u64 == length { Ok(bytes) } else { Err(corrupt("it ends within a column")) }
        })
    }
}
