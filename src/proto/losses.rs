//! What DataFusion's own encoding of a plan leaves out, without an error.

use datafusion::common::parsers::CompressionTypeVariant::UNCOMPRESSED;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType, TableScan};

/// Names a part of `plan` that `datafusion-proto` would change on the way, so that the query gave another answer. Such
/// a query must run where it is. The name is for people to read, and may change.
pub fn lost_in_encoding(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut lost = None;
    plan.apply_with_subqueries(|node| {
        lost = lost_of(node)?;
        Ok(if lost.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(lost)
}

fn lost_of(node: &LogicalPlan) -> Result<Option<&'static str>> {
    Ok(match node {
        LogicalPlan::Window(window) => {
            let is_lost = |expr: &Expr| {
                Ok(matches!(expr, Expr::WindowFunction(call)
                    if call.params.filter.is_some() || call.params.null_treatment == Some(NullTreatment::IgnoreNulls)))
            };
            let any = window.window_expr.iter().any(|expr| expr.exists(is_lost).unwrap_or(true));
            any.then_some("a window function with FILTER or IGNORE NULLS")
        }
        // No limit becomes the largest one, and that is cut to 32 bits.
        LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(Some(fetch)))
                if u32::try_from(skip.saturating_add(fetch)).is_ok() =>
            {
                None
            }
            _ => Some("an OFFSET without a LIMIT, or a LIMIT past 2^32 rows"),
        },
        LogicalPlan::TableScan(scan) => lost_of_files(scan),
        _ => None,
    })
}

fn lost_of_files(scan: &TableScan) -> Option<&'static str> {
    let table = source_as_provider(&scan.source).ok()?;
    let format = &table.downcast_ref::<ListingTable>()?.options().format;
    if let Some(csv) = format.downcast_ref::<CsvFormat>() {
        return (csv.options().compression != UNCOMPRESSED).then_some("a compressed CSV file");
    }
    let json = format.downcast_ref::<JsonFormat>()?;
    (json.options().compression != UNCOMPRESSED || !json.is_newline_delimited())
        .then_some("a JSON file that is compressed or holds an array")
}
