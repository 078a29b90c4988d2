//! The numbers that [`lateral`](super::lateral) gives the outer rows, and the conditions that can go below them.
//!
//! DataFusion moves no condition below a window that numbers all rows. But these numbers only tell the rows apart, so a
//! query for the neighbours of one row need not search for every row.

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder};

use super::consumers::unaliased;
use super::with_input;

/// The names of the numbers start with this.
pub(super) const PREFIX: &str = "__outer_row";

/// The filter with its conditions on the outer rows moved down to them, if it has any.
pub(super) fn filtered_first(filter: &Filter) -> Result<Option<LogicalPlan>> {
    if !filter.input.exists(|node| Ok(matches!(node, LogicalPlan::Window(_))))? {
        return Ok(None);
    }
    let (mut input, mut rest) = (None, Vec::new());
    for condition in split_conjunction(&filter.predicate) {
        match sink(input.as_ref().unwrap_or(&*filter.input), condition, None)? {
            Some(filtered) => input = Some(filtered),
            None => rest.push(condition.clone()),
        }
    }
    match (input, conjunction(rest)) {
        (Some(input), Some(rest)) => LogicalPlanBuilder::from(input).filter(rest)?.build().map(Some),
        (input, _) => Ok(input),
    }
}

/// `passed` is the number by which the windows above are partitioned, whose own window the condition must reach.
fn sink(plan: &LogicalPlan, condition: &Expr, mut passed: Option<String>) -> Result<Option<LogicalPlan>> {
    let reads = |input: &LogicalPlan| {
        condition.column_refs().into_iter().all(|column| input.schema().has_column(column))
    };
    let position = match plan {
        LogicalPlan::Window(window) if reads(&window.input) => {
            let [function] = &window.window_expr[..] else { return Ok(None) };
            let Expr::WindowFunction(call) = unaliased(function) else { return Ok(None) };
            let number = match &call.params.partition_by[..] {
                [] => plan.schema().field(plan.schema().fields().len() - 1).name(),
                [Expr::Column(number)] => &number.name,
                _ => return Ok(None),
            };
            if !number.starts_with(PREFIX)
                || passed.is_some_and(|own| own != *number)
                || condition.is_volatile()
            {
                return Ok(None);
            } else if call.params.partition_by.is_empty() {
                let filtered =
                    LogicalPlanBuilder::from(window.input.clone()).filter(condition.clone())?.build()?;
                return with_input(plan, 0, filtered).map(Some);
            }
            passed = Some(number.clone());
            0
        }
        LogicalPlan::Projection(own)
            if condition
                .column_refs()
                .into_iter()
                .all(|column| own.expr.iter().any(|expr| expr.try_as_col() == Some(column))) =>
        {
            0
        }
        LogicalPlan::Filter(_) => 0,
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner
            | JoinType::Left
            | JoinType::LeftSemi
            | JoinType::LeftAnti
            | JoinType::LeftMark
                if reads(&join.left) =>
            {
                0
            }
            JoinType::Inner if reads(&join.right) => 1,
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    sink(plan.inputs()[position], condition, passed)?
        .map(|input| with_input(plan, position, input))
        .transpose()
}
