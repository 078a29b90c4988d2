//! Hands a forest its features as columns.

use std::ops::Range;

use crate::ir::{Operand, Slice};

/// Rows are transposed this many at a time, so that they stay in the level 1 cache.
const TRANSPOSED_ROWS: usize = 16;

/// The values of one feature. NaN is a missing value.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Column<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl Column<'_> {
    pub fn slice(self, rows: Range<usize>) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[rows]),
            Self::F64(values) => Self::F64(&values[rows]),
        }
    }
}

/// Calls `score` with a column for each feature of `operands`. An operand that is one column is borrowed. The column
/// of a feature that is not `used` may be empty.
pub(in crate::cpu) fn with_columns(
    operands: &[Operand],
    used: &[bool],
    rows: usize,
    score: impl FnOnce(&[Column]),
) {
    let (mut singles, mut doubles) = (Vec::new(), Vec::new());
    let is_column = |operand: &Operand| {
        operand.width == 1 && operand.data.len() == rows && !matches!(operand.data, Slice::I64(_))
    };
    let parts = operands.iter().scan(used, |used, operand| Some((operand, used.split_off(..operand.width)?)));
    for (operand, used) in parts.clone().filter(|(operand, _)| !is_column(operand)) {
        match operand.data {
            Slice::F32(values) => transpose(values, used, rows, &mut singles),
            other => transpose(&other.floats(), used, rows, &mut doubles),
        }
    }
    let (mut singles, mut doubles) = (singles.chunks_exact(rows), doubles.chunks_exact(rows));
    let mut columns = Vec::with_capacity(used.len());
    for (operand, used) in parts {
        columns.extend(used.iter().map(|is_used| match operand.data {
            Slice::F32(values) if is_column(operand) => Column::F32(values),
            Slice::F64(values) if is_column(operand) => Column::F64(values),
            _ if !is_used => Column::F32(&[]),
            Slice::F32(_) => Column::F32(singles.next().unwrap_or_default()),
            _ => Column::F64(doubles.next().unwrap_or_default()),
        }));
    }
    score(&columns);
}

/// Appends the `used` columns of `values`, which are `rows` rows or the one row of a constant.
fn transpose<T: Copy + Default>(values: &[T], used: &[bool], rows: usize, columns: &mut Vec<T>) {
    let (width, start) = (used.len(), columns.len());
    let features = Vec::from_iter((0..width).filter(|&feature| used[feature]));
    if values.len() == width {
        return features
            .iter()
            .for_each(|&feature| columns.extend(std::iter::repeat_n(values[feature], rows)));
    }
    columns.resize(start + features.len() * rows, T::default());
    for (block, first) in values.chunks(TRANSPOSED_ROWS * width).zip((0..).step_by(TRANSPOSED_ROWS)) {
        for (column, &feature) in columns[start..].chunks_exact_mut(rows).zip(&features) {
            column[first..]
                .iter_mut()
                .zip(block.chunks_exact(width))
                .for_each(|(to, row)| *to = row[feature]);
        }
    }
}
