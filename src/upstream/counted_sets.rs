//! DataFusion's `EXCEPT ALL` and `INTERSECT ALL` keep or drop all the copies of a row, where they should count them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident};

/// Numbers the copies of each row on both sides, and matches by that number too.
///
/// `plan` must not be optimised yet, because only then does such a join always come from a set operation.
pub(crate) fn numbering_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut joins = 0;
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if counts_copies(&join) => {
            joins += 1;
            let [left_copy, right_copy] = ["left", "right"].map(|side| format!("__{side}_copy_{joins}"));
            let (left, right) = (numbered(join.left, &left_copy)?, numbered(join.right, &right_copy)?);
            let on = join.on.into_iter().chain([(ident(left_copy), ident(right_copy))]).collect();
            let (kind, constraint) = (join.join_type, join.join_constraint);
            let counted = Join::try_new(left, right, on, None, kind, constraint, join.null_equality, false)?;
            let columns = join.schema.columns().into_iter().map(Expr::Column);
            LogicalPlanBuilder::from(LogicalPlan::Join(counted))
                .project(columns)?
                .build()
                .map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

fn counts_copies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(_))
}

fn numbered(side: Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let columns = side.schema().columns().into_iter().map(Expr::Column).collect();
    let number = row_number().partition_by(columns).build()?.alias(name);
    LogicalPlanBuilder::from(side).window([number])?.build().map(Arc::new)
}
