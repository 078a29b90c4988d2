//! Lifts model and distance calls out of projections, filters, sorts and aggregates, into operators of their own.
//!
//! It runs before DataFusion's physical rules. Those fold projections and filters into a Parquet scan, where no call
//! could be found; and they add the exchanges, orderings and limits that the new operators need, so this rule
//! has none to preserve.

mod aggregate;
mod chain;
mod fields;
mod find;
mod stage;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;

use self::chain::{Chain, Names, is_link};
use self::find::as_call;
use crate::PredictOptions;
use crate::physical_plan::questions::{must_keep_shape, plan_contains};
use crate::plans::Plan;

#[derive(Debug)]
pub(super) struct LiftCalls;

impl PhysicalOptimizerRule for LiftCalls {
    fn name(&self) -> &str {
        "lift_calls"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !plan_contains(&plan, |part| as_call(part).is_some())? || must_keep_shape(&plan)? {
            return Ok(plan);
        }
        let (options, names) = (PredictOptions::of(config), Names::unused_in(&plan)?);
        let plan = plan.transform_up(|node| fields::read_first(node, &names))?.data;
        // The input of each chain is visited afterwards, as a descendant of what the chain became.
        plan.transform_down(|node| {
            let chain = |top: &Plan| Chain::ending_at(top, &options, &names);
            let lifted = if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
                aggregate::lift(aggregate, chain(aggregate.input())?)?
            } else if is_link(&node) {
                chain(&node)?.close()?
            } else {
                None
            };
            Ok(lifted.map_or_else(|| Transformed::no(Arc::clone(&node)), Transformed::yes))
        })
        .data()
    }
}
