//! Remedies for the wrong answers and the panics of DataFusion 55, one to a file.
//!
//! `tests/cpu/upstream.rs` shows each fault on stock DataFusion. When one of those tests fails because DataFusion has
//! become right, delete the remedy.

pub(crate) mod bare_from;
mod boolean_dictionaries;
pub(crate) mod counted_sets;
mod filter_names;
mod float_statistics;
pub(crate) mod function_aliases;
mod grouped_extremes;
pub(crate) mod list_types;
mod null_members;
mod offset_sorts;
mod padded_constants;
pub(crate) mod prepared;
pub(crate) mod row_changes;
mod shadowed_columns;
pub(crate) mod sliced_lists;
pub(crate) mod sliding_sums;
pub(crate) mod sort_keys;
pub(crate) mod spaceship;
mod total_rows;
pub(crate) mod window_keys;
mod zoned_timestamps;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};

use self::shadowed_columns::UnlessShadowed;
use self::total_rows::AboveTotals;
use crate::functions::calls::has_logical_calls;
use crate::physical_plan::questions::has_physical_calls;
use crate::plans::Plan;

/// The queries that get the remedies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    /// In a [`Session`](crate::Session).
    EveryQuery,
    /// In someone else's context, whose other queries are planned as they would be without the extension.
    QueriesWithCalls,
}

impl Scope {
    fn covers_logical(self, plan: &LogicalPlan) -> Result<bool> {
        Ok(self == Self::EveryQuery || has_logical_calls(plan)?)
    }

    fn covers_physical(self, plan: &Plan) -> Result<bool> {
        Ok(self == Self::EveryQuery || has_physical_calls(plan)?)
    }
}

/// Runs one of DataFusion's physical rules, given as a function, with precautions around it.
type Remedy = fn(Plan, &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan>;

/// By the name of the rule that each goes around. Of two around one rule, the later runs first.
const PHYSICAL_REMEDIES: [(&str, Remedy); 7] = [
    ("aggregate_statistics", float_statistics::without_file_bounds),
    ("FilterPushdown", filter_names::with_barriers),
    ("EnsureRequirements", offset_sorts::keeping_sorts),
    ("EnsureRequirements", padded_constants::without_constants),
    ("FilterPushdown(Post)", filter_names::with_barriers),
    ("FilterPushdown(Post)", float_statistics::without_pruning),
    ("SanityCheckPlan", boolean_dictionaries::refusing_them),
];

/// Adds the remedies, unless they are there already.
pub(crate) fn install(builder: &mut SessionStateBuilder, scope: Scope) {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    if rules.iter().any(|rule| rule.name() == NodeRemedies::NAME) {
        return;
    }
    rules.push(Arc::new(NodeRemedies(scope)));

    for rule in &mut builder.optimizer().get_or_insert_default().rules {
        if UnlessShadowed::RULES.contains(&rule.name()) {
            *rule = Arc::new(UnlessShadowed { rule: Arc::clone(rule), scope });
        } else if rule.name() == AboveTotals::RULE {
            *rule = Arc::new(AboveTotals { rule: Arc::clone(rule), scope });
        }
    }
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    for (name, remedy) in PHYSICAL_REMEDIES {
        for rule in rules.iter_mut().filter(|rule| rule.name() == name) {
            *rule = Arc::new(Remedied { rule: Arc::clone(rule), remedy, scope });
        }
    }
}

/// The remedies that change one node of a logical plan, once its types are coerced.
#[derive(Debug)]
struct NodeRemedies(Scope);

impl NodeRemedies {
    const NAME: &str = "upstream_remedies";
}

impl AnalyzerRule for NodeRemedies {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !self.0.covers_logical(&plan)? {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(|node| {
            grouped_extremes::in_total_order(node)?
                .transform_data(sliding_sums::restarting)?
                .transform_data(null_members::spelled_out)?
                .transform_data(sliced_lists::from_their_start)?
                .transform_data(|node| match config.execution.time_zone {
                    Some(_) => zoned_timestamps::as_casts(node),
                    None => Ok(Transformed::no(node)),
                })
        })
        .data()
    }
}

/// One of DataFusion's physical rules, under its own name, with a remedy around it.
#[derive(Debug)]
struct Remedied {
    rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    remedy: Remedy,
    scope: Scope,
}

impl Remedied {
    fn run(&self, plan: Plan, rule: &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan> {
        if self.scope.covers_physical(&plan)? { (self.remedy)(plan, rule) } else { rule(plan) }
    }
}

impl PhysicalOptimizerRule for Remedied {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.run(plan, &|plan| self.rule.optimize(plan, config))
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        self.run(plan, &|plan| self.rule.optimize_with_context(plan, context))
    }
}
