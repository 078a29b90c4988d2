//! The formats `CSV` and `TSV`, as DataFusion calls them.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::common::{GetExt, Statistics, not_impl_err};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSinkConfig, FileSource,
};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_expr::LexRequirement;
use object_store::{ObjectMeta, ObjectStore};

use super::infer;
use super::options::Options;
use super::sink::Sink;
use super::source::Source;
use crate::plans::Plan;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CsvFactory {
    extension: &'static str,
    /// Replaces the session's default delimiter.
    delimiter: Option<u8>,
}

impl CsvFactory {
    pub const ALL: [Self; 2] =
        [Self { extension: "csv", delimiter: None }, Self { extension: "tsv", delimiter: Some(b'\t') }];

    fn format(self, mut options: Options, has_delimiter: bool) -> Arc<dyn FileFormat> {
        options.stock.delimiter =
            self.delimiter.filter(|_| !has_delimiter).unwrap_or(options.stock.delimiter);
        Arc::new(Format { extension: self.extension, options: Arc::new(options) })
    }
}

impl GetExt for CsvFactory {
    fn get_ext(&self) -> String {
        self.extension.to_owned()
    }
}

impl FileFormatFactory for CsvFactory {
    fn create(&self, session: &dyn Session, given: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        Ok(self.format(Options::parse(session, given)?, given.contains_key("format.delimiter")))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        self.format(Options::default(), false)
    }
}

#[derive(Debug)]
struct Format {
    extension: &'static str,
    options: Arc<Options>,
}

#[async_trait]
impl FileFormat for Format {
    fn get_ext(&self) -> String {
        self.extension.to_owned()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        Ok(format!("{}{}", self.extension, compression.get_ext()))
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        Some(self.options.stock.compression.into())
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        infer::schema(&self.options, session, store, files).await.map(Arc::new)
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    async fn create_physical_plan(&self, _: &dyn Session, scan: FileScanConfig) -> Result<Plan> {
        let scan = FileScanConfigBuilder::from(scan)
            .with_file_compression_type(self.options.stock.compression.into());
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    async fn create_writer_physical_plan(
        &self,
        input: Plan,
        _: &dyn Session,
        files: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Plan> {
        if files.insert_op != InsertOp::Append {
            return not_impl_err!("INSERT cannot replace CSV files; use COPY with OPTIONS (overwrite true)");
        }
        if self.options.skip_rows > 0 || self.options.has_decimal_commas() {
            return not_impl_err!("skip_rows and decimal_comma are only for reading; write to another table");
        }
        let sink = Sink(CsvSink::new(files, CsvWriterOptions::try_from(&self.options.stock)?));
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(Source::new(schema, Arc::clone(&self.options)))
    }
}
