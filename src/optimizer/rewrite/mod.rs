//! The rewrites across query and model.
//!
//! They run once, on the optimised logical plan. As optimizer rules they could not ask for statistics, which is
//! asynchronous, and DataFusion's filter pushdown would undo them on its next pass.

mod domains;
mod estimate;
pub(super) mod expressions;
mod joins;
mod late;
mod lists;
mod specialize;
mod stand_in;
mod windows;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::display::ToStringifiedPlan;
use datafusion::error::Result;
use datafusion::logical_expr::{Analyze, Explain, Expr, LogicalPlan, PlanType, WriteOp};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerContext};

use super::guards::guard_conditions;
use super::indexes::use_indexes;
use super::search::{self, Notes};
use crate::PredictOptions;
use crate::functions::calls::{is_distance, plan_contains};
use crate::physical_plan::questions::needs_scan;
use crate::upstream::{sort_keys, window_keys};

/// `plan` has a call of a model or of a distance.
pub(super) async fn rewrite(
    plan: &LogicalPlan,
    session: &dyn Session,
    notes: &mut Notes,
) -> Result<LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Explain(explain) if explain.logical_optimization_succeeded => {
            let plan = Arc::new(query(&explain.plan, session, notes).await?);
            let mut stringified_plans = explain.stringified_plans.clone();
            if plan != explain.plan {
                let optimizer_name = "rewrite_models".to_owned();
                stringified_plans
                    .push(plan.to_stringified(PlanType::OptimizedLogicalPlan { optimizer_name }));
            }
            LogicalPlan::Explain(Explain { plan, stringified_plans, ..explain.clone() })
        }
        LogicalPlan::Explain(_) => plan.clone(),
        LogicalPlan::Analyze(analyze) => LogicalPlan::Analyze(Analyze {
            input: Arc::new(query(&analyze.input, session, notes).await?),
            ..analyze.clone()
        }),
        _ => query(plan, session, notes).await?,
    })
}

async fn query(original: &LogicalPlan, session: &dyn Session, notes: &mut Notes) -> Result<LogicalPlan> {
    // A table evaluates the conditions of these statements itself.
    let changes_rows =
        matches!(original, LogicalPlan::Dml(change) if !matches!(change.op, WriteOp::Insert(_)));
    let keeps_shape = |expr: &Expr| {
        matches!(expr, Expr::Lambda(_))
            || matches!(expr, Expr::ScalarFunction(call) if needs_scan(&call.func))
    };
    search::refuse_correlated(original)?;
    if changes_rows || plan_contains(original, keeps_shape)? {
        let reason = "the query has a lambda, input_file_name() or file_row_index()";
        search::note_refusal(original, reason, notes)?;
        if notes.are_shown && plan_contains(original, is_distance)? {
            use_indexes(original.clone(), Some(reason), session, notes).await?;
        }
        return guard_conditions(original.clone());
    }
    let optimizes = PredictOptions::of(session.config_options()).optimize;
    let rewrites = optimizes && plan_contains(original, expressions::is_call)?;
    let plan =
        if rewrites { windows::share_calls(lists::open_lists(original.clone())?)? } else { original.clone() };
    let mut plan = window_keys::computed_first(plan)?;
    if rewrites {
        let estimates = &mut estimate::Estimates::new(session);
        plan = late::score_after_limits(plan)?;
        plan = joins::move_calls(plan, estimates).await?;
        plan = specialize::specialize_models(plan, estimates).await?;
    }
    if !optimizes {
        search::note_refusal(original, "predict.optimize is false", notes)?;
    } else if plan_contains(&plan, is_distance)? {
        plan = search::plan_searches(plan, notes)?;
    }
    if plan_contains(&plan, is_distance)? {
        plan = use_indexes(plan, None, session, notes).await?;
    }
    plan = sort_keys::computed_first(plan)?;
    if plan == *original {
        return Ok(plan);
    }
    // Takes the columns that nothing reads any more out of the scans.
    let config = OptimizerContext::new_with_config_options(Arc::clone(session.config().options()));
    Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(plan, &config, |_, _| {})
}
