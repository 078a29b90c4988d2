//! Does what must happen before the physical rules run and cannot happen in a rule, then hands over to the
//! host's own planner.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{ExplainFormat, Expr, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_predict_runtime::Device;

use super::bind_models::bind_remote_models;
use super::place::PlaceOperators;
use super::rewrite::rewrite;
use super::search::Notes;
use crate::forward::forward_async;
use crate::functions::calls::{is_distance, model_call};
use crate::physical_plan::questions::has_physical_calls;
use crate::plans::Plan;
use crate::threads::off_thread;
use crate::{Engine, PredictOptions};

tokio::task_local! {
    /// Is set while [`Planner`] plans. A rule cannot see which planner runs it. It holds whether the placement rule
    /// has found work that is large enough for a GPU, and had no profile to price it with.
    static IN_PLANNER: Cell<bool>;
}

/// Asks [`Planner`] to get the profile, and then to place the plan again. False if it is not the one that is planning.
pub(super) fn defer_profile() -> bool {
    IN_PLANNER.try_with(|wants_profile| wants_profile.set(true)).is_ok()
}

#[derive(Debug)]
pub(super) struct Planner {
    pub host: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

impl QueryPlanner for Planner {
    forward_async!(
        create_physical_plan<'a, 'b>(plan: &'a LogicalPlan, session: &'b dyn Session) -> Result<Plan>
            = Planner::physical_plan, for Planner
    );
}

/// Writes the notes below the plan that `EXPLAIN` shows last, unless that is in a format for programs.
fn with_notes(physical: Plan, plan: &LogicalPlan, Notes { lines: notes, .. }: &Notes) -> Plan {
    let (Some(shown), LogicalPlan::Explain(explain)) = (physical.downcast_ref::<ExplainExec>(), plan) else {
        return physical;
    };
    let mut texts = shown.stringified_plans().to_vec();
    match texts.iter_mut().rfind(|text| text.should_display(false)) {
        Some(last)
            if !notes.is_empty()
                && matches!(explain.explain_format, ExplainFormat::Indent | ExplainFormat::Tree) =>
        {
            last.plan = Arc::new(format!("{}\n{}\n", last.plan.trim_end(), notes.join("\n")));
            Arc::new(ExplainExec::new(physical.schema(), texts, shown.verbose()))
        }
        _ => physical,
    }
}

impl Planner {
    async fn physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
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
        let placer = rules.find_map(|rule| (rule.as_ref() as &dyn Any).downcast_ref::<PlaceOperators>());
        if let Some(PlaceOperators(engine)) = placer {
            ready_pinned_gpus(engine, &calls, &options).await;
        }
        let mut notes = Notes { lines: Vec::new(), are_shown: matches!(plan, LogicalPlan::Explain(_)) };
        let rewritten = match calls.is_empty() {
            true => None,
            false => Some(rewrite(plan, session, &mut notes).await?),
        };
        let plan = rewritten.as_ref().unwrap_or(plan);
        let (physical, wants_profile) = self.plan(plan, session).await?;
        let Some(placer) = placer.filter(|_| wants_profile) else {
            return Ok(with_notes(physical, plan, &notes));
        };
        ready_profile(&placer.0, &options).await;
        match plan {
            // Its physical plan is already text.
            LogicalPlan::Explain(_) => Ok(with_notes(self.plan(plan, session).await?.0, plan, &notes)),
            _ => placer.optimize(physical, session.config_options()),
        }
    }

    /// The physical plan, and whether the placement rule [wants the profile](defer_profile).
    async fn plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<(Plan, bool)> {
        let planning = async {
            let physical = match &self.host {
                Some(host) => host.create_physical_plan(plan, session).await?,
                None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await?,
            };
            Ok((physical, IN_PLANNER.with(Cell::get)))
        };
        IN_PLANNER.scope(Cell::new(false), planning).await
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
        if IN_PLANNER.try_with(|_| ()).is_err() && has_physical_calls(&plan)? {
            return plan_err!(
                "the query planner of datafusion-predict has been replaced; call with_query_planner before \
                 Engine::install, which then uses that planner"
            );
        }
        Ok(plan)
    }
}

/// Finds the GPUs that a query asks for, off the async threads. The placement rule is synchronous, and would block one.
async fn ready_pinned_gpus(engine: &Engine, calls: &[Device], options: &PredictOptions) {
    let mut wanted = calls.iter().chain([&options.device]);
    if !wanted.clone().any(|device| matches!(device, Device::Cuda(_))) {
        return;
    }
    if matches!(engine.devices().known(), Some(Err(_))) {
        engine.devices().forget_failures();
    }
    // Under `auto`, the filters next to a pinned call are still placed by cost.
    if wanted.any(|&device| device == Device::Auto) {
        ready_profile(engine, options).await;
    } else if engine.devices().known().is_none() {
        let engine = engine.clone();
        // A failure is kept, for the rule to report.
        let _ = off_thread(move || engine.devices().all()).await;
    }
}

/// Loads the driver, and reads or measures the profile, off the async threads.
async fn ready_profile(engine: &Engine, options: &PredictOptions) {
    if !engine.devices().has_profile() {
        let (engine, limit) = (engine.clone(), engine.gpu_memory_limit(options));
        // A failure is kept, for the rule to report.
        let _ = off_thread(move || engine.devices().profile(limit)).await;
    }
}

/// The device that each call in the plan asks for.
fn devices_of_calls(plan: &LogicalPlan, setting: Device) -> Result<Vec<Device>> {
    let mut devices = Vec::new();
    let mut visit = |expr: &Expr| {
        devices.extend(
            model_call(expr)
                .filter(|(udf, _)| udf.reading().runs_model())
                .map(|(udf, _)| udf.device().unwrap_or(setting)),
        );
        devices.extend(is_distance(expr).then_some(setting));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit)))?;
    Ok(devices)
}
