//! Helpers for DataFusion's plans, expressions and batches that know nothing of models.

mod columns;
mod expressions;
mod pattern;
mod scans;
mod size;

use std::sync::Arc;

use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

pub(crate) use self::columns::{Subset, columns_of, substitute};
pub use self::expressions::rewrite_parts;
pub(crate) use self::expressions::{Operation, list_index};
pub(crate) use self::pattern::Location;
pub use self::pattern::listing_table;
pub(crate) use self::scans::change_parquet_scans;
pub(crate) use self::size::{BATCH_BYTES, array_bytes, batch_bytes, rows_per_batch};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type ExprRef = Arc<dyn PhysicalExpr>;
