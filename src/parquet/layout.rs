//! Decides from a file's footer whether its vectors can be read here, and finds them.

use std::ops::Range;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::{Encoding, Repetition, Type};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::corrupt;
use super::lists::ListType;
use super::split::Split;

/// The column of a file that holds the elements of a list.
#[derive(Clone)]
pub(super) struct Leaf {
    pub index: usize,
    pub list: ListType,
    /// The lowest definition level of an element. The one below is an empty list, and a lower one a NULL list.
    pub element_level: u32,
    /// The definition level of an element that is not NULL.
    pub value_level: u32,
}

/// The leaf of each of the split's vectors, or `None` if the file needs the stock reader.
pub(super) fn find_leaves(metadata: &ParquetMetaData, split: &Split) -> Option<Vec<Leaf>> {
    // The stock reader numbers the rows by these ordinals.
    let mut groups = metadata.row_groups().iter().enumerate();
    if !groups.all(|(index, group)| group.ordinal().map(usize::try_from) == Some(Ok(index))) {
        return None;
    }
    let footer = metadata.file_metadata();
    let stored = parquet_to_arrow_schema(footer.schema_descr(), footer.key_value_metadata()).ok()?;
    split
        .vectors
        .fields()
        .iter()
        .zip(&split.paths)
        .map(|(field, path)| find_leaf(metadata, &stored, field, path))
        .collect()
}

fn find_leaf(metadata: &ParquetMetaData, stored: &Schema, field: &Field, path: &[String]) -> Option<Leaf> {
    let (list, mut found) = (ListType::of(field.data_type())?, stored.field_with_name(&path[0]).ok()?);
    for name in &path[1..] {
        let DataType::Struct(fields) = found.data_type() else { return None };
        found = fields.find(name)?.1;
    }
    let found = ListType::of(found.data_type())?;
    let needs_no_cast = (found.kind, found.element.data_type()) == (list.kind, list.element.data_type())
        && (list.element.is_nullable() || !found.element.is_nullable());

    let schema = metadata.file_metadata().schema_descr();
    let index = schema.columns().iter().position(|column| column.path().parts().starts_with(path))?;
    let (column, mut node, mut are_optional) = (schema.column(index), schema.root_schema(), Vec::new());
    for name in path {
        node = node.is_group().then(|| node.get_fields())?.iter().find(|own| own.name() == name)?;
        let info = node.get_basic_info();
        are_optional.push(info.has_repetition() && info.repetition() == Repetition::OPTIONAL);
    }
    // A list that cannot be NULL would be read as one where its struct is NULL.
    let takes_nulls = are_optional.last() == Some(&true) || !are_optional.contains(&true);
    let element_level = 1 + are_optional.iter().map(|&own| u32::from(own)).sum::<u32>();
    let value_level = u32::try_from(column.max_def_level()).ok()?;
    let stored_size = match column.physical_type() {
        Type::FLOAT | Type::INT32 => 4,
        Type::DOUBLE => 8,
        Type::FIXED_LEN_BYTE_ARRAY => usize::try_from(column.type_length()).ok()?,
        _ => return None,
    };
    let is_flat_list = stored_size == list.size
        && takes_nulls
        && column.max_rep_level() == 1
        && (element_level..=element_level + 1).contains(&value_level);

    let is_known = |encoding| {
        matches!(
            encoding,
            Encoding::PLAIN | Encoding::RLE | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
        )
    };
    let can_decode = |chunk: &ColumnChunkMetaData| {
        chunk.column_type() == column.physical_type()
            && chunk.encodings().next().is_some()
            && chunk.encodings().all(is_known)
    };
    let mut groups = metadata.row_groups().iter();
    (needs_no_cast && is_flat_list && groups.all(|group| group.columns().get(index).is_some_and(can_decode)))
        .then_some(Leaf { index, list, element_level, value_level })
}

/// The number of the first row of each row group, and then the number of rows.
pub(super) fn group_starts(metadata: &ParquetMetaData) -> Result<Vec<usize>> {
    let (mut starts, mut total) = (vec![0], 0usize);
    for group in metadata.row_groups() {
        let sum = usize::try_from(group.num_rows()).ok().and_then(|rows| total.checked_add(rows));
        total = sum.ok_or_else(|| corrupt("a row group has an impossible number of rows"))?;
        starts.push(total);
    }
    Ok(starts)
}

/// Where a column chunk is in a file of `size` bytes.
pub(super) fn chunk_bytes(chunk: &ColumnChunkMetaData, size: u64) -> Result<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    match (u64::try_from(start), u64::try_from(chunk.compressed_size())) {
        (Ok(start), Ok(length)) if start + length <= size => Ok(start..start + length),
        _ => Err(corrupt("a column lies outside it")),
    }
}

/// Whether a file of `size` bytes has a page index. The parquet crate panics on one that lies past the end.
pub(super) fn has_page_index(metadata: &ParquetMetaData, size: u64) -> bool {
    let columns = || metadata.row_groups().iter().flat_map(|group| group.columns());
    let is_within = |(offset, length): (Option<i64>, Option<i32>)| {
        offset
            .zip(length)
            .is_none_or(|(offset, length)| i128::from(offset) + i128::from(length) <= size.into())
    };
    columns().any(|column| column.offset_index_offset().is_some())
        && columns().all(|column| {
            is_within((column.offset_index_offset(), column.offset_index_length()))
                && is_within((column.column_index_offset(), column.column_index_length()))
        })
}

/// The first row and the position of each data page of a column chunk. Empty if there is no usable page index.
pub(super) fn page_starts(metadata: &ParquetMetaData, group: usize, leaf: usize) -> Vec<(usize, u64)> {
    let starts = || {
        let pages = metadata.offset_index()?.get(group)?.get(leaf)?.page_locations().iter();
        let starts =
            pages.map(|page| Some((page.first_row_index.try_into().ok()?, page.offset.try_into().ok()?)));
        let starts: Vec<(usize, u64)> = starts.collect::<Option<_>>()?;
        (starts.first()?.0 == 0 && starts.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)).then_some(starts)
    };
    starts().unwrap_or_default()
}
