//! Turns a call's feature columns into the typed inputs that a model declares.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float32Array, LargeStringArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, interleave};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::ColumnarValue;
use datafusion_predict_runtime::{InputSpec, Signature, ValueType, Values};

use super::Argument;
use super::column::{Column, any_null, valid_runs};
use super::convert::{Number, is_converted_here};
use super::gather::{self, Piece, RowSet};
use super::types::{bind_fields, check_type, check_width, known_width, wrong_count};
use crate::error::{Problem, refuse};

/// A batch of features, ready for the runtime.
pub(super) struct Features {
    pub buffers: Vec<Buffer>,
    /// In place of the one buffer of a network, its features as they came: in one list, or in a column each.
    pub columns: Vec<ArrayRef>,
    /// The rows of the batch that the buffers hold.
    pub rows: RowSet,
    /// The rows of the batch whose result is NULL.
    pub nulls: Option<NullBuffer>,
}

/// One of a model's inputs, and the pieces of columns that it is made of.
type Input<'a> = (&'a InputSpec, Vec<Piece<'a>>);

pub(super) enum Buffer {
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
    I64(ScalarBuffer<i64>),
    Text(LargeStringArray),
}

impl Features {
    /// Unless the model `is_network`, the buffers hold no row whose result is NULL, because the model might refuse
    /// whatever stands in its place.
    pub fn new(
        model: &str,
        signature: &Signature,
        arguments: &[Argument],
        rows: usize,
        is_network: bool,
    ) -> Result<Self, Problem> {
        let arrays: Vec<ArrayRef> =
            arguments.iter().map(|a| a.value.to_array_of_size(rows)).collect::<Result<_, _>>()?;
        super::check_float32(model, signature, arrays.iter().map(|array| array.data_type()))?;
        let as_struct = arrays.first().filter(|_| arrays.len() == 1).and_then(|only| only.as_struct_opt());
        let (arguments, columns) = match as_struct {
            Some(record) => {
                fields(model, signature, record).map(|(own, columns)| (Cow::Owned(own), columns))?
            }
            None => (arguments.into(), arrays.iter().map(Column::of_features).collect::<Result<_, _>>()?),
        };
        let arguments = &arguments[..];
        let Some(widths) = widths(model, signature, arguments, &columns)? else {
            let (nulls, rows) = (Some(NullBuffer::new_null(rows)), RowSet { runs: Vec::new(), rows: 0 });
            return Ok(Self { buffers: Vec::new(), columns: Vec::new(), rows, nulls });
        };
        let inputs = assign(model, signature, arguments, &columns, &widths)?;

        let strict = inputs.iter().filter(|(input, _)| !takes_missing(input)).flat_map(|(_, pieces)| pieces);
        let nulls = any_null(
            (columns.iter().map(|column| column.nulls.clone()))
                .chain(strict.map(|piece| piece.column.rows_with_null_values(piece.within.clone()))),
        );
        let null_count = nulls.as_ref().map_or(0, NullBuffer::null_count);
        let regular = columns.iter().all(|column| column.regular_width().is_some());
        // A few NULL rows are scored for nothing, which is cheaper than copying the others together.
        let has_all_rows = regular && null_count <= if is_network { rows / 4 } else { 0 };
        let rows = match has_all_rows {
            true => RowSet { runs: valid_runs(None, rows), rows },
            false => RowSet { runs: valid_runs(nulls.as_ref(), rows), rows: rows - null_count },
        };

        if let [(input, _)] = inputs[..]
            && is_network
            && input.value_type == ValueType::F32
            && has_all_rows
            && (widths.len() == 1 || widths.iter().all(|&width| width == 1))
        {
            let as_it_came = |column: &Column| -> Result<ArrayRef, Problem> {
                let needs_nans = takes_missing(input) && column.values.null_count() > 0;
                Ok(match is_converted_here(column.values.data_type()) && !needs_nans {
                    true => Arc::clone(&column.values),
                    false => Arc::new(Float32Array::new(column.numbers(takes_missing(input))?, None)),
                })
            };
            let columns = columns.iter().map(as_it_came).collect::<Result<_, _>>()?;
            return Ok(Self { buffers: Vec::new(), columns, rows, nulls });
        }
        let mut buffers = Vec::with_capacity(inputs.len());
        for group in inputs.chunk_by(are_neighbours_in_list) {
            match (group, group[0].0.value_type) {
                ([_, _, ..], ValueType::F32) => buffers.extend(dealt_out(group, &rows)?.map(Buffer::F32)),
                ([_, _, ..], ValueType::F64) => buffers.extend(dealt_out(group, &rows)?.map(Buffer::F64)),
                _ => {
                    for (input, pieces) in group {
                        buffers.push(Buffer::new(input, pieces, &rows)?);
                    }
                }
            }
        }
        Ok(Self { buffers, columns: Vec::new(), rows, nulls })
    }

