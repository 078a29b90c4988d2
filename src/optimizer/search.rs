//! Questions about a physical plan.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::LambdaVariable;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use crate::physical_plan::{ExprRef, Plan};

pub(super) fn contains(expr: &ExprRef, test: impl Fn(&ExprRef) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

pub(super) fn plan_contains(plan: &Plan, test: impl Fn(&ExprRef) -> bool) -> Result<bool> {
    use TreeNodeRecursion::{Continue, Stop};
    let mut visit = |expr: &ExprRef| Ok(if contains(expr, &test) { Stop } else { Continue });
    plan.exists(|node| Ok(node.apply_expressions(&mut visit)? == Stop))
}

/// A lambda numbers its variables after its input's columns, and fails if a rule adds or drops one of those. So
/// a plan that has one is left as it is.
pub(super) fn has_lambda(plan: &Plan) -> Result<bool> {
    plan_contains(plan, |part| part.is::<LambdaVariable>())
}

pub(super) fn estimated_rows(plan: &Plan) -> Result<Option<usize>> {
    Ok(StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?.num_rows.get_value().copied())
}
