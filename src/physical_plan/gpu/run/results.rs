//! The batches of a finished job, which are put together as they are asked for.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion_predict_runtime::gpu::Output;

use super::piece::Piece;
use super::work::BatchRunner;
use crate::error::InFunction;
use crate::physical_plan::batch_of;
use crate::physical_plan::gpu::download::downloaded_rows;
use crate::physical_plan::gpu::program::Place;

pub(super) struct Results {
    piece: Piece,
    output: Output,
    /// The output's rows that have been given.
    given: usize,
    /// The batch of the piece that the next row comes from or follows, and the number of that batch's first row.
    batch: usize,
    first_row: usize,
}

impl Results {
    pub fn new(piece: Piece, output: Output) -> Self {
        Self { piece, output, given: 0, batch: 0, first_row: 0 }
    }

    /// The columns that stayed on the host come from one input batch, so they are shared where no row was dropped.
    pub fn next(&mut self, work: &BatchRunner) -> Result<Option<RecordBatch>> {
        let (start, returned) = (self.given, &work.program.returned);
        if start == self.output.rows() {
            return Ok(None);
        }
        let mut end =
            self.output.rows().min(start.saturating_add(work.planned.context.session_config().batch_size()));
        // The row of the piece that each row of the output has. They are ascending, after a join too.
        let mut own_rows = None;
        if let Some((_, position)) =
            returned.iter().find(|(place, _)| matches!(place, Place::Host { source: 0, .. }))
        {
            let numbers = position.map(|position| bytemuck::cast_slice(self.output.column(position).values));
            let numbers: Option<&[u32]> = numbers.or(self.output.selection());
            let batch_end = loop {
                let batch_end = self.first_row + self.piece.batches[self.batch].num_rows();
                if numbers.map_or(start, |numbers| numbers[start] as usize) < batch_end {
                    break batch_end;
                }
                (self.batch, self.first_row) = (self.batch + 1, batch_end);
            };
            let within = |numbers: &[u32]| {
                start + numbers[start..end].partition_point(|&row| (row as usize) < batch_end)
            };
            end = numbers.map_or(end.min(batch_end), within);
            let is_whole = position.is_none() && end - start == batch_end - self.first_row;
            let in_batch =
                |numbers: &[u32]| numbers[start..end].iter().map(|row| row - self.first_row as u32).collect();
            own_rows = Some(match numbers {
                None => OwnRows::Run(start - self.first_row..end - self.first_row),
                Some(_) if is_whole => OwnRows::Run(0..end - start),
                Some(numbers) => OwnRows::Listed(in_batch(numbers)),
            });
        }

        let column = |(place, position): &(Place, Option<usize>)| -> Result<ArrayRef> {
            let downloaded = position.map(|position| self.output.column(position).slice(start..end));
            match (place, downloaded, &own_rows) {
                (Place::Device(resident), Some(column), _) => {
                    resident.read(column).in_function("DeviceToHostExec")
                }
                (&Place::Host { source: 0, index }, _, Some(rows)) => {
                    rows.of(self.piece.batches[self.batch].column(index))
                }
                (&Place::Host { source, index }, Some(rows), _) => {
                    Ok(take(work.tables[source - 1].0.rows.column(index), &downloaded_rows(rows), None)?)
                }
                _ => Err(internal_datafusion_err!("a column was not downloaded")),
            }
        };
        let columns = returned.iter().map(column).collect::<Result<_>>()?;
        self.given = end;
        batch_of(Arc::clone(&work.planned.output), columns, end - start).map(Some)
    }
}

/// Some rows of one batch.
enum OwnRows {
    Run(Range<usize>),
    Listed(UInt32Array),
}

impl OwnRows {
    fn of(&self, column: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Run(rows) => Ok(column.slice(rows.start, rows.len())),
            Self::Listed(rows) => Ok(take(column, rows, None)?),
        }
    }
}