    pub fn with_values<T>(&self, use_values: impl FnOnce(&[Values]) -> T) -> T {
        let strings = self.buffers.iter().map(|buffer| match buffer {
            Buffer::Text(text) => text.iter().collect(),
            _ => Vec::new(),
        });
        let strings: Vec<Vec<Option<&str>>> = strings.collect();
        let values = self.buffers.iter().zip(&strings).map(|(buffer, strings)| match buffer {
            Buffer::F32(values) => Values::F32(values),
            Buffer::F64(values) => Values::F64(values),
            Buffer::I64(values) => Values::I64(values),
            Buffer::Text(_) => Values::Text(strings),
        });
        use_values(&values.collect::<Vec<_>>())
    }
}

/// The fields of `record` that the model takes, in its order.
fn fields<'a>(
    model: &str,
    signature: &Signature,
    record: &'a StructArray,
) -> Result<(Vec<Argument<'a>>, Vec<Column>), Problem> {
    let (mut arguments, mut columns) = (Vec::new(), Vec::new());
    for (input, position) in
        signature.named_inputs().iter().zip(bind_fields(model, signature, "the struct", record.fields())?)
    {
        let (name, array) = (record.fields()[position].name(), record.column(position));
        let mut column = Column::of_features(array)?;
        column.nulls = any_null([column.nulls.take(), record.nulls().cloned()]);
        if let Some((width, None)) = column.lengths().filter(|_| !array.data_type().is_null()) {
            check_width(model, input, name, width)?;
        }
        arguments.push(Argument { name, value: Arc::clone(array).into() });
        columns.push(column);
    }
    Ok((arguments, columns))
}

/// Fails unless each of the columns that were bound by name has its own input's width. Scoring checks only their sum.
pub(crate) fn check_named_widths(
    model: &str,
    signature: &Signature,
    columns: &[Argument],
) -> Result<(), Problem> {
    for (position, Argument { name, value }) in columns.iter().enumerate().filter(|_| columns.len() > 1) {
        if let ColumnarValue::Array(lists) = value
            && known_width(lists.data_type()).is_none()
            && let Some((width, None)) =
                Column::of_features(lists)?.lengths().filter(|_| !lists.data_type().is_null())
        {
            check_width(model, &signature.named_inputs()[position], name, width)?;
        }
    }
    Ok(())
}

fn takes_missing(input: &InputSpec) -> bool {
    input.accepts_missing && input.value_type != ValueType::I64
}

/// How many features each column gives; `None` if a column has only NULL lists, and so no row has a result.
fn widths(
    model: &str,
    signature: &Signature,
    arguments: &[Argument],
    columns: &[Column],
) -> Result<Option<Vec<usize>>, Problem> {
    let mut widths = Vec::with_capacity(columns.len());
    for (argument, column) in arguments.iter().zip(columns) {
        match column.lengths() {
            None => return Ok(None),
            Some((width, None)) => widths.push(width),
            Some((first, Some(other))) => refuse!(
                "{} is ragged: it has lists of {first} and of {other} values, and {model} takes {} features",
                argument.describe(),
                signature.features()
            ),
        }
    }
    let given: usize = widths.iter().sum();
    if given != signature.features() {
        // A bare NULL is one feature if that fits, and otherwise a list.
        if given < signature.features() && columns.iter().any(|column| column.values.data_type().is_null()) {
            return Ok(None);
        }
        let lists = arguments
            .iter()
            .zip(&widths)
            .filter(|(argument, _)| known_width(&argument.value.data_type()).is_none());
        let detail: String =
            lists.map(|(list, width)| format!("; {} has a list of {width}", list.describe())).collect();
        return Err(wrong_count(model, signature, &given.to_string(), &detail));
    }
    Ok(Some(widths))
}

