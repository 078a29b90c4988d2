//! The file of one segment of an index. docs/indexes.md describes the format.

use std::ops::Range;

use prost::Message;

use super::MOST_WIDTH;
use super::calibration::EFFORTS;
use super::encoder::Exceptions;
use super::geometry::{Geometry, Spreads};
use super::list::{List, entry_bytes};
use super::rotation::padded;
use crate::base::{Error, ErrorKind, Metric, Result, bail};
use crate::cpu::Cpu;

const MAGIC: [u8; 8] = *b"DFPINDEX";
const VERSION: u32 = 1;

/// What a segment indexes.
#[derive(Clone, PartialEq, Message)]
pub struct Description {
    /// The name of the column.
    #[prost(string, tag = "1")]
    pub column: String,
    /// The type of its elements, as Arrow names it.
    #[prost(string, tag = "2")]
    pub element: String,
    /// The size of one vector in that type.
    #[prost(uint32, tag = "3")]
    pub vector_bytes: u32,
    /// The segment numbers their rows from 0, one file after another.
    #[prost(message, repeated, tag = "4")]
    pub files: Vec<IndexedFile>,
}

/// A file of a table, as it was when it was indexed.
#[derive(Clone, PartialEq, Message)]
pub struct IndexedFile {
    /// From the table's folder.
    #[prost(string, tag = "1")]
    pub path: String,
    /// Text that changes whenever the file does.
    #[prost(string, tag = "2")]
    pub version: String,
    /// Those with a NULL included.
    #[prost(uint32, tag = "3")]
    pub rows: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Footer {
    #[prost(message, required, tag = "1")]
    pub description: Description,
    #[prost(float, repeated, tag = "2")]
    pub centre: Vec<f32>,
    #[prost(float, repeated, tag = "3")]
    pub centroids: Vec<f32>,
    #[prost(message, required, tag = "4")]
    pub spreads: Spreads,
    #[prost(float, repeated, tag = "5")]
    pub efforts: Vec<f32>,
    #[prost(message, required, tag = "6")]
    pub exceptions: Exceptions,
    #[prost(message, repeated, tag = "7")]
    pub runs: Vec<Run>,
}

/// Consecutive rows that were sorted in memory together. The file has their vectors, and then their part of each list.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Run {
    #[prost(uint32, tag = "1")]
    pub rows: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub list_rows: Vec<u32>,
    #[prost(fixed32, repeated, tag = "3")]
    pub list_checksums: Vec<u32>,
}

impl Footer {
    /// The end of the file: the footer, its size, its checksum, the version and the magic bytes.
    pub fn into_tail(self) -> Vec<u8> {
        let mut bytes = self.encode_to_vec();
        let (size, checksum) = (bytes.len() as u64, crc32fast::hash(&bytes));
        bytes.extend(
            [&size.to_le_bytes()[..], &checksum.to_le_bytes(), &VERSION.to_le_bytes(), &MAGIC].concat(),
        );
        bytes
    }
}

/// It starts from the row's number, so that a vector in the wrong place fails too.
pub(super) fn vector_checksum(row: u32, vector: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(row);
    hasher.update(vector);
    hasher.finalize().to_le_bytes()
}

fn damaged(problem: &str) -> Error {
    Error::new(ErrorKind::Format, format!("it is damaged: {problem}"))
}

/// A segment's footer: all that a search needs to choose its lists, and to find them and the vectors in the file.
pub struct Segment {
    description: Description,
    pub(super) geometry: Geometry,
    pub(super) spreads: Spreads,
    pub(super) efforts: Vec<f32>,
    exceptions: Exceptions,
    rows: u32,
    /// The first row of each run, and where its vectors start.
    runs: Vec<(u32, u64)>,
    /// For each list, its parts and their checksums.
    lists: Vec<Vec<(Range<u64>, u32)>>,
}

impl Segment {
    /// The bytes after the footer.
    pub const TRAILER_BYTES: u64 = 24;

    /// Where the footer starts in a file of `size` bytes that ends with `tail`.
    pub fn footer_start(tail: &[u8], size: u64) -> Result<u64> {
        let Some((_, trailer)) =
            tail.split_last_chunk::<{ Self::TRAILER_BYTES as usize }>().filter(|_| tail.ends_with(&MAGIC))
        else {
            return Err(damaged("it does not end as an index does"));
        };
        let footer_size = u64::from_le_bytes(trailer.as_chunks().0[0]);
        let version = u32::from_le_bytes(trailer.as_chunks().0[3]);
        if version != VERSION {
            bail!(Format, "it has version {version} of the format, and this release reads version {VERSION}");
        }
        size.saturating_sub(Self::TRAILER_BYTES)
            .checked_sub(footer_size)
            .ok_or_else(|| damaged("it is too short"))
    }

