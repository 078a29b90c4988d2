//! Random tables of vectors, and Parquet files of every layout.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, FixedSizeListArray, Float64Array, Int64Array, LargeListArray, ListArray, RecordBatch,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::parser::parse_message_type;
use rand::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    List,
    Large,
    Fixed,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub kind: Kind,
    pub element: DataType,
    pub child: &'static str,
    pub width: usize,
    pub is_ragged: bool,
    /// The share of NULL rows and of NULL elements; `None` where the type forbids them.
    pub null_rows: Option<f64>,
    pub null_elements: Option<f64>,
    /// How many different values there are, which decides whether a dictionary holds them.
    pub distinct: u32,
}

impl Shape {
    pub fn regular(width: usize) -> Self {
        Self {
            kind: Kind::List,
            element: DataType::Float32,
            child: "item",
            width,
            is_ragged: false,
            null_rows: Some(0.0),
            null_elements: Some(0.0),
            distinct: 1 << 22,
        }
    }

    pub fn random(rng: &mut StdRng) -> Self {
        let shares = [None, Some(0.0), Some(0.02), Some(0.02), Some(0.5), Some(0.99)];
        Self {
            kind: pick(rng, &[Kind::List, Kind::Large, Kind::Fixed]),
            element: pick(rng, &[DataType::Float32, DataType::Float64, DataType::Float16, DataType::Int8]),
            child: pick(rng, &["item", "element"]),
            width: pick(rng, &[1, 2, 7, 8, 9, 33, 70]),
            is_ragged: rng.random(),
            null_rows: pick(rng, &shares),
            null_elements: pick(rng, &shares),
            distinct: pick(rng, &[1, 3, 300, 1 << 22]),
        }
    }

    fn column(&self, rng: &mut StdRng, rows: usize) -> ArrayRef {
        let is_valid: Vec<bool> =
            (0..rows).map(|_| !rng.random_bool(self.null_rows.unwrap_or(0.0))).collect();
        let lengths = is_valid.iter().map(|is_valid| match (self.kind, is_valid, self.is_ragged) {
            (Kind::Fixed, ..) | (_, true, false) => self.width,
            (_, true, true) => rng.random_range(0..=self.width),
            (_, false, _) => 0,
        });
        let lengths: Vec<usize> = lengths.collect();
        let largest = if self.element.primitive_width() < Some(4) { 127.0 } else { f64::MAX };
        let value = |_| {
            let is_null = rng.random_bool(self.null_elements.unwrap_or(0.0));
            (!is_null).then(|| (f64::from(rng.random_range(0..self.distinct)) / 7.0 - 1.0) % largest)
        };
        let values: Float64Array = (0..lengths.iter().sum::<usize>()).map(value).collect();
        let values = cast(&values, &self.element).unwrap();
        let field = Arc::new(Field::new(self.child, self.element.clone(), self.null_elements.is_some()));
        let nulls = Some(NullBuffer::from(is_valid));
        match self.kind {
            Kind::List => Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths), values, nulls)),
            Kind::Large => {
                Arc::new(LargeListArray::new(field, OffsetBuffer::from_lengths(lengths), values, nulls))
            }
            Kind::Fixed => Arc::new(FixedSizeListArray::new(field, self.width as i32, values, nulls)),
        }
    }
}

pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

/// `v` has the given shape, and `w` is a point in the plane.
pub fn table(rng: &mut StdRng, ids: Range<i64>, shape: &Shape) -> RecordBatch {
    let ids = Int64Array::from_iter_values(ids);
    let (v, w) = (shape.column(rng, ids.len()), Shape::regular(2).column(rng, ids.len()));
    let columns = [("v", v, shape.null_rows.is_some()), ("id", Arc::new(ids), false), ("w", w, true)];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub fn random_properties(rng: &mut StdRng) -> WriterPropertiesBuilder {
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
    ];
    let has_index = rng.random_bool(0.7);
    WriterProperties::builder()
        // In version 2, bytes and 16-bit floats would otherwise get a delta encoding.
        .set_encoding(Encoding::PLAIN)
        .set_writer_version(pick(rng, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_compression(pick(rng, &codecs))
        .set_dictionary_enabled(rng.random())
        .set_dictionary_page_size_limit(pick(rng, &[200, 1 << 20]))
        .set_write_batch_size(pick(rng, &[5, 64]))
        .set_data_page_size_limit(pick(rng, &[300, 2000, 1 << 20]))
        .set_data_page_row_count_limit(pick(rng, &[20, 20_000]))
        .set_max_row_group_row_count(Some(pick(rng, &[37, 200, 1 << 20])))
        .set_statistics_enabled(if has_index { EnabledStatistics::Page } else { EnabledStatistics::Chunk })
        .set_offset_index_disabled(!has_index)
}

pub fn write(path: &Path, table: &RecordBatch, properties: WriterPropertiesBuilder) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, table.schema(), Some(properties.build())).unwrap();
    writer.write(table).unwrap();
    writer.close().unwrap();
}

/// The repetition levels, definition levels and values of a page.
pub type RawPage<'a> = (&'a [u8], &'a [u8], &'a [f32]);

/// Writes the column `v` from pages that no writer at hand would make. Definition level 0 is a NULL list, 1 an empty
/// one, 2 a NULL element and 3 a value.
pub fn write_pages(path: &Path, rows: u64, pages: &[RawPage]) {
    let schema = "message m { optional group v (LIST) { repeated group list { optional float element; } } }";
    let (file, schema) = (File::create(path).unwrap(), Arc::new(parse_message_type(schema).unwrap()));
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();

    let mut sink = TrackedWrite::new(Vec::new());
    for &(repetitions, definitions, values) in pages {
        let mut bytes = Vec::new();
        for levels in [repetitions, definitions] {
            bytes.extend((2 * levels.len() as u32).to_le_bytes());
            bytes.extend(levels.iter().flat_map(|&level| [1 << 1, level]));
        }
        bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        let size = bytes.len();
        let page = Page::DataPage {
            buf: bytes.into(),
            num_values: repetitions.len() as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size)).unwrap();
    }
    let chunk = Bytes::from(sink.into_inner().unwrap());

    let metadata = ColumnChunkMetaData::builder(writer.schema_descr().column(0))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
        .set_num_values(pages.iter().map(|page| page.0.len() as i64).sum())
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(chunk.len() as i64);
    let closed = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: rows,
        metadata: metadata.build().unwrap(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    let mut group = writer.next_row_group().unwrap();
    group.append_column(&chunk, closed).unwrap();
    group.close().unwrap();
    writer.close().unwrap();
}
