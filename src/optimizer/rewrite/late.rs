//! `ORDER BY ... LIMIT k` runs before the models that its keys do not need.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, SortExpr};

use super::expressions::{calls_in, size, through};
use crate::functions::calls::model_call;

pub(super) fn score_after_limits(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|node| {
        let LogicalPlan::Sort(sort @ Sort { fetch: Some(_), .. }) = &node else {
            return Ok(Transformed::no(node));
        };
        // The sort on top stays, for the order: an exchange may be put below the calls.
        Ok(match sink(sort.expr.clone(), sort.fetch, &sort.input, Vec::new())? {
            Some(input) => {
                Transformed::yes(LogicalPlan::Sort(Sort { input: Arc::new(input), ..sort.clone() }))
            }
            None => Transformed::no(node),
        })
    })
    .data()
}

/// `plan` with the sort below its projections, if that spares one of their calls or of those `above`.
fn sink<'a>(
    keys: Vec<SortExpr>,
    fetch: Option<usize>,
    plan: &'a LogicalPlan,
    mut above: Vec<&'a Expr>,
) -> Result<Option<LogicalPlan>> {
    let (input, sources) = match plan {
        LogicalPlan::Projection(projection) => (&projection.input, &projection.expr[..]),
        LogicalPlan::SubqueryAlias(alias) => (&alias.input, &[][..]),
        _ => return Ok(sorted_if_worthwhile(keys, fetch, plan, &above)),
    };
    let below = keys.iter().map(|key| Ok(key.with_expr(through(key.expr.clone(), plan)?)));
    let below: Vec<SortExpr> = below.collect::<Result<_>>()?;
    // Keys that read a computed column several times would grow exponentially with the depth.
    let [size_here, size_below] = [&keys, &below].map(|keys| size(keys.iter().map(|key| &key.expr)));
    if size_below > size_here + size(sources) {
        return Ok(sorted_if_worthwhile(keys, fetch, plan, &above));
    }
    above.extend(calls_in(sources));
    let Some(sorted) = sink(below, fetch, input, above)? else { return Ok(None) };
    plan.clone().map_children(|_| Ok(Transformed::yes(sorted.clone()))).data().map(Some)
}

/// The sort directly above `plan`, if one of the calls `above` is of a model that its keys do not need.
fn sorted_if_worthwhile(
    keys: Vec<SortExpr>,
    fetch: Option<usize>,
    plan: &LogicalPlan,
    above: &[&Expr],
) -> Option<LogicalPlan> {
    let model_of = |call: &Expr| model_call(call).and_then(|(udf, _)| udf.model()).map(Arc::as_ptr);
    let needed: Vec<_> = calls_in(keys.iter().map(|key| &key.expr)).into_iter().map(model_of).collect();
    let is_spared = above.iter().any(|call| !needed.contains(&model_of(call)));
    let is_repeatable = |key: &SortExpr| !key.expr.is_volatile() && !has_subquery(&key.expr);
    (is_spared && keys.iter().all(is_repeatable))
        .then(|| LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan.clone()), fetch }))
}

fn has_subquery(expr: &Expr) -> bool {
    let visit = |part: &Expr| match part {
        Expr::ScalarSubquery(_) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    expr.apply(visit).is_ok_and(|outcome| outcome == TreeNodeRecursion::Stop)
}
