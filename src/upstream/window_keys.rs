//! DataFusion sorts a window's input by the window's keys as they are written. It then fails to see that the input is
//! sorted if a key is negated or has a `CASE`, and the sort carries every vector that a key reads.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Window, ident};

const PREFIX: &str = "__window_key_";

/// Computes each key that is not a plain column in a projection below its window.
pub(crate) fn computed_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut added = 0;
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let mut keys: Vec<(Expr, String)> = Vec::new();
        let mut replace_keys = |mut part: Expr| {
            let Expr::WindowFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
            let ordering = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            for key in call.params.partition_by.iter_mut().chain(ordering) {
                if key.is_volatile() || matches!(key, Expr::Column(_) | Expr::Literal(..)) {
                    continue;
                }
                let position = keys.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
                    added += 1;
                    keys.push((key.clone(), format!("{PREFIX}{added}")));
                    keys.len() - 1
                });
                *key = ident(&keys[position].1);
            }
            Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
        };
        let results = &window.schema.fields()[window.input.schema().fields().len()..];
        let functions = window.window_expr.iter().zip(results).map(|(function, result)| {
            Ok(function.clone().unalias().transform_down(&mut replace_keys)?.data.alias(result.name()))
        });
        let functions: Vec<Expr> = functions.collect::<Result<_>>()?;
        if keys.is_empty() {
            return Ok(Transformed::no(node));
        }
        let columns = window.input.schema().columns().into_iter().map(Expr::Column);
        let keys = keys.into_iter().map(|(key, name)| key.alias(name));
        let input =
            LogicalPlanBuilder::from(Arc::clone(&window.input)).project(columns.chain(keys))?.build()?;
        let above =
            LogicalPlanBuilder::from(LogicalPlan::Window(Window::try_new(functions, Arc::new(input))?));
        above.project(window.schema.columns().into_iter().map(Expr::Column))?.build().map(Transformed::yes)
    })
    .data()
}
