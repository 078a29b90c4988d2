//! Reads labels and scores.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;

use crate::error::{Problem, refuse};

/// One row's true class and the model's score for it.
#[derive(Clone, Copy)]
pub(super) struct Example {
    pub is_positive: bool,
    pub score: f64,
    /// The gap between 1 and the next number of the score's own type.
    pub epsilon: f64,
}

fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    }
}

pub(super) fn check_score_type(given: &DataType) -> Result<(), Problem> {
    if !decoded(given).is_numeric() && !given.is_null() {
        refuse!(
            "the second argument must be a number, such as the result of predict_value, but it is {given}"
        );
    }
    Ok(())
}

/// Calls `visit` with each row that is `wanted` and has no NULL.
pub(super) fn for_each(
    labels: &ArrayRef,
    scores: &ArrayRef,
    wanted: impl Fn(usize) -> bool,
    mut visit: impl FnMut(usize, Example) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let nulls = NullBuffer::union(labels.logical_nulls().as_ref(), scores.logical_nulls().as_ref());
    let epsilon = match decoded(scores.data_type()) {
        DataType::Float16 => half::f16::EPSILON.into(),
        DataType::Float32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let doubles =
        |array| cast(array, &DataType::Float64).map(|own| own.as_primitive::<Float64Type>().values().clone());
    let label_type = decoded(labels.data_type());
    let classes =
        (label_type.is_numeric() || *label_type == DataType::Boolean).then(|| doubles(labels)).transpose()?;
    for (row, &score) in doubles(scores)?.iter().enumerate() {
        if !wanted(row) || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            continue;
        }
        let Some(class) =
            classes.as_ref().map(|all| all[row]).filter(|&class| (class == 0.0) | (class == 1.0))
        else {
            let label = array_value_to_string(labels, row)?;
            let label = if label_type.is_numeric() { label } else { format!("'{label}'") };
            refuse!(
                "a label must be a boolean, or the number 0 or 1, but one is {label}; \
                 compare the column with its positive class, as in label = {label}"
            );
        };
        visit(row, Example { is_positive: class == 1.0, score, epsilon })?;
    }
    Ok(())
}
