//! The part of a file that has been fetched, as the parquet crate's page reader sees it.

use std::io::{Chain, Cursor, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};

/// Two pieces that follow each other in the file. Only a page that lies in both is copied.
pub(super) struct Window {
    start: u64,
    pieces: [Bytes; 2],
    /// Where the last page that was handed out ends. The page reader keeps its position to itself.
    consumed: AtomicU64,
}

impl Window {
    pub fn new(start: u64, pieces: [Bytes; 2]) -> Self {
        Self { start, pieces, consumed: AtomicU64::new(start) }
    }

    pub fn end(&self) -> u64 {
        self.start + (self.pieces[0].len() + self.pieces[1].len()) as u64
    }

    pub fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    pub fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(match self.parts(range)? {
            [only, none] | [none, only] if none.is_empty() => only,
            [first, second] => [first.as_ref(), second.as_ref()].concat().into(),
        })
    }

    /// What each piece has of `range`.
    fn parts(&self, range: Range<u64>) -> Result<[Bytes; 2]> {
        if range.start < self.start || range.start > range.end || range.end > self.end() {
            return Err(ParquetError::NeedMoreDataRange(range));
        }
        let (start, end) = ((range.start - self.start) as usize, (range.end - self.start) as usize);
        let [first, second] = &self.pieces;
        let seam = first.len();
        Ok([
            first.slice(start.min(seam)..end.min(seam)),
            second.slice(start.saturating_sub(seam)..end.saturating_sub(seam)),
        ])
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.end()
    }
}

impl ChunkReader for Window {
    type T = Chain<Cursor<Bytes>, Cursor<Bytes>>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let [first, second] = self.parts(start..self.end().max(start))?;
        Ok(Cursor::new(first).chain(Cursor::new(second)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let end = start + length as u64;
        let bytes = self.bytes(start..end)?;
        self.consumed.store(end, Ordering::Relaxed);
        Ok(bytes)
    }
}
