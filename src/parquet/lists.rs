//! Builds a list array of numbers from runs of rows and of elements.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, FixedSizeListArray, Float16Array, Float32Array, Float64Array, GenericListArray, Int8Array,
    NullBufferBuilder, OffsetSizeTrait,
};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::parquet::errors::{ParquetError, Result};

use super::corrupt;

/// A type of list that is read here.
#[derive(Clone)]
pub(super) struct ListType {
    pub kind: Kind,
    pub element: FieldRef,
    /// The bytes of an element in the file, where an `Int8` has four.
    pub size: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    List,
    LargeList,
    Fixed(i32),
}

impl ListType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (kind, element) = match data_type {
            DataType::List(element) => (Kind::List, element),
            DataType::LargeList(element) => (Kind::LargeList, element),
            DataType::FixedSizeList(element, width @ 1..) => (Kind::Fixed(*width), element),
            _ => return None,
        };
        let size = match element.data_type() {
            DataType::Float16 => 2,
            DataType::Float32 | DataType::Int8 => 4,
            DataType::Float64 => 8,
            _ => return None,
        };
        // The values are copied as the file has them.
        cfg!(target_endian = "little").then(|| Self { kind, element: Arc::clone(element), size })
    }
}

pub(super) struct Lists {
    list: ListType,
    /// The position of each row's first element.
    starts: Vec<usize>,
    nulls: NullBufferBuilder,
    values: MutableBuffer,
    null_values: NullBufferBuilder,
}

impl Lists {
    pub fn with_capacity(list: ListType, rows: usize, elements: usize) -> Self {
        Self {
            starts: Vec::with_capacity(rows + 1),
            nulls: NullBufferBuilder::new(rows),
            values: MutableBuffer::new(elements * list.size),
            null_values: NullBufferBuilder::new(elements),
            list,
        }
    }

    pub fn elements(&self) -> usize {
        self.null_values.len()
    }

    /// Adds rows that start at these positions among the elements that are added next.
    pub fn start_rows(&mut self, positions: impl ExactSizeIterator<Item = usize>) {
        let first = self.elements();
        self.nulls.append_n_non_nulls(positions.len());
        self.starts.extend(positions.map(|position| first + position));
    }

    /// Adds rows that are empty or NULL. In a list of fixed size they take up NULL elements.
    pub fn add_bare_rows(&mut self, count: usize, is_null: bool) {
        let width = if let Kind::Fixed(width) = self.list.kind { width as usize } else { 0 };
        let first = self.elements();
        self.starts.extend((0..count).map(|row| first + row * width));
        if is_null {
            self.nulls.append_n_nulls(count);
        } else {
            self.nulls.append_n_non_nulls(count);
        }
        if width > 0 {
            self.add_null_values(count * width);
        }
    }

    pub fn add_null_values(&mut self, count: usize) {
        self.values.extend_zeros(count * self.list.size);
        self.null_values.append_n_nulls(count);
    }

    pub fn add_values(&mut self, bytes: &[u8]) {
        self.values.extend_from_slice(bytes);
        self.null_values.append_n_non_nulls(bytes.len() / self.list.size);
    }

    /// Adds `count` values, whose bytes the caller writes.
    pub fn add_slots(&mut self, count: usize) -> &mut [u8] {
        let start = self.values.len();
        self.values.extend_zeros(count * self.list.size);
        self.null_values.append_n_non_nulls(count);
        &mut self.values.as_slice_mut()[start..]
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        self.starts.push(self.elements());
        self.values.shrink_to_fit();
        let (bytes, null_values) = (Buffer::from(self.values), self.null_values.finish());
        let values: ArrayRef = match self.list.element.data_type() {
            DataType::Int8 => {
                let narrowed = Vec::from_iter(bytes.typed_data::<i32>().iter().map(|&wide| wide as i8));
                Arc::new(Int8Array::try_new(narrowed.into(), null_values)?)
            }
            DataType::Float16 => Arc::new(Float16Array::try_new(bytes.into(), null_values)?),
            DataType::Float32 => Arc::new(Float32Array::try_new(bytes.into(), null_values)?),
            _ => Arc::new(Float64Array::try_new(bytes.into(), null_values)?),
        };
        let (element, nulls) = (self.list.element, self.nulls.finish());
        match self.list.kind {
            Kind::List => with_offsets::<i32>(element, &self.starts, values, nulls),
            Kind::LargeList => with_offsets::<i64>(element, &self.starts, values, nulls),
            Kind::Fixed(width) => {
                let mut lengths = self.starts.array_windows().map(|[start, end]| end - start);
                if let Some(length) = lengths.find(|&length| length != width as usize) {
                    return Err(corrupt(&format!("a list of fixed size {width} has {length} elements")));
                }
                Ok(Arc::new(FixedSizeListArray::try_new(element, width, values, nulls)?))
            }
        }
    }
}

fn with_offsets<O: OffsetSizeTrait>(
    element: FieldRef,
    offsets: &[usize],
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if O::from_usize(values.len()).is_none() {
        return Err(ParquetError::General(format!(
            "a batch has {} elements, which is too many for a list; lower datafusion.execution.batch_size",
            values.len()
        )));
    }
    let offsets = OffsetBuffer::new(offsets.iter().map(|&offset| O::usize_as(offset)).collect());
    Ok(Arc::new(GenericListArray::try_new(element, offsets, values, nulls)?))
}