/// Deals the columns' positions out to the inputs, in order.
fn assign<'a>(
    model: &str,
    signature: &'a Signature,
    arguments: &[Argument],
    columns: &'a [Column],
    widths: &[usize],
) -> Result<Vec<Input<'a>>, Problem> {
    let (mut index, mut used) = (0, 0);
    let mut inputs = Vec::new();
    for input in &signature.inputs {
        let (mut pieces, mut wanted) = (Vec::new(), input.width);
        while wanted > 0 {
            let taken = wanted.min(widths[index] - used);
            if taken > 0 {
                check_type(
                    model,
                    arguments[index].name,
                    columns[index].values.data_type(),
                    input.value_type,
                )?;
                pieces.push(Piece { column: &columns[index], within: used..used + taken });
            }
            (wanted, used) = (wanted - taken, used + taken);
            if used == widths[index] {
                (index, used) = (index + 1, 0);
            }
        }
        inputs.push((input, pieces));
    }
    Ok(inputs)
}

/// Whether both inputs are single values of one kind, from one list.
fn are_neighbours_in_list((a, first): &Input, (b, second): &Input) -> bool {
    [a.width, b.width] == [1, 1]
        && std::ptr::eq(first[0].column, second[0].column)
        && (a.value_type, takes_missing(a)) == (b.value_type, takes_missing(b))
}

/// The values of each of these neighbours, from one pass over their list.
fn dealt_out<T: Number>(
    group: &[Input],
    rows: &RowSet,
) -> Result<impl Iterator<Item = ScalarBuffer<T>>, Problem> {
    let (input, Piece { column, within }) = (group[0].0, &group[0].1[0]);
    let all = Piece { column, within: within.start..within.start + group.len() };
    Ok(gather::into_columns(&numbers(&[all], rows, takes_missing(input))?, group.len()))
}

impl Buffer {
    fn new(input: &InputSpec, pieces: &[Piece], rows: &RowSet) -> Result<Self, Problem> {
        let missing = takes_missing(input);
        Ok(match input.value_type {
            ValueType::F32 => Self::F32(numbers(pieces, rows, missing)?),
            ValueType::F64 => Self::F64(numbers(pieces, rows, missing)?),
            ValueType::I64 => Self::I64(numbers(pieces, rows, missing)?),
            ValueType::Text | ValueType::Category => Self::Text(strings(pieces, rows)?),
        })
    }
}

pub(crate) fn numbers<T: Number>(
    pieces: &[Piece],
    rows: &RowSet,
    missing: bool,
) -> Result<ScalarBuffer<T>, Problem> {
    let values = |piece: &Piece| piece.column.numbers(missing);
    Ok(match gather::in_place(pieces, rows) {
        Some(span) => match values(&pieces[0])? {
            all if all.len() == span.len() => all,
            all => all.slice(span.start, span.len()),
        },
        None => gather::copy(pieces, &pieces.iter().map(values).collect::<Result<Vec<_>, _>>()?, rows).into(),
    })
}

pub(crate) fn strings(pieces: &[Piece], rows: &RowSet) -> Result<LargeStringArray, Problem> {
    let arrays = pieces.iter().map(|piece| as_text(&piece.column.values));
    let arrays: Vec<ArrayRef> = arrays.collect::<Result<_, _>>()?;
    let joined = match gather::in_place(pieces, rows) {
        Some(span) => arrays[0].slice(span.start, span.len()),
        None => {
            let places =
                |(piece, array): (usize, &ArrayRef)| (0..array.len()).map(|index| [piece, index]).collect();
            let places: Vec<Vec<[usize; 2]>> = arrays.iter().enumerate().map(places).collect();
            let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
            interleave(
                &arrays,
                &Vec::from_iter(gather::copy(pieces, &places, rows).into_iter().map(Into::into)),
            )?
        }
    };
    Ok(joined.as_string().clone())
}

/// A boolean becomes `0` or `1`, as it does in CatBoost.
fn as_text(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match values.data_type() {
        DataType::Boolean => as_text(&cast(values, &DataType::Int8)?),
        DataType::Dictionary(_, plain) if **plain == DataType::Boolean => as_text(&cast(values, plain)?),
        DataType::RunEndEncoded(_, plain) => as_text(&cast(values, plain.data_type())?),
        _ => cast(values, &DataType::LargeUtf8),
    }
}
