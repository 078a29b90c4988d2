//! Hands two columns of vectors to the distance kernels.

use std::ops::Range;

use datafusion::arrow::array::{Array, BooleanBufferBuilder, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use datafusion_predict_runtime::Metric;

use super::Argument;
use super::column::{Column, any_null, valid_runs};
use super::convert::Number;
use super::numbers::{Numbers, Selection};
use super::types::{element_type, unequal_lengths};
use crate::error::Problem;

/// One operand: a vector for each row, or one for all of them.
struct Side {
    column: Column,
    constant: bool,
}

/// The distance in each of `rows` rows, computed on the CPU.
pub(crate) fn distances(
    metric: Metric,
    left: &Argument,
    right: &Argument,
    rows: usize,
) -> Result<Float64Array, Problem> {
    // Every metric is symmetric, and the kernel streams its first operand.
    let (left, right) =
        if left.is_constant() && !right.is_constant() { (right, left) } else { (left, right) };
    let sides = [Side::new(left)?, Side::new(right)?];
    let null_lists = any_null(sides.iter().map(|side| side.for_each_row(side.column.nulls.clone(), rows)));

    let runs = runs_of_one_width(&sides, valid_runs(null_lists.as_ref(), rows));
    let runs = runs.map_err(|[a, b]| unequal_lengths(&left.describe(), a, &right.describe(), b))?;
    let (values, undefined) =
        measure(metric, &sides, is_summed_in_f32(&left.value, &right.value)?, &runs, rows)?;
    let null_values =
        sides.map(|side| side.for_each_row(side.column.rows_with_null_values(0..usize::MAX), rows));
    Ok(Float64Array::new(values.into(), any_null([null_lists, undefined].into_iter().chain(null_values))))
}

/// Whether a list type holds floats no wider than f32.
pub(crate) fn holds_f32(data_type: &DataType) -> bool {
    matches!(element_type(data_type), Some(DataType::Float32 | DataType::Float16))
}

/// Whether narrowing leaves every value finite that was, and leaves the vector its direction.
pub(crate) fn narrows_safely(values: &[f64]) -> bool {
    let largest = values.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
    largest == 0.0 || (largest as f32).is_normal()
}

/// Whether the CPU sums in f32. It does for bytes too, whose sums it keeps exact.
pub(crate) fn is_summed_in_f32(a: &ColumnarValue, b: &ColumnarValue) -> Result<bool, Problem> {
    let is_narrow = |side: &ColumnarValue| {
        holds_f32(&side.data_type()) || element_type(&side.data_type()) == Some(&DataType::Int8)
    };
    Ok(match (a, b) {
        _ if is_narrow(a) && is_narrow(b) => true,
        (column @ ColumnarValue::Array(_), ColumnarValue::Scalar(constant))
        | (ColumnarValue::Scalar(constant), column @ ColumnarValue::Array(_)) => {
            is_narrow(column) && narrows_safely(&f64::values(&Column::new(&constant.to_array()?)?.values)?)
        }
        _ => false,
    })
}

/// Splits `runs` where the vectors' length changes, or gives the first two lengths that differ.
fn runs_of_one_width(sides: &[Side; 2], runs: Vec<Range<usize>>) -> Result<Vec<Range<usize>>, [usize; 2]> {
    let regular = sides.iter().all(|side| side.column.regular_width().is_some());
    let lengths = |row| sides.each_ref().map(|side| side.range(row).len());
    let mut split = Vec::with_capacity(runs.len());
    for mut run in runs {
        while !run.is_empty() {
            let first = lengths(run.start);
            if first[0] != first[1] {
                return Err(first);
            }
            let change = if regular { None } else { run.clone().find(|&row| lengths(row) != first) };
            let end = change.unwrap_or(run.end);
            split.push(run.start..end);
            run.start = end;
        }
    }
    Ok(split)
}

/// The distances, and the rows that have none.
fn measure(
    metric: Metric,
    sides: &[Side; 2],
    in_f32: bool,
    runs: &[Range<usize>],
    rows: usize,
) -> Result<(Vec<f64>, Option<NullBuffer>), Problem> {
    let (left, right) = (
        Numbers::as_stored(&sides[0].column.values, in_f32)?,
        Numbers::widened(&sides[1].column.values, in_f32)?,
    );
    let mut distances = vec![0.0; rows];
    let mut defined = None;
    for run in runs {
        let operands = [0, 1].map(|side| {
            let span = sides[side].range(run.start).start..sides[side].range(run.end - 1).end;
            if sides[side].constant { Selection::Same(span) } else { Selection::Each(span) }
        });
        let mut undefined = |row: usize| {
            let defined = defined.get_or_insert_with(|| {
                let mut all = BooleanBufferBuilder::new(rows);
                all.append_n(rows, true);
                all
            });
            defined.set_bit(run.start + row, false);
        };
        let width = sides[0].range(run.start).len();
        left.distances(&right, metric, operands, width, &mut distances[run.clone()], &mut undefined)?;
    }
    Ok((distances, defined.map(|mut defined| NullBuffer::new(defined.finish()))))
}

impl Side {
    fn new(argument: &Argument) -> Result<Self, Problem> {
        Ok(Self { column: Column::new(&argument.value.to_array(1)?)?, constant: argument.is_constant() })
    }

    fn range(&self, row: usize) -> Range<usize> {
        self.column.range(if self.constant { 0 } else { row })
    }

    /// Spreads a constant's one bit over all the rows.
    fn for_each_row(&self, nulls: Option<NullBuffer>, rows: usize) -> Option<NullBuffer> {
        match nulls {
            Some(nulls) if self.constant => nulls.is_null(0).then(|| NullBuffer::new_null(rows)),
            other => other,
        }
    }
}

/// The values of a constant list, unless it is NULL or has one.
pub(crate) fn constant_vector(value: &ScalarValue) -> Option<Vec<f64>> {
    let column = Column::new(&value.to_array().ok()?).ok()?;
    let is_complete = column.nulls.is_none() && column.values.logical_null_count() == 0;
    Some(f64::values(&column.values).ok().filter(|_| is_complete)?.to_vec())
}
