//! Writes results as the text of a test file, and compares the floats in that text.

use std::collections::{HashSet, VecDeque};
use std::sync::LazyLock;

use datafusion::arrow::array::{Array, RecordBatch, make_array};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use regex::Regex;

const FORMAT: FormatOptions = FormatOptions::new().with_null("NULL");

/// How the floats of a result are written. Text and integers that look like other floats get no tolerance.
#[derive(Default)]
pub(super) struct Floats(HashSet<String>);

/// A cell is never blank and has no line break, either of which would end the record.
pub(super) fn cells(batches: &[RecordBatch], floats: &mut Floats) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in batches {
        let mut own = vec![Vec::new(); batch.num_rows()];
        for column in batch.columns() {
            floats.note(column)?;
            let formatter = ArrayFormatter::try_new(column, &FORMAT)?;
            for (at, row) in own.iter_mut().enumerate() {
                let text = formatter.value(at).try_to_string()?.replace('\n', "\\n").replace('\r', "\\r");
                row.push(if text.trim().is_empty() { "(empty)".to_owned() } else { text });
            }
        }
        rows.append(&mut own);
    }
    Ok(rows)
}

impl Floats {
    fn note(&mut self, values: &dyn Array) -> Result<()> {
        if values.data_type().is_floating() {
            let formatter = ArrayFormatter::try_new(values, &FORMAT)?;
            self.0.extend((0..values.len()).map(|at| formatter.value(at).to_string()));
        }
        values.to_data().child_data().iter().try_for_each(|inner| self.note(&make_array(inner.clone())))
    }

    /// Whether each expected row has an actual one. Sorted rows may be out of step, because last digits decide their order.
    pub fn agree(&self, expected: &str, actual: &str, in_order: bool, tolerance: f64) -> bool {
        let (mut left, reach) = (VecDeque::from_iter(actual.lines()), if in_order { 1 } else { usize::MAX });
        let is_found = |expected| {
            let place = left.iter().take(reach).position(|actual| self.is_near(expected, actual, tolerance));
            place.and_then(|place| left.remove(place)).is_some()
        };
        expected.lines().all(is_found) && left.is_empty()
    }

    /// Whether two rows differ only in the lengths of their spaces, and in floats that are within `tolerance`.
    fn is_near(&self, expected: &str, actual: &str, tolerance: f64) -> bool {
        let is_same = |(expected, actual): (&&str, &&str)| {
            let (Ok(wanted), Ok(found)) = (expected.parse::<f64>(), actual.parse::<f64>()) else {
                return expected == actual;
            };
            let is_near = wanted.is_finite() && (found - wanted).abs() <= tolerance * wanted.abs().max(1.0);
            expected == actual || (is_near && self.0.contains(*actual))
        };
        let (expected, actual) = (words(expected), words(actual));
        expected.len() == actual.len() && expected.iter().zip(&actual).all(is_same)
    }
}

/// The values, the signs of lists and structs, and an empty word for each run of spaces.
fn words(row: &str) -> Vec<&str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\s+|[\[\]{},]|[^\s\[\]{},]+").expect("a valid pattern"));
    WORD.find_iter(row.trim()).map(|word| word.as_str().trim()).collect()
}
