//! The operators that run model and distance calls, on the CPU or on a GPU.

mod call;
mod gather;
pub(crate) mod gpu;
mod hold;
mod index_scan;
mod knn;
mod pace;
mod predict;
pub(crate) mod questions;
mod remarks;
mod scoring;
mod slices;

use std::fmt;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};

pub(crate) use self::call::{Call, Function};
pub(crate) use self::gpu::{GPU_TILE_ROWS, OnGpu};
pub(crate) use self::index_scan::IndexScanExec;
pub(crate) use self::knn::{BLOCK_QUERIES, Exclusion, Knn, KnnJoinExec, Ranking, position};
pub(crate) use self::predict::PredictExec;
pub(crate) use self::remarks::{Estimates, Remarks};
use crate::plans::Plan;

/// An operator's line in `EXPLAIN`. The tree format prints the name itself, and takes one detail on each line.
fn write_operator(
    f: &mut fmt::Formatter,
    format: DisplayFormatType,
    operator: &dyn ExecutionPlan,
    details: impl IntoIterator<Item = String>,
) -> fmt::Result {
    match format {
        DisplayFormatType::TreeRender => f.write_str(&Vec::from_iter(details).join("\n")),
        _ => write!(f, "{}: {}", operator.name(), listed(details)),
    }
}

fn only_child(children: Vec<Plan>) -> Result<Plan> {
    let [child] = children.try_into().map_err(|_| internal_datafusion_err!("expected one input"))?;
    Ok(child)
}

/// It may have no column.
fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// Items with commas between them, for `EXPLAIN`.
fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
