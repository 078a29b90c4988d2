//! Clears away what DataFusion leaves between a join of two tables of vectors and the ranking of its pairs.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};

use super::joins::compares_inputs;
use super::{distances_in, with_input};
use crate::optimizer::rewrite::expressions::{narrowed, widest};

pub(super) fn clear(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut distances = Vec::new();
    plan.apply_with_subqueries(|node| {
        distances.extend(node.expressions().iter().flat_map(distances_in).cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.transform_up_with_subqueries(|node| {
        let cleared = match (&node, node.inputs().first().map(|input| widest(input))) {
            (_, Some(LogicalPlan::Join(pairs)))
                if !distances.iter().any(|own| compares_inputs(own, pairs)) =>
            {
                None
            }
            (LogicalPlan::Filter(filter), Some(LogicalPlan::Join(pairs))) => as_condition(filter, pairs),
            (LogicalPlan::Join(other), Some(LogicalPlan::Join(pairs))) => joined_first(other, pairs)?,
            _ => None,
        };
        Ok(cleared
            .map(|own| narrowed(own, node.schema()))
            .transpose()?
            .map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

/// DataFusion keeps a condition with a scalar subquery, such as a threshold, above the join.
fn as_condition(filter: &Filter, pairs: &Join) -> Option<LogicalPlan> {
    let condition = conjunction(pairs.filter.iter().chain([&filter.predicate]).cloned());
    (pairs.join_type == JoinType::Inner && !filter.predicate.is_volatile())
        .then(|| LogicalPlan::Join(Join { filter: condition, ..pairs.clone() }))
}

/// If the `other` join reads only one input of the `pairs`, as `d.kind IN (SELECT ...)` does: that input joined first.
fn joined_first(other: &Join, pairs: &Join) -> Result<Option<LogicalPlan>> {
    let exprs = || other.on.iter().map(|(own, _)| own).chain(&other.filter);
    // A threshold leaves few pairs, which are better joined afterwards.
    let has_threshold = pairs.filter.iter().any(|own| !distances_in(own).is_empty());
    let can_move = match other.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => true,
        JoinType::Inner => !other.on.is_empty() && !has_threshold,
        _ => false,
    };
    let inputs = match pairs.join_type {
        JoinType::Inner => vec![&pairs.left, &pairs.right],
        JoinType::Left => vec![&pairs.left],
        _ => Vec::new(),
    };
    let is_read = |input: &&Arc<LogicalPlan>| {
        exprs()
            .flat_map(Expr::column_refs)
            .all(|column| input.schema().has_column(column) || other.right.schema().has_column(column))
    };
    // The columns that a projection between the two has dropped may have the names of the other table's.
    let names_differ = other.join_type != JoinType::Inner || pairs.schema.join(other.right.schema()).is_ok();
    let Some(position) = inputs
        .iter()
        .position(is_read)
        .filter(|_| can_move && names_differ && !exprs().any(Expr::is_volatile))
    else {
        return Ok(None);
    };
    let first = with_input(&LogicalPlan::Join(other.clone()), 0, LogicalPlan::clone(inputs[position]))?
        .recompute_schema()?;
    with_input(&LogicalPlan::Join(pairs.clone()), position, first)?.recompute_schema().map(Some)
}
