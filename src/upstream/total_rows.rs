//! DataFusion moves a condition that reads no column below an aggregation. One with no groups gives its row of totals
//! even for no input, so the row that the condition should remove is kept, with wrong totals.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Scope;

/// Keeps the rule that moves filters down away from such a condition.
#[derive(Debug)]
pub(super) struct AboveTotals {
    pub rule: Arc<dyn OptimizerRule + Send + Sync>,
    pub scope: Scope,
}

impl AboveTotals {
    pub const RULE: &str = "push_down_filter";
}

impl OptimizerRule for AboveTotals {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_covered = self.scope.covers_logical(&plan)?;
        plan.transform_down_with_subqueries(|node| match is_covered && filters_totals(&node) {
            true => Ok(Transformed::no(node)),
            false => self.rule.rewrite(node, config),
        })
    }
}

/// Whether `node` starts a run of filters that has such a condition, right above such an aggregation.
fn filters_totals(mut node: &LogicalPlan) -> bool {
    let mut reads_no_column = false;
    while let LogicalPlan::Filter(filter) = node {
        reads_no_column |= split_conjunction(&filter.predicate).iter().any(|part| !part.any_column_refs());
        node = &filter.input;
    }
    let LogicalPlan::Aggregate(aggregate) = node else { return false };
    reads_no_column && aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_)))
}
