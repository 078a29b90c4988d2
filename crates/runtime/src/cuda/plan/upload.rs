//! What a job sends to the device, in one copy.

use std::borrow::Cow;

use super::{Column, array_bytes};
use crate::base::{Result, bail};
use crate::cuda::address::{ALIGNMENT, Bases, Ptr, Regions, Space, Word};
use crate::lowered::pipeline::HostColumn;

enum Piece<'a> {
    /// One after another.
    Bytes(Vec<Cow<'a, [u8]>>),
    /// Its addresses are filled in when it is packed.
    Table(Vec<Word>),
}

/// Columns, constants and tables, each in an aligned region.
pub struct Upload<'a> {
    pieces: Vec<Piece<'a>>,
    regions: Regions,
}

impl<'a> Upload<'a> {
    pub fn to(space: Space) -> Self {
        Self { pieces: Vec::new(), regions: Regions::new(space) }
    }

    /// Checks that the column has `rows` rows, and adds it.
    pub fn column(&mut self, column: &HostColumn<'a>, rows: usize) -> Result<Column> {
        let &HostColumn { element, width, values, present } = column;
        check_rows(column, rows)?;
        let values = self.borrow(values);
        Ok(Column {
            element,
            width,
            values,
            present: present.map_or(Ptr::NULL, |present| self.borrow(present)),
        })
    }

    pub fn bytes(&self) -> usize {
        self.regions.bytes()
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    pub fn borrow(&mut self, bytes: &'a [u8]) -> Ptr<u8> {
        self.join(vec![bytes.into()])
    }

    pub(super) fn own(&mut self, bytes: Vec<u8>) -> Ptr<u8> {
        self.join(vec![bytes.into()])
    }

    /// Adds one region with all the `parts`.
    pub(super) fn join(&mut self, parts: Vec<Cow<'a, [u8]>>) -> Ptr<u8> {
        let start = self.regions.take(parts.iter().map(|part| part.len()).sum());
        self.pieces.push(Piece::Bytes(parts));
        start
    }

    pub(super) fn table(&mut self, words: Vec<Word>) -> Ptr<Word> {
        let start = self.regions.take(words.len() * size_of::<u64>());
        self.pieces.push(Piece::Table(words));
        start
    }

    /// Fills `staging`, which is [`bytes`](Self::bytes) long.
    pub fn pack(&self, bases: &Bases, staging: &mut [u8]) {
        for (piece, region) in self.pieces.iter().zip(self.regions.taken()) {
            let mut end = region.start;
            let mut put = |bytes: &[u8]| {
                staging[end..][..bytes.len()].copy_from_slice(bytes);
                end += bytes.len();
            };
            match piece {
                Piece::Bytes(parts) => parts.iter().for_each(|part| put(part)),
                Piece::Table(words) => words.iter().for_each(|&word| put(&bases.resolve(word).to_ne_bytes())),
            }
            staging[end..end.next_multiple_of(ALIGNMENT)].fill(0);
        }
    }
}

/// Fails unless the column has `rows` rows, and the kernels can index them.
pub(super) fn check_rows(column: &HostColumn, rows: usize) -> Result<()> {
    let &HostColumn { element, width, values, present } = column;
    let bytes = width.checked_mul(element.bytes()).and_then(|row_bytes| row_bytes.checked_mul(rows));
    if bytes != Some(values.len()) {
        bail!(Input, "{} bytes are not {rows} rows of {width} {element:?} values", values.len());
    }
    if let Some(present) = present.filter(|present| present.len() != rows) {
        bail!(Input, "it has {rows} rows, but presence is given for {}", present.len());
    }
    array_bytes(rows, width, element.bytes()).map(drop)
}
