//! Arrays as the columns that a device is sent, and the columns that it returns as arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array, Float64Array, Int64Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::ScalarValue;
use datafusion_predict_runtime::pipeline::{Element, HostColumn, Term};

use super::column::{Column, any_null, valid_runs};
use super::convert::Number;
use super::features::numbers;
use super::gather::{Piece, RowSet};
use super::output_field;
use crate::error::{Problem, refuse};

/// How an array is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// A scalar column as it is, with the [`native_element`] of its type.
    Native(Element),
    /// Numbers or lists of them, as F32 or F64. A row with a NULL in it has no value.
    Floats(Element),
    /// No values, only which rows are NULL.
    Validity,
}

/// The type that a device holds a scalar in, if its values compare as that type's do.
pub(crate) fn native_element(data_type: &DataType) -> Option<Element> {
    use DataType::*;
    Some(match data_type {
        Int8 => Element::I8,
        Int16 => Element::I16,
        Int32 | Date32 | Time32(_) => Element::I32,
        Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => Element::I64,
        UInt8 | Boolean => Element::U8,
        UInt16 => Element::U16,
        UInt32 => Element::U32,
        UInt64 => Element::U64,
        Float32 => Element::F32,
        Float64 => Element::F64,
        _ => return None,
    })
}

/// A column that is ready to be sent. It shares the array's buffer where that already fits.
pub(crate) struct Staged {
    element: Element,
    width: usize,
    values: Buffer,
    present: Option<Vec<u8>>,
}

impl Staged {
    /// `None` for lists that are all NULL, whose width nothing tells.
    pub fn new(array: &ArrayRef, form: Form) -> Result<Option<Self>, Problem> {
        let rows = array.len();
        let (element, width, values, nulls) = match form {
            Form::Validity => (Element::U8, 0, Buffer::default(), array.logical_nulls()),
            Form::Native(element) => (element, 1, native_values(array, element), array.logical_nulls()),
            Form::Floats(element) => {
                let column = Column::new(array)?;
                let width = match (column.lengths(), array.data_type()) {
                    (Some((first, Some(other))), _) => {
                        refuse!("it has lists of {first} and of {other} values")
                    }
                    (Some((width, None)), _) => width,
                    (None, &DataType::FixedSizeList(_, width)) => width as usize,
                    (None, _) => return Ok(None),
                };
                let skipped = column.nulls.as_ref().filter(|_| column.regular_width().is_none());
                let rows = RowSet { runs: valid_runs(skipped, rows), rows };
                let whole = [Piece { column: &column, within: 0..width }];
                let values = match element {
                    _ if width == 0 => Buffer::default(),
                    Element::F32 => numbers::<f32>(&whole, &rows, false)?.into_inner(),
                    _ => numbers::<f64>(&whole, &rows, false)?.into_inner(),
                };
                (
                    element,
                    width,
                    values,
                    any_null([column.nulls.clone(), column.rows_with_null_values(0..width)]),
                )
            }
        };
        let present = any_null([nulls]).map(|nulls| nulls.iter().map(u8::from).collect());
        Ok(Some(Self { element, width, values, present }))
    }

    pub fn as_column(&self) -> HostColumn<'_> {
        HostColumn {
            element: self.element,
            width: self.width,
            values: &self.values,
            present: self.present.as_deref(),
        }
    }
}

fn native_values(array: &ArrayRef, element: Element) -> Buffer {
    if let Some(booleans) = array.as_boolean_opt() {
        return booleans.values().iter().map(u8::from).collect();
    }
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * element.bytes(), data.len() * element.bytes())
}

/// A constant, not NULL, whose type has `element` as its [`native_element`].
pub(crate) fn constant_term(value: &ScalarValue, element: Element) -> Option<Term> {
    let bytes = native_values(&value.to_array().ok()?, element);
    Some(match element {
        Element::I8 => Term::Signed(bytes.typed_data::<i8>()[0].into()),
        Element::I16 => Term::Signed(bytes.typed_data::<i16>()[0].into()),
        Element::I32 => Term::Signed(bytes.typed_data::<i32>()[0].into()),
        Element::I64 => Term::Signed(bytes.typed_data::<i64>()[0]),
        Element::U8 => Term::Unsigned(bytes[0].into()),
        Element::U16 => Term::Unsigned(bytes.typed_data::<u16>()[0].into()),
        Element::U32 => Term::Unsigned(bytes.typed_data::<u32>()[0].into()),
        Element::U64 => Term::Unsigned(bytes.typed_data::<u64>()[0]),
        Element::F32 => Term::Float(bytes.typed_data::<f32>()[0].into()),
        Element::F64 => Term::Float(bytes.typed_data::<f64>()[0]),
    })
}

/// The values of a constant list, unless it is NULL or has one.
pub(crate) fn constant_vector(value: &ScalarValue) -> Option<Vec<f64>> {
    let column = Column::new(&value.to_array().ok()?).ok()?;
    let is_complete = column.nulls.is_none() && column.values.logical_null_count() == 0;
    Some(f64::values(&column.values).ok().filter(|_| is_complete)?.to_vec())
}

/// A downloaded F32 column, as `predict` returns it.
pub(crate) fn downloaded_lists(column: HostColumn) -> Result<FixedSizeListArray, Problem> {
    let values = Arc::new(Float32Array::new(copied(column), None));
    Ok(FixedSizeListArray::try_new(output_field(), column.width as i32, values, nulls(column))?)
}

/// A downloaded scalar F32 or F64 column.
pub(crate) fn downloaded_numbers(column: HostColumn) -> Float64Array {
    let values = match column.element {
        Element::F32 => copied::<f32>(column).iter().map(|&value| f64::from(value)).collect(),
        _ => copied(column),
    };
    Float64Array::new(values, nulls(column))
}

/// A downloaded scalar F32 column.
pub(crate) fn downloaded_singles(column: HostColumn) -> Float32Array {
    Float32Array::new(copied(column), nulls(column))
}

/// A downloaded scalar I64 column.
pub(crate) fn downloaded_classes(column: HostColumn) -> Int64Array {
    Int64Array::new(copied(column), nulls(column))
}

/// A copy, so that the pinned buffer can go back to its pool.
fn copied<T: ArrowNativeType>(column: HostColumn) -> ScalarBuffer<T> {
    Buffer::from_slice_ref(column.values).into()
}

fn nulls(column: HostColumn) -> Option<NullBuffer> {
    let present = column.present?;
    any_null([Some(NullBuffer::new(BooleanBuffer::collect_bool(present.len(), |row| present[row] != 0)))])
}
