//! The rules that the extension adds to a session.

mod bind_models;
mod check_calls;
mod decode_vectors;
mod feature_order;
mod fold_vectors;
mod guards;
mod indexes;
mod lift_calls;
mod place;
mod planner;
mod rewrite;
mod search;
mod unbounded;

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use self::bind_models::BindModels;
#[cfg(feature = "proto")]
pub use self::bind_models::bind_remote_models;
use self::decode_vectors::DecodeVectors;
use self::fold_vectors::FoldVectors;
use self::guards::KeepCaseBranches;
use self::indexes::PlanIndexScans;
use self::lift_calls::LiftCalls;
use self::place::PlaceOperators;
use self::planner::{Planner, RequirePlanner};
use self::search::DecorrelateSearches;
pub(crate) use self::search::PlanKnnJoins;
use self::unbounded::PassRowsOn;
use crate::Engine;

/// Adds the rules, replacing those of an earlier installation.
pub(crate) fn install(builder: &mut SessionStateBuilder, engine: &Engine) {
    let host = builder.query_planner().take().and_then(|planner| {
        match (planner.as_ref() as &dyn Any).downcast_ref() {
            Some(Planner { host }) => host.clone(),
            None => Some(planner),
        }
    });
    let planner = Arc::new(Planner { host });

    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.retain(|rule| ![FoldVectors.name(), BindModels::NAME].contains(&rule.name()));
    // After `grouping()` has been matched to its keys as they were written, and while a view or a prepared
    // statement still has the types that it was planned with.
    let coercion = rules.iter().position(|rule| rule.name() == TypeCoercion::new().name()).unwrap_or(0);
    rules.insert(coercion, Arc::new(FoldVectors));
    rules.insert(
        coercion + 1,
        Arc::new(BindModels { engine: engine.clone(), planner: Arc::downgrade(&planner) }),
    );

    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.retain(|rule| ![DecorrelateSearches.name(), KeepCaseBranches.name()].contains(&rule.name()));
    rules.splice(0..0, [Arc::new(DecorrelateSearches) as _, Arc::new(KeepCaseBranches) as _]);

    let first: [PhysicalRule; 4] = [
        Arc::new(RequirePlanner { engine: engine.clone() }),
        Arc::new(PlanIndexScans),
        Arc::new(PlanKnnJoins { is_distributed: false }),
        Arc::new(LiftCalls),
    ];
    let late: Vec<PhysicalRule> =
        local_rules(engine).into_iter().chain([Arc::new(PassRowsOn) as _]).collect();
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| first.iter().chain(&late).all(|own| own.name() != rule.name()));
    rules.splice(0..0, first);
    // After every rule that moves operators, and before the one that checks their requirements.
    let check = rules.iter().position(|rule| rule.name() == SanityCheckPlan::new().name());
    let last = check.unwrap_or(rules.len());
    rules.splice(last..last, late);
    *builder.query_planner() = Some(planner);
}

pub(crate) fn is_installed(builder: &mut SessionStateBuilder) -> bool {
    builder.analyzer().iter().flat_map(|analyzer| &analyzer.rules).any(|rule| rule.name() == BindModels::NAME)
}

/// The engine as this session has it.
pub(crate) fn engine_in(state: &SessionState) -> Option<&Engine> {
    let rules = state.physical_optimizers().iter();
    rules
        .filter_map(|rule| (rule.as_ref() as &dyn Any).downcast_ref())
        .map(|RequirePlanner { engine }| engine)
        .next()
}

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// The physical rules that suit a plan to the machine that will run it, in order.
pub(crate) fn local_rules(engine: &Engine) -> [PhysicalRule; 2] {
    [Arc::new(DecodeVectors), Arc::new(PlaceOperators(engine.clone()))]
}
