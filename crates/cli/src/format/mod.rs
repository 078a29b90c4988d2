//! Turns batches into text, in one of the output formats.

mod csv;
mod json;
mod table;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::FormatOptions;

pub use self::table::MaxRows;

const DISPLAY: FormatOptions = FormatOptions::new().with_null("NULL");

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "ndjson")]
    NdJson,
}

#[derive(Clone, Copy)]
pub struct PrintOptions {
    pub format: Format,
    pub max_rows: MaxRows,
    pub quiet: bool,
}

/// Prints one result. Each call appends to `out` the text that is ready.
pub trait Printer {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()>;

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()>;
}

impl PrintOptions {
    pub fn printer(&self, schema: SchemaRef) -> Box<dyn Printer> {
        match self.format {
            _ if schema.fields().is_empty() => Box::new(Nothing),
            Format::Table => Box::new(table::Table::new(schema, self.max_rows)),
            Format::Csv => Box::new(csv::Csv::new(schema)),
            Format::Json => Box::new(json::JsonArray::default()),
            Format::NdJson => Box::new(json::JsonLines),
        }
    }
}

/// For statements such as `SET` and `CREATE`, whose result has no columns.
struct Nothing;

impl Printer for Nothing {
    fn batch(&mut self, _batch: &RecordBatch, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}
