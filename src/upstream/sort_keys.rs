//! DataFusion fails to see that partitions are sorted by a key such as `sqrt(x)` or `exp(-2 * x)`, because it cannot work
//! out the function's range. It then refuses its own plan, which merges those partitions.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort, ident};

use crate::functions::calls::is_our_call;

/// Computes each key that has a function of floats in a projection below its sort.
pub(crate) fn computed_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Sort(sort) = &node else { return Ok(Transformed::no(node)) };
        let (schema, mut keys, mut computed) = (sort.input.schema(), sort.expr.clone(), Vec::new());
        for (position, key) in keys.iter_mut().enumerate() {
            let visit = |part: &Expr| {
                Ok(match part {
                    _ if is_our_call(part) => TreeNodeRecursion::Jump,
                    Expr::ScalarFunction(_) if part.get_type(schema)?.is_floating() => {
                        TreeNodeRecursion::Stop
                    }
                    _ => TreeNodeRecursion::Continue,
                })
            };
            if key.expr.apply(visit)? == TreeNodeRecursion::Stop {
                let name = format!("__sort_key_{position}");
                computed.push(std::mem::replace(&mut key.expr, ident(&name)).unalias().alias(name));
            }
        }
        if computed.is_empty() {
            return Ok(Transformed::no(node));
        }
        let columns = || schema.columns().into_iter().map(Expr::Column);
        let input =
            LogicalPlanBuilder::from(Arc::clone(&sort.input)).project(columns().chain(computed))?.build()?;
        let sorted = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(input), fetch: sort.fetch });
        LogicalPlanBuilder::from(sorted).project(columns())?.build().map(Transformed::yes)
    })
    .data()
}
