//! Runs a model on a batch, and makes the rows without a defined result NULL.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, FixedSizeListArray, PrimitiveArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::physical_plan::metrics::Count;
use datafusion_predict_runtime::{Model, ModelPart, Tally};

use super::column::any_null;
use super::convert::source_of;
use super::features::Features;
use super::{Argument, Distinct};
use crate::error::Problem;

/// What `EXPLAIN ANALYZE` shows of the values that a model has met.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub unknown_categories: Count,
    pub truncated_texts: Count,
}

/// The element of a list of outputs.
pub(crate) fn output_field() -> FieldRef {
    list_field(DataType::Float32)
}

fn list_field(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

/// The outputs of `part` of `model` for each of `rows` rows, computed on the CPU. They are `Float64` if the part
/// [gives that](ModelPart::gives_f64), and else `Float32`.
pub(crate) fn score(
    model: &Model,
    part: &ModelPart,
    arguments: &[Argument],
    rows: usize,
    counts: &Counts,
) -> Result<FixedSizeListArray, Problem> {
    let (width, is_last, executable) = (part.output_width(), model.ends_with(part), part.on_cpu()?);
    let features =
        Features::new(model.name(), &model.signature_of(part), arguments, rows, executable.takes_sources())?;
    let count = |tally: Tally| {
        counts.unknown_categories.add(tally.unknown_categories);
        counts.truncated_texts.add(tally.truncated_texts);
    };
    let outputs = match part.gives_f64() {
        true => run::<Float64Type>(&features, [rows, width], is_last, |to| {
            features.with_values(|values| executable.run_f64(values, to)).map(count)
        }),
        false => run::<Float32Type>(&features, [rows, width], is_last, |to| match &features.columns[..] {
            [] => features.with_values(|values| executable.run(values, to)).map(count),
            columns => {
                executable.run_sources(&Vec::from_iter(columns.iter().map(|column| source_of(column))), to)
            }
        }),
    }?;
    if is_last {
        model.count_rows_scored(rows - features.nulls.as_ref().map_or(0, |nulls| nulls.null_count()));
    }
    Ok(outputs)
}

fn run<T: ArrowPrimitiveType<Native: Into<f64>>>(
    features: &Features,
    [rows, width]: [usize; 2],
    masks_nans: bool,
    model: impl FnOnce(&mut [T::Native]) -> datafusion_predict_runtime::Result<()>,
) -> Result<FixedSizeListArray, Problem> {
    let mut outputs = vec![T::Native::default(); rows * width];
    let mut end = features.rows.rows * width;
    if end > 0 {
        model(&mut outputs[..end])?;
    }
    if features.rows.rows < rows {
        // From the back, so that no row is overwritten before it has moved.
        for run in features.rows.runs.iter().rev() {
            let start = end - run.len() * width;
            outputs.copy_within(start..end, run.start * width);
            end = start;
        }
    }
    // With no early exit, so that the search is vectorised.
    let has_nan = |values: &[T::Native]| values.iter().fold(false, |any, &value| any | value.into().is_nan());
    let defined = (masks_nans && has_nan(&outputs))
        .then(|| BooleanBuffer::collect_bool(rows, |row| !has_nan(&outputs[row * width..][..width])));
    let nulls = any_null([features.nulls.clone(), defined.map(NullBuffer::new)]);
    let values = Arc::new(PrimitiveArray::<T>::new(outputs.into(), None));
    Ok(FixedSizeListArray::try_new(list_field(T::DATA_TYPE), width as i32, values, nulls)?)
}

/// The outputs of all of `model`, as from [`score`] or [`score_or_null`]. A costly model runs once for equal rows.
pub(crate) fn score_distinct(
    model: &Model,
    mut arguments: Vec<Argument>,
    rows: usize,
    is_lenient: bool,
) -> Result<FixedSizeListArray, Problem> {
    let (score, counts) = (if is_lenient { score_or_null } else { score }, &Counts::default());
    match Distinct::find(model.whole(), &mut arguments, rows) {
        Some(distinct) => {
            Ok(distinct.repeat(&score(model, model.whole(), &arguments, distinct.rows, counts)?)?)
        }
        None => score(model, model.whole(), &arguments, rows, counts),
    }
}

/// As [`score`], except that a row that cannot be scored gets NULL. Such rows are found by halving.
pub(crate) fn score_or_null(
    model: &Model,
    part: &ModelPart,
    arguments: &[Argument],
    rows: usize,
    counts: &Counts,
) -> Result<FixedSizeListArray, Problem> {
    match score(model, part, arguments, rows, counts) {
        Err(_) if rows > 1 => {
            let half = |start, rows| {
                let arguments: Vec<Argument> =
                    arguments.iter().map(|whole| whole.slice(start, rows)).collect();
                score_or_null(model, part, &arguments, rows, counts)
            };
            Ok(concat(&[&half(0, rows / 2)?, &half(rows / 2, rows - rows / 2)?])?
                .as_fixed_size_list()
                .clone())
        }
        Err(_) => {
            let field = list_field(if part.gives_f64() { DataType::Float64 } else { DataType::Float32 });
            Ok(FixedSizeListArray::new_null(field, part.output_width() as i32, rows))
        }
        scored => scored,
    }
}

/// A result of [`score`] as `predict` returns it.
pub(crate) fn as_f32(outputs: &FixedSizeListArray) -> FixedSizeListArray {
    let Some(doubles) = outputs.values().as_primitive_opt::<Float64Type>() else { return outputs.clone() };
    let singles = Arc::new(doubles.unary::<_, Float32Type>(|value| value as f32));
    FixedSizeListArray::new(output_field(), outputs.value_length(), singles, outputs.nulls().cloned())
}

/// A result of [`as_f32`] without the position of the class, which ends each row.
pub(crate) fn without_class(outputs: &FixedSizeListArray) -> FixedSizeListArray {
    let width = outputs.value_length() as usize - 1;
    let rows = outputs.values().as_primitive::<Float32Type>().values().chunks_exact(width + 1);
    let values = PrimitiveArray::<Float32Type>::from_iter_values(rows.flat_map(|row| &row[..width]).copied());
    FixedSizeListArray::new(output_field(), width as i32, Arc::new(values), outputs.nulls().cloned())
}

/// One row of a result of [`score`].
#[derive(Clone, Copy)]
pub(crate) enum OutputRow<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl OutputRow<'_> {
    pub fn get(self, index: usize) -> f64 {
        match self {
            Self::F32(row) => row[index].into(),
            Self::F64(row) => row[index],
        }
    }
}

/// One value for each row of a result of [`score`], which is NULL where the row is.
pub(crate) fn read_rows<T: ArrowPrimitiveType>(
    outputs: &FixedSizeListArray,
    read: impl Fn(OutputRow) -> T::Native,
) -> PrimitiveArray<T> {
    let width = outputs.value_length() as usize;
    let values: Vec<T::Native> = match outputs.values().as_primitive_opt::<Float64Type>() {
        Some(doubles) => doubles.values().chunks_exact(width).map(|row| read(OutputRow::F64(row))).collect(),
        None => {
            let singles = outputs.values().as_primitive::<Float32Type>().values();
            singles.chunks_exact(width).map(|row| read(OutputRow::F32(row))).collect()
        }
    };
    PrimitiveArray::new(values.into(), outputs.nulls().cloned())
}
