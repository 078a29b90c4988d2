//! DataFusion runs `DELETE` and `UPDATE` while it plans them, on the conditions that it finds in the optimised plan.
//!
//! Where a condition has become a join or has been folded away, it finds none, and changes every row. It ignores a
//! `LIMIT`, changes the rows under `EXPLAIN` too, and keeps the changes to some partitions when a later one fails.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::prelude::DataFrame;

/// Whether `plan` is such a statement, or explains one.
pub(crate) fn is_in(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => plan.inputs().into_iter().any(is_in),
        LogicalPlan::Dml(change) => matches!(change.op, WriteOp::Delete | WriteOp::Update),
        _ => false,
    }
}

/// Runs the statement with its condition in place, or refuses it. A table in memory stays as it was if it fails.
pub(crate) async fn run(plan: LogicalPlan, state: SessionState) -> Result<Vec<RecordBatch>> {
    let LogicalPlan::Dml(change) = &plan else {
        return plan_err!("DELETE and UPDATE cannot be explained; explain a SELECT with the same condition");
    };
    change.input.apply_with_subqueries(|node| match node {
        LogicalPlan::Subquery(_) | LogicalPlan::Limit(_) | LogicalPlan::Join(_) => plan_err!(
            "DELETE and UPDATE cannot have a subquery, a join or a LIMIT; \
             select the rows to keep with CREATE OR REPLACE TABLE {} AS SELECT ...",
            change.table_name
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    let table = source_as_provider(&change.target)?;
    let mut before = Vec::new();
    for partition in table.downcast_ref::<MemTable>().into_iter().flat_map(|table| &table.batches) {
        before.push((partition, partition.read().await.clone()));
    }
    // Some functions, such as `coalesce`, run only once they are simplified.
    let state = SessionStateBuilder::new_from_existing(state)
        .with_optimizer_rules(vec![Arc::new(SimplifyExpressions::new())])
        .build();
    let outcome = DataFrame::new(state, plan).collect().await;
    for (partition, batches) in before.into_iter().filter(|_| outcome.is_err()) {
        *partition.write().await = batches;
    }
    outcome
}
