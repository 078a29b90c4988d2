//! Writes CSV files, with lists and structs as the shell prints them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, LargeStringBuilder, RecordBatch};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::ObjectStore;

/// DataFusion's sink with another serializer.
#[derive(Debug)]
pub(super) struct Sink(pub CsvSink);

#[async_trait]
impl FileSink for Sink {
    fn config(&self) -> &FileSinkConfig {
        self.0.config()
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        demux: SpawnedTask<Result<()>>,
        files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let options = self.0.writer_options();
        let serializer = Arc::new(Serializer(options.writer_options.clone()));
        let (compression, level) = (options.compression.into(), options.compression_level);
        spawn_writer_tasks_and_join(context, serializer, compression, level, store, demux, files).await
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

impl DisplayAs for Sink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

struct Serializer(WriterBuilder);

impl Serializer {
    fn text(&self, rows: &RecordBatch, has_header: bool) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.0.clone().with_header(has_header).build(&mut text).write(rows)?;
        Ok(text)
    }
}

impl BatchSerializer for Serializer {
    fn serialize(&self, batch: RecordBatch, is_first: bool) -> Result<Bytes> {
        let names = batch.schema_ref().fields().iter().map(|field| field.name());
        let columns = batch.columns().iter().map(flat).collect::<Result<Vec<_>>>()?;
        let (batch, has_header) =
            (RecordBatch::try_from_iter(names.zip(columns))?, is_first && self.0.header());
        let is_empty_row = |line: &[u8]| {
            line.len() > 1 && line.iter().all(|byte| [self.0.delimiter(), b'\r', b'\n'].contains(byte))
        };
        let text = self.text(&batch, has_header)?;
        if !text.split_inclusive(|&byte| byte == b'\n').any(is_empty_row) {
            return Ok(text.into());
        }
        // The reader skips a line of only delimiters, so a row of NULLs starts with a quoted empty field.
        let mut text = self.text(&batch.slice(0, 0), has_header)?;
        for row in 0..batch.num_rows() {
            let line = self.text(&batch.slice(row, 1), false)?;
            text.extend(is_empty_row(&line).then_some([self.0.quote(); 2]).into_iter().flatten().chain(line));
        }
        Ok(text.into())
    }
}

/// The column as text, if its values are lists, structs or maps.
fn flat(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(Arc::clone(column));
    }
    let options = FormatOptions::new().with_null("NULL");
    let (formatter, nulls) = (ArrayFormatter::try_new(column, &options)?, column.logical_nulls());
    let mut texts = LargeStringBuilder::new();
    for row in 0..column.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
        } else {
            formatter.value(row).write(&mut texts)?;
            texts.append_value("");
        }
    }
    Ok(Arc::new(texts.finish()))
}
