//! Between a column of vectors and the forms that an index takes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, AsArray, FixedSizeListArray, make_array};
use datafusion::arrow::buffer::{MutableBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;

use crate::boundary::{Column, any_null};
use crate::error::InFunction;

/// The type of the elements and the size of one, if an index can be made of a column of `data_type`.
pub(super) fn indexable_element(data_type: &DataType) -> Option<(&DataType, usize)> {
    use DataType::{FixedSizeList, Float16, Float32, Float64, Int8, LargeList, List};
    let (List(element) | LargeList(element) | FixedSizeList(element, _)) = data_type else { return None };
    let element =
        Some(element.data_type()).filter(|own| matches!(own, Float16 | Float32 | Float64 | Int8))?;
    Some((element, element.primitive_width()?))
}

/// A column of vectors, with its values in f64.
pub(crate) struct WideVectors {
    values: ScalarBuffer<f64>,
    /// Where each vector starts and ends, unless it is NULL or has a NULL.
    ranges: Vec<Option<(usize, usize)>>,
    stored: ArrayRef,
    /// The length of the first list that is not NULL, and the first other length.
    pub(super) lengths: Option<(usize, Option<usize>)>,
}

impl WideVectors {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let column = Column::new(array).in_function("a search")?;
        let nulls: Option<NullBuffer> =
            any_null([column.nulls.clone(), column.rows_with_null_values(0..usize::MAX)]);
        let range = |row| {
            let range = column.range(row);
            nulls.as_ref().is_none_or(|own| own.is_valid(row)).then_some((range.start, range.end))
        };
        Ok(Self {
            values: cast(&column.values, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone(),
            ranges: (0..array.len()).map(range).collect(),
            lengths: column.lengths(),
            stored: column.values,
        })
    }

    /// `None` stands for a vector that is NULL or has a NULL.
    pub fn rows(&self) -> Vec<Option<&[f64]>> {
        self.ranges.iter().map(|range| range.map(|(start, end)| &self.values[start..end])).collect()
    }

    /// The bytes of each vector as the column has them, or as many zeros for one that is not complete.
    pub(super) fn stored_bytes(&self, vector_bytes: usize) -> Vec<u8> {
        let (data, mut bytes) = (self.stored.to_data(), Vec::with_capacity(self.ranges.len() * vector_bytes));
        let size = data.data_type().primitive_width().unwrap_or_default();
        for range in &self.ranges {
            match range {
                Some((start, _)) => {
                    bytes.extend(&data.buffers()[0][(data.offset() + start) * size..][..vector_bytes])
                }
                None => bytes.resize(bytes.len() + vector_bytes, 0),
            }
        }
        bytes
    }
}

/// A column of `data_type`, from the [stored bytes](WideVectors::stored_bytes) of vectors of `width`.
pub(super) fn from_stored(bytes: MutableBuffer, width: usize, data_type: &DataType) -> Result<ArrayRef> {
    let (
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _),
        Some((element, size)),
    ) = (data_type, indexable_element(data_type))
    else {
        return internal_err!("an index has no vectors of {data_type}");
    };
    let values =
        ArrayData::builder(element.clone()).len(bytes.len() / size).add_buffer(bytes.into()).build()?;
    let lists = FixedSizeListArray::try_new(Arc::clone(field), width as i32, make_array(values), None)?;
    Ok(cast(&lists, data_type)?)
}
