//! Copies of the rows that have been among a query's best, so that the batches they came in can go. They have only the
//! columns that the operator gives.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::row::{RowConverter, Rows};
use datafusion::error::Result;

use crate::physical_plan::batch_of;
use crate::physical_plan::hold::{combined, compacted};
use crate::plans::batch_bytes;

/// A piece, and a row of the batch that it was made from.
pub(super) type Place = [u32; 2];

/// What a piece takes beside its rows. Counting it keeps the pieces few.
const PIECE_BYTES: usize = 2048;

#[derive(Default)]
pub(super) struct Kept {
    pieces: Vec<Piece>,
    bytes: usize,
}

struct Piece {
    batch: RecordBatch,
    /// Where each of the original rows is in `batch`, unless that has them all.
    positions: Option<Vec<u32>>,
    /// The further sort keys of the original rows.
    ties: Option<Arc<Rows>>,
}

impl Piece {
    fn bytes(&self) -> usize {
        let ties = self.ties.as_ref().map_or(0, |ties| ties.size());
        PIECE_BYTES
            + self.batch.get_array_memory_size()
            + self.positions.as_ref().map_or(0, |own| size_of_val(&own[..]))
            + ties
    }
}

impl Kept {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> usize {
        let batches = self.pieces.iter().map(|piece| &piece.batch);
        batches.clone().map(batch_bytes).sum::<usize>()
            / batches.map(RecordBatch::num_rows).sum::<usize>().max(1)
    }

    /// Adds a piece, and returns its number. Its memory is the caller's until it is [narrowed](Self::narrow).
    pub fn add(&mut self, batch: RecordBatch, ties: Option<Arc<Rows>>) -> u32 {
        self.pieces.push(Piece { batch, positions: None, ties });
        self.pieces.len() as u32 - 1
    }

    /// Replaces a piece's batch by `rows`, from [`copy_taken`].
    pub fn narrow(&mut self, piece: u32, (rows, positions): (RecordBatch, Vec<u32>)) {
        let piece = &mut self.pieces[piece as usize];
        if rows.num_rows() == 0 {
            piece.ties = None;
        }
        (piece.positions, piece.batch) = ((rows.num_rows() > 0).then_some(positions), rows);
        self.bytes += piece.bytes();
    }

    pub fn tie(&self, [piece, row]: Place) -> &[u8] {
        self.pieces[piece as usize].ties.as_ref().map_or(&[], |ties| ties.row(row as usize).data())
    }

    /// There is at least one place.
    pub fn take(&self, places: impl Iterator<Item = Place>) -> Result<RecordBatch> {
        let (mut numbers, mut batches) = (vec![usize::MAX; self.pieces.len()], Vec::new());
        let locate = |[piece, row]: Place| {
            let (number, Piece { batch, positions, .. }) =
                (&mut numbers[piece as usize], &self.pieces[piece as usize]);
            if *number == usize::MAX {
                *number = batches.len();
                batches.push(batch.clone());
            }
            (*number, positions.as_ref().map_or(row, |positions| positions[row as usize]) as usize)
        };
        let located: Vec<_> = places.map(locate).collect();
        combined(batches[0].schema(), &batches, located.len(), |pieces| interleave(pieces, &located))
    }

    /// Keeps only the rows at `places`, which it changes to their new places.
    pub fn compact<'a>(
        &mut self,
        places: impl Iterator<Item = &'a mut Place>,
        ties: &RowConverter,
    ) -> Result<()> {
        let rows = |piece: &Piece| piece.positions.as_ref().map_or(piece.batch.num_rows(), Vec::len);
        let mut new_rows = Vec::from_iter(self.pieces.iter().map(|piece| vec![u32::MAX; rows(piece)]));
        let mut needed = Vec::new();
        for place in places {
            let new_row = &mut new_rows[place[0] as usize][place[1] as usize];
            if *new_row == u32::MAX {
                *new_row = needed.len() as u32;
                needed.push(*place);
            }
            *place = [0, *new_row];
        }
        let mut compact = Self::default();
        if let Some(&[first, _]) = needed.first() {
            let ties = self.pieces[first as usize].ties.as_ref().map(|_| {
                let (mut rows, old) =
                    (ties.empty_rows(needed.len(), 0), |[piece, _]: Place| &self.pieces[piece as usize].ties);
                needed.iter().for_each(|&place| {
                    old(place).iter().for_each(|old| rows.push(old.row(place[1] as usize)))
                });
                Arc::new(rows)
            });
            compact.add(compacted(&self.take(needed.iter().copied())?)?, ties);
            compact.bytes = compact.pieces[0].bytes();
        }
        *self = compact;
        Ok(())
    }
}

/// The rows of `batch` that are taken, and where each of all its rows is among them.
pub(super) fn copy_taken(batch: &RecordBatch, is_taken: &[bool]) -> Result<(RecordBatch, Vec<u32>)> {
    let (mut rows, mut positions) = (Vec::new(), vec![0; is_taken.len()]);
    for (row, _) in is_taken.iter().enumerate().filter(|(_, is_taken)| **is_taken) {
        positions[row] = rows.len() as u32;
        rows.push(row as u32);
    }
    Ok((compacted(&rows_at(batch, &rows.into())?)?, positions))
}

/// Unlike Arrow's own, this takes from a batch with no columns.
pub(super) fn rows_at(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| take(column, rows, None));
    batch_of(batch.schema(), columns.collect::<Result<_, _>>()?, rows.len())
}
