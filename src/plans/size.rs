//! The size of batches in bytes.

use datafusion::arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use datafusion::arrow::datatypes::DataType;

/// An operator that makes wide rows puts no more than this in one batch, unless one row is larger.
pub(crate) const BATCH_BYTES: usize = 16 << 20;

/// How many rows of `row_bytes` bytes go in one batch.
pub(crate) fn rows_per_batch(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).max(1)
}

/// The bytes of the batch's own rows. Arrow's measures count all of a buffer of which the batch has a slice.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

pub(crate) fn array_bytes(array: &dyn Array) -> usize {
    let flat = || array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size());
    match array.data_type() {
        DataType::List(_) => list_bytes(array.as_list::<i32>()),
        DataType::LargeList(_) => list_bytes(array.as_list::<i64>()),
        DataType::FixedSizeList(..) => array_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| array_bytes(column)).sum(),
        DataType::Utf8View => {
            array.len() * size_of::<u128>() + array.as_string_view().total_buffer_bytes_used()
        }
        DataType::BinaryView => {
            array.len() * size_of::<u128>() + array.as_binary_view().total_buffer_bytes_used()
        }
        _ => flat(),
    }
}

fn list_bytes<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> usize {
    let offsets = lists.value_offsets();
    let [first, end] = [offsets[0], offsets[lists.len()]].map(O::as_usize);
    size_of_val(offsets) + array_bytes(&lists.values().slice(first, end - first))
}
