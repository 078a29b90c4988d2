//! A bordered table. Column widths depend on every row shown, so those rows are held until the end.

use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::ArrayFormatter;
use datafusion::arrow::util::pretty::pretty_format_batches;

use super::{DISPLAY, Printer};
use crate::text::shown;

#[derive(Clone, Copy)]
pub struct MaxRows(usize);

impl FromStr for MaxRows {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "inf" | "infinite" | "none" => Ok(Self(usize::MAX)),
            number => number.parse().map(Self).map_err(|_| "expected a number of rows, or inf"),
        }
    }
}

pub struct Table {
    shown: Vec<RecordBatch>,
    max_rows: usize,
    rows: usize,
}

impl Table {
    pub fn new(schema: SchemaRef, max_rows: MaxRows) -> Self {
        // The empty batch supplies the header when there are no rows.
        Self { shown: vec![RecordBatch::new_empty(schema)], max_rows: max_rows.0, rows: 0 }
    }
}

impl Printer for Table {
    fn batch(&mut self, batch: &RecordBatch, _out: &mut Vec<u8>) -> Result<()> {
        let wanted = batch.num_rows().min(self.max_rows.saturating_sub(self.rows));
        if wanted > 0 {
            self.shown.push(batch.slice(0, wanted));
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        writeln!(
            out,
            "{}",
            pretty_format_batches(&self.shown.iter().map(as_text).collect::<Result<Vec<_>>>()?)?
        )?;
        if self.rows > self.max_rows {
            writeln!(out, "First {} of {} rows. Use --maxrows inf to see all.", self.max_rows, self.rows)?;
        }
        Ok(())
    }
}

/// The batch's names and cells as they are shown.
fn as_text(batch: &RecordBatch) -> Result<RecordBatch> {
    let cells = |column: &ArrayRef| {
        let formatter = ArrayFormatter::try_new(column, &DISPLAY)?;
        let cell = |row| Ok(Some(shown(&formatter.value(row).try_to_string()?).into_owned()));
        Ok(Arc::new((0..column.len()).map(cell).collect::<Result<StringArray>>()?) as ArrayRef)
    };
    let names = batch.schema_ref().fields().iter().map(|field| shown(field.name()));
    RecordBatch::try_from_iter(names.zip(batch.columns().iter().map(cells).collect::<Result<Vec<_>>>()?))
}
