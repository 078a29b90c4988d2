//! Reads the records of a CSV file, without its title and its empty rows.

use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::{DataFusionError, Result};
use datafusion_datasource::FileRange;
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::options::{Options, how_to_set};

const CHUNK_BYTES: u64 = 64 << 10;

pub(super) struct Records {
    path: Path,
    chunks: BoxStream<'static, Result<Bytes>>,
    /// What is left of the current chunk.
    chunk: Bytes,
    parser: csv_core::Reader,
    options: Arc<Options>,
    /// Whether reading began at the start of the file, so that line numbers are known.
    pub is_at_start: bool,
    /// The current record's fields end to end, and where each ends. Both are longer than the record.
    text: Vec<u8>,
    ends: Vec<usize>,
    fields: usize,
}

impl Records {
    /// Reads the whole lines that start within `range`, or else the whole file.
    pub async fn open(
        store: &Arc<dyn ObjectStore>,
        file: &ObjectMeta,
        range: Option<&FileRange>,
        options: &Arc<Options>,
    ) -> Result<Self> {
        let (path, stock) = (file.location.clone(), &options.stock);
        let line_end = stock.terminator.unwrap_or(b'\n');
        let chunks = match range {
            Some(&FileRange { start, end }) => {
                let (store, path) = (Arc::clone(store), path.clone());
                let lines =
                    AlignedBoundaryStream::new(store, path, start as u64, end as u64, file.size, line_end);
                lines.await?.err_into().boxed()
            }
            None => whole_file(store, &path, stock.compression.into()).await?,
        };
        let parser = ReaderBuilder::new()
            .delimiter(stock.delimiter)
            .quote(stock.quote)
            .escape(stock.escape)
            .comment(stock.comment)
            .terminator(stock.terminator.map_or(Terminator::CRLF, Terminator::Any))
            .build();
        let mut records = Self {
            path,
            chunks: chunks.try_filter(|chunk| std::future::ready(!chunk.is_empty())).fuse().boxed(),
            chunk: Bytes::new(),
            parser,
            options: Arc::clone(options),
            is_at_start: range.is_none_or(|range| range.start == 0),
            text: vec![0; 1024],
            ends: vec![0; 64],
            fields: 0,
        };
        records.skip_lines(if records.is_at_start { options.skip_rows } else { 0 }, line_end).await?;
        Ok(records)
    }

    async fn skip_lines(&mut self, mut lines: usize, line_end: u8) -> Result<()> {
        while lines > 0 && self.fill().await? {
            let end = self.chunk.iter().position(|&byte| byte == line_end);
            self.chunk.advance(end.map_or(self.chunk.len(), |end| end + 1));
            lines -= usize::from(end.is_some());
            self.parser.set_line(self.parser.line() + u64::from(end.is_some()));
        }
        Ok(())
    }

    /// Fetches a chunk if the current one is used up. Returns false at the end of the input.
    async fn fill(&mut self) -> Result<bool> {
        if self.chunk.is_empty() {
            self.chunk = self.chunks.try_next().await?.unwrap_or_default();
        }
        Ok(!self.chunk.is_empty())
    }

    /// The next bytes, unparsed: at least `length` of them, unless the input ends first.
    pub async fn into_sample(mut self, length: usize) -> Result<Vec<u8>> {
        let mut sample = Vec::new();
        while sample.len() < length && self.fill().await? {
            sample.extend(self.chunk.split_to(self.chunk.len().min(length)));
        }
        Ok(sample)
    }

    /// Moves to the next record of a table with `width` columns. Returns false at the end of the input.
    pub async fn advance(&mut self, width: usize) -> Result<bool> {
        loop {
            // A quoted empty field marks a row of NULLs, which is not an empty row.
            let (mut length, mut has_quote) = (0, false);
            self.fields = 0;
            loop {
                if self.chunk.is_empty() {
                    self.fill().await?;
                }
                let (outcome, read, written, ended) = self.parser.read_record(
                    &self.chunk,
                    &mut self.text[length..],
                    &mut self.ends[self.fields..],
                );
                (length, self.fields) = (length + written, self.fields + ended);
                has_quote |= length == 0 && self.chunk[..read].contains(&self.options.stock.quote);
                self.chunk.advance(read);
                match outcome {
                    ReadRecordResult::InputEmpty => {}
                    ReadRecordResult::OutputFull => self.text.resize(2 * self.text.len(), 0),
                    ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                    ReadRecordResult::Record => break,
                    ReadRecordResult::End => return Ok(false),
                }
            }
            let is_empty_row = length == 0 && !has_quote && !self.options.keep_empty_rows;
            let is_blank_line = self.fields == 1 && width != 1 && self.text[..length].trim_ascii().is_empty();
            if !(is_empty_row || is_blank_line && length > 0) {
                return Ok(true);
            }
        }
    }

    /// The number of fields in the current record.
    pub fn width(&self) -> usize {
        self.fields
    }

    /// A field of the current record. It is empty if the record is too short to have it.
    pub fn field(&self, index: usize) -> &[u8] {
        match self.ends[..self.fields].get(index) {
            Some(&end) => &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..end],
            None => &[],
        }
    }

    /// Refuses a record that does not have `width` fields.
    pub fn check_width(&self, width: usize) -> Result<()> {
        if self.fields == width || (self.fields < width && self.options.allows_short_rows()) {
            return Ok(());
        }
        let row = match self.is_at_start {
            true => format!("the row at or just before line {}", self.parser.line()),
            false => "a row".to_owned(),
        };
        let other_causes = match self.fields < width {
            true => {
                ", truncated_rows true if rows may be short, newlines_in_values true if values have line breaks"
            }
            false => "",
        };
        Err(self.error(format_args!(
            "{row} has {} fields, but the table has {width}. If there is a title above the header, give its \
             number of lines with {}. Or set delimiter if it is not {:?}{other_causes}",
            self.fields,
            how_to_set("skip_rows N"),
            char::from(self.options.stock.delimiter)
        )))
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> DataFusionError {
        DataFusionError::Execution(format!("{}: {problem}", self.path))
    }

    pub fn not_utf8(&self) -> DataFusionError {
        self.error("the file is not UTF-8; save it again as CSV UTF-8")
    }
}

async fn whole_file(
    store: &Arc<dyn ObjectStore>,
    path: &Path,
    compression: FileCompressionType,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let found = store.get(path).await?;
    // The stream of a local file would change threads for every 8 KiB.
    let GetResultPayload::File(file, _) = found.payload else {
        return compression.convert_stream(found.into_stream().err_into().boxed());
    };
    let mut file = compression.convert_read(file)?;
    let read = move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        let length = file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
        length.map(|length| (length > 0).then(|| chunk.into())).transpose()
    };
    Ok(stream::iter(std::iter::from_fn(read)).err_into().boxed())
}
