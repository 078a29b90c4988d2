//! Encodes a session's own scans, of CSV and of text files, as DataFusion's CSV scan of the same files and what that lacks.

use std::sync::Arc;

use datafusion::config::CsvOptions;
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion_proto::protobuf::PhysicalPlanNode;

use super::messages::{CsvScan, malformed, required};
use crate::csv::{Options, Source};
use crate::plans::Plan;
use crate::text_files;

/// `None` if `node` is not such a scan.
pub(super) fn encode_csv(
    node: &Plan,
    encode_stock: impl FnOnce(Plan) -> Result<PhysicalPlanNode>,
) -> Result<Option<CsvScan>> {
    let scan = node.downcast_ref::<DataSourceExec>();
    let Some((scan, source)) = scan.and_then(DataSourceExec::downcast_to_file_source::<Source>) else {
        return Ok(None);
    };
    let options = &source.options;
    let stock = CsvSource::new(source.table_schema().clone()).with_csv_options(options.stock.clone());
    Ok(Some(CsvScan {
        stock: Some(encode_stock(with_source(scan.clone(), Arc::new(stock))?)?),
        skip_rows: options.skip_rows as u64,
        keep_empty_rows: options.keep_empty_rows,
        decimal_comma: options.has_decimal_commas(),
        null_regex: options.stock.null_regex.clone(),
        terminator: options.stock.terminator.map(u32::from),
        compression: options.stock.compression.to_string(),
    }))
}

pub(super) fn decode_csv(
    message: &CsvScan,
    decode_stock: impl FnOnce(&PhysicalPlanNode) -> Result<Plan>,
) -> Result<Plan> {
    let plan = decode_stock(required(message.stock.as_ref())?)?;
    let scan = plan.downcast_ref::<DataSourceExec>();
    let (scan, stock) = required(scan.and_then(DataSourceExec::downcast_to_file_source::<CsvSource>))?;
    let options = Options {
        stock: CsvOptions {
            has_header: Some(stock.has_header()),
            delimiter: stock.delimiter(),
            quote: stock.quote(),
            escape: stock.escape(),
            comment: stock.comment(),
            newlines_in_values: Some(stock.newlines_in_values()),
            truncated_rows: Some(stock.truncate_rows()),
            terminator: message.terminator.map(u8::try_from).transpose().map_err(malformed)?,
            compression: message.compression.parse().map_err(malformed)?,
            null_regex: message.null_regex.clone(),
            ..CsvOptions::default()
        },
        skip_rows: message.skip_rows as usize,
        keep_empty_rows: message.keep_empty_rows,
        decimal_comma: Some(message.decimal_comma),
        null_regex: message.null_regex.as_deref().map(Options::compile).transpose()?,
    };
    let mut scan = scan.clone();
    scan.file_compression_type = options.stock.compression.into();
    with_source(scan, Arc::new(Source::new(stock.table_schema().clone(), Arc::new(options))))
}

/// `None` if `node` is not a scan of text files.
pub(super) fn as_stock_text_scan(node: &Plan) -> Result<Option<Plan>> {
    let scan = node
        .downcast_ref::<DataSourceExec>()
        .and_then(DataSourceExec::downcast_to_file_source::<text_files::Source>);
    scan.map(|(scan, source)| {
        with_source(scan.clone(), Arc::new(CsvSource::new(source.table_schema().clone())))
    })
    .transpose()
}

pub(super) fn from_stock_text_scan(plan: &Plan) -> Result<Plan> {
    let scan = plan.downcast_ref::<DataSourceExec>();
    let (scan, stock) = required(scan.and_then(DataSourceExec::downcast_to_file_source::<CsvSource>))?;
    with_source(scan.clone(), Arc::new(text_files::Source::new(stock.table_schema().clone())))
}

/// The same scan, with the same projection, by another source.
fn with_source(mut scan: FileScanConfig, source: Arc<dyn FileSource>) -> Result<Plan> {
    let projection = required(scan.file_source.projection())?;
    scan.file_source = required(source.try_pushdown_projection(projection)?)?;
    Ok(DataSourceExec::from_data_source(scan))
}
