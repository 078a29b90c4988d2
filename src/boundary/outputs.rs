//! Runs a model on a batch and puts the NULLs back.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, FixedSizeListArray, Float32Array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type};
use datafusion_predict_runtime::{Model, ModelPart};

use super::Argument;
use super::features::Features;
use crate::error::Problem;

/// The element of a list of outputs.
pub(crate) fn output_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Float32, true))
}

/// The outputs of `part` of `model` for each of `rows` rows, computed on the CPU.
pub(crate) fn score(
    model: &Model,
    part: &ModelPart,
    arguments: &[Argument],
    rows: usize,
) -> Result<FixedSizeListArray, Problem> {
    let width = part.output_width();
    let features =
        Features::new(model.name(), &model.signature_of(part), arguments, rows, part.graph().is_none())?;
    let mut outputs = vec![0.0; rows * width];
    let mut end = features.rows.rows * width;
    if end > 0 {
        features.with_values(|values| part.run(values, &mut outputs[..end]))?;
    }
    if features.rows.rows < rows {
        // From the back, so that no row is overwritten before it has moved.
        for run in features.rows.runs.iter().rev() {
            let start = end - run.len() * width;
            outputs.copy_within(start..end, run.start * width);
            end = start;
        }
    }
    if model.ends_with(part) {
        model.count_rows_scored(rows - features.nulls.as_ref().map_or(0, |nulls| nulls.null_count()));
    }
    let values = Arc::new(Float32Array::from(outputs));
    Ok(FixedSizeListArray::try_new(output_field(), width as i32, values, features.nulls)?)
}

/// As [`score`], except that a row that cannot be scored gets NULL. Such rows are found by halving.
pub(crate) fn score_or_null(
    model: &Model,
    part: &ModelPart,
    arguments: &[Argument],
    rows: usize,
) -> Result<FixedSizeListArray, Problem> {
    match score(model, part, arguments, rows) {
        Err(_) if rows > 1 => {
            let half = |start, rows| {
                let arguments: Vec<Argument> =
                    arguments.iter().map(|whole| whole.slice(start, rows)).collect();
                score_or_null(model, part, &arguments, rows)
            };
            Ok(concat(&[&half(0, rows / 2)?, &half(rows / 2, rows - rows / 2)?])?
                .as_fixed_size_list()
                .clone())
        }
        Err(_) => Ok(FixedSizeListArray::new_null(output_field(), part.output_width() as i32, rows)),
        scored => scored,
    }
}

/// Each row of a result of [`score`], NULL rows included.
pub(crate) fn output_rows(outputs: &FixedSizeListArray) -> impl ExactSizeIterator<Item = &[f32]> {
    outputs.values().as_primitive::<Float32Type>().values().chunks_exact(outputs.value_length() as usize)
}
