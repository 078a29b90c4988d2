//! The round trip of a logical plan.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};

use super::kept::Kept;

/// Encodes and decodes `plan`, and names the kind of part that does not come back the same. Such a query must not be
/// sent as a logical plan. The name is for people to read, and may change.
///
/// Functions, tables and operators that are left to an extension codec are taken to come back the same.
pub fn lost_in_encoding(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let codec = Kept::default();
    let decoded = logical_plan_to_bytes_with_extension_codec(plan, &codec).and_then(|bytes| {
        logical_plan_from_bytes_with_extension_codec(&bytes, &TaskContext::default(), &codec)
    });
    Ok(match decoded {
        Err(_) => Some("a part that cannot be encoded"),
        Ok(decoded) if files_read(&decoded)? != files_read(plan)? => Some("a table's files or options"),
        Ok(decoded) => (decoded != *plan).then_some("an operator or an expression that encoding changes"),
    })
}

/// Which files each scan reads, and how. The equality of plans ignores that.
fn files_read(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<ListingTable>()
        {
            let options = table.options();
            let paths =
                Vec::from_iter(table.table_paths().iter().map(|path| (path.get_url(), path.get_glob())));
            let csv = options.format.downcast_ref().map(CsvFormat::options);
            let json = options.format.downcast_ref().map(JsonFormat::options);
            let layout = (&options.file_extension, &options.table_partition_cols, &options.file_sort_order);
            tables.push(format!("{paths:?} {layout:?} {csv:?} {json:?}"));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}
