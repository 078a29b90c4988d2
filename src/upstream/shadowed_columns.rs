//! DataFusion moves reads of struct fields towards the scan. It drops a projection on the way if the names of the
//! columns stay the same, although `km * 10 AS km` gives an old name a new value.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Scope;

/// Keeps a rule away from plans in which a projection gives a new value the name of one of its input's columns.
#[derive(Debug)]
pub(super) struct UnlessShadowed {
    pub rule: Arc<dyn OptimizerRule + Send + Sync>,
    pub scope: Scope,
}

impl UnlessShadowed {
    pub const RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];
}

impl OptimizerRule for UnlessShadowed {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use TreeNodeRecursion::{Continue, Stop};
        let is_shadowed =
            plan.apply_with_subqueries(|node| Ok(if shadows(node) { Stop } else { Continue }))? == Stop;
        if is_shadowed && self.scope.covers_logical(&plan)? {
            return Ok(Transformed::no(plan));
        }
        match self.rule.apply_order() {
            Some(_top_down) => plan.transform_down_with_subqueries(|node| self.rule.rewrite(node, config)),
            None => self.rule.rewrite(plan, config),
        }
    }
}

fn shadows(node: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = node else { return false };
    let new_names: HashSet<&String> = projection.expr.iter().filter_map(new_name).collect();
    projection.input.schema().fields().iter().any(|field| new_names.contains(field.name()))
}

/// The name that an alias gives, unless it only repeats its column's.
fn new_name(expr: &Expr) -> Option<&String> {
    let Expr::Alias(alias) = expr else { return None };
    alias.expr.try_as_col().is_none_or(|column| column.name != alias.name).then_some(&alias.name)
}
