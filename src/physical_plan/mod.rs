//! The operators that run model and distance calls, on the CPU or on a GPU.

mod call;
mod columns;
mod gather;
pub(crate) mod gpu;
mod hold;
mod knn;
mod pace;
mod predict;
mod remarks;
mod scans;
mod size;
mod slices;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, PhysicalExpr};

pub(crate) use self::call::{Call, Function};
pub(crate) use self::columns::{Subset, columns_of, substitute};
pub(crate) use self::knn::{BLOCK_QUERIES, GPU_TILE_ROWS, Knn, KnnJoinExec, OnGpu};
pub(crate) use self::predict::PredictExec;
pub(crate) use self::remarks::{Estimates, Remarks};
pub(crate) use self::scans::change_parquet_scans;
pub(crate) use self::size::rows_per_batch;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type ExprRef = Arc<dyn PhysicalExpr>;

/// An operator's line in `EXPLAIN`. The tree format prints the name itself, and takes one detail on each line.
fn write_operator(
    f: &mut fmt::Formatter,
    format: DisplayFormatType,
    operator: &dyn ExecutionPlan,
    details: impl fmt::Display,
) -> fmt::Result {
    if format != DisplayFormatType::TreeRender {
        return write!(f, "{}: {details}", operator.name());
    }
    let details = details.to_string();
    let starts_detail =
        |rest: &str| rest.split_once('=').is_some_and(|(key, _)| !key.contains([' ', '@', '#']));
    details.split(", ").enumerate().try_for_each(|(position, piece)| match position {
        0 => f.write_str(piece),
        _ if starts_detail(piece) => write!(f, "\n{piece}"),
        _ => write!(f, ", {piece}"),
    })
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
