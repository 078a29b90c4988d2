//! Does what must happen before the physical rules run and cannot happen in a rule, then hands over to the
//! host's own planner.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_predict_runtime::Device;

use super::bind_models::bind_remote_models;
use super::calls::{is_distance, model_call};
use super::place::PlaceOperators;
use super::rewrite::rewrite;
use super::search::has_physical_calls;
use crate::physical_plan::Plan;
use crate::threads::off_thread;
use crate::{Engine, PredictOptions};

tokio::task_local! {
    /// Is set while [`Planner`] plans. A rule cannot see which planner runs it.
    static IN_PLANNER: ();
}

#[derive(Debug)]
pub(super) struct Planner {
    pub host: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let bound = match session.as_any().downcast_ref() {
            Some(state) => bind_remote_models(plan, state).await?,
            None => None,
        };
        let (plan, options) = (bound.as_ref().unwrap_or(plan), PredictOptions::of(session.config_options()));
        let calls = devices_of_calls(plan, options.device)?;
        if let LogicalPlan::Explain(explain) = plan
            && !explain.logical_optimization_succeeded
            && !calls.is_empty()
        {
            // `EXPLAIN` would print a missing model or a wrong width as if it were a plan.
            session.optimize(&explain.plan)?;
        }
        let mut rules = session.physical_optimizers().iter();
        if let Some(PlaceOperators(engine)) =
            rules.find_map(|rule| (rule.as_ref() as &dyn Any).downcast_ref())
        {
            ready_devices(engine, &calls, &options).await;
        }
        let rewritten = match calls.is_empty() {
            true => None,
            false => Some(rewrite(plan, session).await?),
        };
        let plan = rewritten.as_ref().unwrap_or(plan);
        let stock = DefaultPhysicalPlanner::default();
        let planning = match &self.host {
            Some(host) => host.create_physical_plan(plan, session),
            None => stock.create_physical_plan(plan, session),
        };
        IN_PLANNER.scope((), planning).await
    }
}

/// Refuses a call of a model once the host has replaced [`Planner`], without which the query would be slow in silence.
#[derive(Debug)]
pub(super) struct RequirePlanner {
    /// Is kept here to be found, because an analyzer rule cannot be downcast.
    pub engine: Engine,
}

impl PhysicalOptimizerRule for RequirePlanner {
    fn name(&self) -> &str {
        "require_planner"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if IN_PLANNER.try_get().is_err() && has_physical_calls(&plan)? {
            return plan_err!(
                "the query planner of datafusion-predict has been replaced; call with_query_planner before \
                 Engine::install, which then uses that planner"
            );
        }
        Ok(plan)
    }
}

/// Finds the GPUs and their profile off the async threads. The placement rule is synchronous, and would block one.
async fn ready_devices(engine: &Engine, calls: &[Device], options: &PredictOptions) {
    let is_pinned = |device: &Device| matches!(device, Device::Cuda(_));
    let pinned = is_pinned(&options.device) || calls.iter().any(is_pinned);
    // Under `auto`, the filters next to a pinned call are still placed by cost.
    let by_cost = calls.contains(&Device::Auto) || (pinned && options.device == Device::Auto);
    let devices = engine.devices();
    if pinned && matches!(devices.known(), Some(Err(_))) {
        devices.forget_failures();
    }
    if (pinned && devices.known().is_none()) || (by_cost && !devices.has_profile()) {
        let (engine, limit) = (engine.clone(), engine.gpu_memory_limit(options));
        let ready = move || {
            if by_cost { engine.devices().profile(limit).map(drop) } else { engine.devices().all().map(drop) }
        };
        // A failure is kept, for the rule to report.
        let _ = off_thread(ready).await;
    }
}

/// The device that each call in the plan asks for.
fn devices_of_calls(plan: &LogicalPlan, setting: Device) -> Result<Vec<Device>> {
    let mut devices = Vec::new();
    let mut visit = |expr: &Expr| {
        devices.extend(model_call(expr).map(|(udf, _)| udf.device().unwrap_or(setting)));
        devices.extend(is_distance(expr).then_some(setting));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit)))?;
    Ok(devices)
}
