//! Turns the cells of a CSV file into typed columns.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, LargeBinaryBuilder, LargeStringArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;

use super::options::{Options, how_to_set};
use super::records::Records;

/// How other programs write a missing value. These are NULL only in a column that is not text.
const MISSING: [&str; 7] = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", r"\N"];

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.contains(&cell)
}

impl Options {
    #[inline]
    pub(super) fn is_null(&self, cell: &[u8]) -> bool {
        let matches = |regex: &regex::Regex| str::from_utf8(cell).is_ok_and(|text| regex.is_match(text));
        self.null_regex.as_ref().map_or(cell.is_empty(), matches)
    }

    /// A number as Arrow parses it. With decimal commas, a point separates thousands and must not pass for one.
    pub(super) fn with_decimal_point<'a>(&self, cell: &'a [u8]) -> Cow<'a, [u8]> {
        let swap = |&byte: &u8| match byte {
            b',' => b'.',
            b'.' => b',',
            other => other,
        };
        let is_number = || cell.iter().all(|byte| byte.is_ascii_digit() || b",.+-eE".contains(byte));
        if self.has_decimal_commas() && is_number() { cell.iter().map(swap).collect() } else { cell.into() }
    }
}

/// Collects one column of a batch.
pub(super) struct Column {
    field: FieldRef,
    is_text: bool,
    cells: LargeBinaryBuilder,
}

impl Column {
    pub fn new(field: &FieldRef) -> Self {
        let is_text = match field.data_type() {
            DataType::Dictionary(_, values) => values.is_string(),
            other => other.is_string() || other.is_binary(),
        };
        Self { field: Arc::clone(field), is_text, cells: LargeBinaryBuilder::new() }
    }

    #[inline]
    pub fn push(&mut self, cell: &[u8], options: &Options) {
        if options.is_null(cell) {
            self.cells.append_null();
        } else if self.is_text {
            self.cells.append_value(cell);
        } else if options.has_decimal_commas() && self.field.data_type().is_numeric() {
            self.cells.append_value(options.with_decimal_point(cell.trim_ascii()));
        } else {
            self.cells.append_value(cell.trim_ascii());
        }
    }

    /// The cells since the last call, which came from `file`.
    pub fn finish(&mut self, file: &Records) -> Result<ArrayRef> {
        let (name, data_type) = (self.field.name(), self.field.data_type());
        let cells = LargeStringArray::try_from_binary(self.cells.finish()).map_err(|_| file.not_utf8())?;
        self.cells = LargeBinaryBuilder::with_capacity(cells.len(), cells.value_data().len() / 8 * 9);
        let values = match data_type {
            DataType::Null => new_null_array(data_type, cells.len()),
            _ if data_type.is_nested() => {
                return Err(file.error(format_args!(
                    "the column {name} cannot be read as {data_type}; declare it as VARCHAR, and use to_vector"
                )));
            }
            _ => cast(&cells, data_type)?,
        };
        // The cast has made NULL of whatever it could not parse.
        if let Some(nulls) = values.logical_nulls().filter(|nulls| nulls.null_count() > cells.null_count()) {
            let unparsed = cells.iter().zip(&nulls).filter_map(|(cell, is_valid)| cell.filter(|_| !is_valid));
            if let Some(cell) = unparsed.into_iter().find(|cell| !cell.is_empty() && !is_missing(cell)) {
                let cell: String = cell.chars().take(60).collect();
                return Err(file.error(format_args!(
                    "the column {name} has the type {data_type}, but one of its cells is '{cell}'. If that means a \
                     missing value, set {}. Otherwise declare the columns there, or set schema_infer_max_rec to infer \
                     their types from more rows",
                    how_to_set(&format!("null_regex '^({})?$'", regex::escape(&cell).replace('\'', "''")))
                )));
            }
        }
        Ok(values)
    }
}