    /// From the bytes of the file from its [footer's start](Self::footer_start) on.
    pub fn parse(cpu: Cpu, tail: &[u8], footer_start: u64) -> Result<Self> {
        let (footer, trailer) = tail.split_at(tail.len().saturating_sub(Self::TRAILER_BYTES as usize));
        if trailer.get(8..12) != Some(&crc32fast::hash(footer).to_le_bytes()) {
            return Err(damaged("its footer fails its checksum"));
        }
        let contradiction = || damaged("its footer contradicts itself");
        let Footer { description, centre, centroids, spreads, efforts, exceptions, runs } =
            Footer::decode(footer).map_err(|_| contradiction())?;
        let (width, count) = (padded(centre.len()), spreads.radii.len());
        let rows: u64 = description.files.iter().map(|file| u64::from(file.rows)).sum();
        let Exceptions { undefined, extreme, zero } = &exceptions;
        let is_sound = (1..=MOST_WIDTH).contains(&centre.len())
            && description.vector_bytes as usize <= 8 * centre.len()
            && count > 0
            && (centroids.len(), spreads.cosines.len(), efforts.len()) == (count * width, count, EFFORTS)
            && rows == runs.iter().map(|run| u64::from(run.rows)).sum::<u64>()
            && runs.iter().all(|run| (run.list_rows.len(), run.list_checksums.len()) == (count, count))
            && undefined.iter().chain(extreme).chain(zero).all(|&row| u64::from(row) < rows);
        let rows = u32::try_from(rows).ok().filter(|_| is_sound).ok_or_else(contradiction)?;

        let (mut lists, mut starts, mut row, mut at) = (vec![Vec::new(); count], Vec::new(), 0, 0u64);
        for run in runs {
            starts.push((row, at));
            row += run.rows;
            at = at.saturating_add(u64::from(run.rows) * (u64::from(description.vector_bytes) + 4));
            for ((parts, rows), checksum) in lists.iter_mut().zip(run.list_rows).zip(run.list_checksums) {
                let end = at.saturating_add(u64::from(rows) * entry_bytes(width) as u64);
                parts.extend((rows > 0).then_some((at..end, checksum)));
                at = end;
            }
        }
        if at != footer_start {
            return Err(damaged("its size is not the one that its footer gives"));
        }
        let geometry = Geometry::new(cpu, centre, centroids);
        Ok(Self { description, geometry, spreads, efforts, exceptions, rows, runs: starts, lists })
    }

    /// What it indexes.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The rows of all its files.
    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The length of its vectors, unless none of its rows has one.
    pub fn width(&self) -> Option<usize> {
        (self.description.vector_bytes > 0).then_some(self.geometry.centre.len())
    }

    /// The rows that are in no list, and whose vectors must be read from the table.
    pub fn unlisted_rows(&self) -> impl Iterator<Item = u32> {
        self.exceptions.undefined.iter().chain(&self.exceptions.extreme).copied()
    }

    /// The rows that the lists cannot rank. Those at a NULL distance are among them only `with_nulls`.
    pub fn unranked_rows(&self, metric: Metric, with_nulls: bool) -> impl Iterator<Item = u32> {
        let Exceptions { undefined, extreme, zero } = &self.exceptions;
        let parts =
            [(extreme, true), (undefined, with_nulls), (zero, with_nulls && metric == Metric::Cosine)];
        parts.into_iter().filter(|part| part.1).flat_map(|part| part.0).copied()
    }

    /// Where the parts of a list are in the file.
    pub fn list_ranges(&self, list: usize) -> impl Iterator<Item = Range<u64>> {
        self.lists[list].iter().map(|part| part.0.clone())
    }

    /// The list, from the bytes at its [ranges](Self::list_ranges).
    pub fn list(&self, list: usize, parts: &[&[u8]]) -> Result<List> {
        let is_whole =
            parts.iter().map(|part| crc32fast::hash(part)).eq(self.lists[list].iter().map(|own| own.1));
        let read = is_whole.then(|| List::new(self.geometry.width(), parts));
        read.filter(|read| read.rows.iter().all(|&row| row < self.rows))
            .ok_or_else(|| damaged("a list fails its checksum"))
    }

    /// Where a row's vector and its checksum are in the file.
    pub fn vector_range(&self, row: u32) -> Range<u64> {
        let (first, start) = self.runs[self.runs.partition_point(|run| run.0 <= row) - 1];
        let size = u64::from(self.description.vector_bytes) + 4;
        start + u64::from(row - first) * size..start + u64::from(row - first + 1) * size
    }

    /// A row's vector, from the bytes at its [range](Self::vector_range).
    pub fn vector<'a>(&self, row: u32, bytes: &'a [u8]) -> Result<&'a [u8]> {
        match bytes.split_at_checked(self.description.vector_bytes as usize) {
            Some((vector, checksum)) if checksum == vector_checksum(row, vector) => Ok(vector),
            _ => Err(damaged("a vector fails its checksum")),
        }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let parts: usize = self.lists.iter().map(|parts| size_of_val(&parts[..])).sum();
        let files: usize = self.description.files.iter().map(|file| 2 * file.encoded_len()).sum();
        3 * size_of_val(&self.geometry.centroids[..])
            + parts
            + files
            + 4 * self.unranked_rows(Metric::Cosine, true).count()
    }
}
