//! CSV with a header line. Arrow's own writer refuses lists and structs, which most predictions are.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::ArrayFormatter;

use super::{DISPLAY, Printer};

pub struct Csv {
    /// Held back until the first batch, so that a query which fails at once prints nothing.
    header: Option<SchemaRef>,
}

impl Csv {
    pub fn new(schema: SchemaRef) -> Self {
        Self { header: Some(schema) }
    }

    fn write_header_once(&mut self, out: &mut Vec<u8>) {
        let Some(schema) = self.header.take() else { return };
        for (index, field) in schema.fields().iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_field(field.name(), out);
        }
        out.push(b'\n');
    }
}

impl Printer for Csv {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write_header_once(out);
        let columns = batch
            .columns()
            .iter()
            .map(|column| Ok((ArrayFormatter::try_new(column, &DISPLAY)?, column.logical_nulls())))
            .collect::<Result<Vec<_>>>()?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            for (index, (formatter, nulls)) in columns.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    text.clear();
                    formatter.value(row).write(&mut text)?;
                    write_field(&text, out);
                }
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.write_header_once(out);
        Ok(())
    }
}

/// Quotes as RFC 4180 does. An empty string is quoted too, to tell it from NULL.
fn write_field(text: &str, out: &mut Vec<u8>) {
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        out.push(b'"');
        out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}
