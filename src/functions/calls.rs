//! Finds this extension's calls in a logical plan.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion_predict_runtime::Metric;

use super::{CosineSimilarity, DistanceUdf, ModelUdf, NamedModel};

/// The function and the arguments, if `expr` is a call of a model, perhaps under an alias.
pub(crate) fn model_call(expr: &Expr) -> Option<(&ModelUdf, &[Expr])> {
    match expr {
        Expr::ScalarFunction(call) => Some((call.func.inner().downcast_ref()?, &call.args)),
        Expr::Alias(alias) => model_call(&alias.expr),
        _ => None,
    }
}

/// The function and the features, if `expr` calls a model by a name from `CREATE FUNCTION`.
pub(crate) fn named_call(expr: &Expr) -> Option<(&NamedModel, &[Expr])> {
    match expr {
        Expr::ScalarFunction(call) => Some((call.func.inner().downcast_ref()?, &call.args)),
        _ => None,
    }
}

/// The metric, if `expr` is a call of a distance.
pub(crate) fn metric_of(expr: &Expr) -> Option<Metric> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref().map(|function: &DistanceUdf| function.metric)
}

pub(crate) fn is_distance(expr: &Expr) -> bool {
    metric_of(expr).is_some()
}

/// Whether `expr` is a call of a distance, or of the similarity that DataFusion's simplifier turns into one.
pub(crate) fn compares_vectors(expr: &Expr) -> bool {
    is_distance(expr)
        || matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<CosineSimilarity>())
}

/// Whether `expr` is a call of a model or of a distance.
pub(crate) fn is_our_call(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    call.func.inner().is::<ModelUdf>() || call.func.inner().is::<NamedModel>() || compares_vectors(expr)
}

pub(crate) fn has_logical_calls(plan: &LogicalPlan) -> Result<bool> {
    plan_contains(plan, is_our_call)
}

/// Whether `test` holds for any part of any expression of the plan or its subqueries.
pub(crate) fn plan_contains(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    use TreeNodeRecursion::{Continue, Stop};
    let visit = |expr: &Expr| expr.apply(|part| Ok(if test(part) { Stop } else { Continue }));
    Ok(plan.apply_with_subqueries(|node| node.apply_expressions(visit))? == Stop)
}
