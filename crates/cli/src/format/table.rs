//! A bordered table. Column widths depend on every row shown, so those rows are held until the end.

use std::io::Write;
use std::str::FromStr;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::Result;
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;

use super::{DISPLAY, Printer};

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
        writeln!(out, "{}", pretty_format_batches_with_options(&self.shown, &DISPLAY)?)?;
        if self.rows > self.max_rows {
            writeln!(out, "First {} of {} rows. Use --maxrows inf to see all.", self.max_rows, self.rows)?;
        }
        Ok(())
    }
}
