//! Gives a join the [form of a search](super::form), or says what stands in the way.

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr,
    TryCast, lit,
};
use datafusion_predict_runtime::Metric;

use super::consumers::Need;
use super::form::{RankingShape, Search};
use super::monotonic::rises_with;
use super::{Notes, distances_in};
use crate::functions::ToVector;
use crate::functions::calls::metric_of;
use crate::upstream::sliced_lists::Unsliced;

/// What stands in the way, in words that follow "KnnJoinExec is not used for this distance".
type Obstacle = String;

/// If `need` is for the first rows of `plan` by a distance: the node below that is to be replaced, and its search.
pub(super) fn for_need<'a>(
    mut need: Need,
    mut plan: &'a LogicalPlan,
    notes: &mut Notes,
) -> Result<Option<(&'a LogicalPlan, LogicalPlan)>> {
    let mut exclusions = 0;
    loop {
        let mut distances = need.orders.iter().flatten().flat_map(|key| distances_in(&key.expr));
        let (distance, join) = match (plan, distances.next().cloned()) {
            (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), _) => {
                let Some(below) = need.below(plan) else { return Ok(None) };
                (need, plan) = (below, plan.inputs()[0]);
                continue;
            }
            (_, Some(distance)) if has_constant_vector(&distance) => {
                // The first rows of each group of one table: that is a join with a single query.
                if !need.sorts_all || need.groups.is_empty() || exclusions > 0 {
                    return Ok(None);
                }
                let one_row = LogicalPlanBuilder::empty(true).build()?;
                let LogicalPlan::Join(join) =
                    LogicalPlanBuilder::from(plan.clone()).cross_join(one_row)?.build()?
                else {
                    return Ok(None);
                };
                return Ok(ranked(&join, &distance, need, Some(JoinSide::Right), 0)
                    .ok()
                    .map(|new| (plan, new)));
            }
            (LogicalPlan::Join(join), Some(distance)) if compares_inputs(&distance, join) => (distance, join),
            (LogicalPlan::Join(join), _) if join.join_type == JoinType::LeftAnti => {
                if join.on.is_empty() || join.filter.is_some() || join.null_aware || !has_plain_keys(join) {
                    need.obstacle = Some("pairs can be left out only by NOT EXISTS on equal keys that are not floats or nested".to_owned());
                }
                (plan, exclusions) = (&join.left, exclusions + 1);
                continue;
            }
            (LogicalPlan::Filter(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_), _) => {
                let what = match plan {
                    LogicalPlan::Filter(_) => "a condition that is not the join's own",
                    LogicalPlan::Window(_) => "another window",
                    _ => "another join",
                };
                need.obstacle = Some(format!("{what} lies between the join and its ranking"));
                plan = plan.inputs()[0];
                continue;
            }
            _ => return Ok(None),
        };
        if Search::distance_of(join).is_some() {
            return Ok(None);
        }
        let outcome = ranked(join, &distance, need, None, exclusions);
        return Ok(outcome
            .inspect_err(|obstacle| notes.add(&distance, obstacle))
            .ok()
            .map(|new| (plan, new)));
    }
}

/// The search, if `node` is a join with a condition on a distance.
pub(super) fn on_threshold(node: &LogicalPlan, notes: &mut Notes) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Join(join) = node else { return Ok(None) };
    if Search::distance_of(join).is_some() {
        return Ok(None);
    }
    let distances =
        Vec::from_iter(join.filter.iter().flat_map(distances_in).filter(|own| compares_inputs(own, join)));
    for distance in join.filter.iter().flat_map(distances_in) {
        if join.left.exists(|below| {
            Ok(matches!(below, LogicalPlan::Join(below) if compares_inputs(distance, below)))
        })? {
            notes.add(
                distance,
                "the condition on it also reads a third table; write that value as a scalar subquery",
            );
        }
    }
    // The nearer pairs are the likelier to be few.
    let choices = [true, false].into_iter().flat_map(|nearer| {
        distances.iter().map(move |&own| (own, nearer == (metric_of(own) == Some(Metric::InnerProduct))))
    });
    let bounded = choices.clone().find(|&(distance, descending)| bound(join, distance, descending).is_some());
    // With a limit that is a column, it still saves copying the vectors of every pair.
    let is_compared = |distance| conditions(join).any(|own| comparison(own, distance).is_some());
    let outcome = match bounded.or_else(|| choices.clone().find(|choice| is_compared(choice.0))) {
        Some((distance, descending)) => queries_of(join).and_then(|queries| {
            let search =
                Search { descending, ranking: None, queries_are_right: queries.map(is_right), exclusions: 0 };
            marked(join, search, distance, Vec::new())
        }),
        None => Err(
            "no condition that every pair must meet compares it, or a monotonic function of it, with a limit"
                .to_owned(),
        ),
    };
    Ok(outcome.inspect_err(|obstacle| distances.iter().take(1).for_each(|own| notes.add(own, obstacle))).ok())
}

fn ranked(
    join: &Join,
    distance: &Expr,
    need: Need,
    queries: Option<JoinSide>,
    exclusions: usize,
) -> Result<LogicalPlan, Obstacle> {
    if let Some(obstacle) = need.obstacle {
        return Err(obstacle);
    }
    if need.compared.is_some_and(|other| {
        other.unalias_nested().data != need.orders[0][0].expr.clone().unalias_nested().data
    }) {
        return Err("its extreme is compared with something else".to_owned());
    }
    if exclusions > 0 && join.join_type != JoinType::Inner {
        return Err("NOT EXISTS comes after an outer join".to_owned());
    }
    let side = |key: &Expr| {
        side_of(key, join).ok_or_else(|| format!("the key {} reads both inputs", key.schema_name()))
    };
    let mut grouped = need.groups.iter().map(side).collect::<Result<Vec<_>, _>>()?;
    grouped.retain(|&side| side != JoinSide::None);
    grouped.dedup();
    let preserved = queries_of(join)?;
    if preserved.is_some_and(|side| grouped == [side.negate()]) {
        return Err(
            "the pairs are ranked for each row of the side that the outer join does not preserve".to_owned()
        );
    }
    let queries = queries.or(preserved).or(grouped.first().copied().filter(|_| grouped.len() == 1));

    let is_constant = |key: &Expr| {
        need.groups.contains(key)
            || side_of(key, join).is_some_and(|own| [Some(JoinSide::None), queries].contains(&Some(own)))
    };
    let orders = need
        .orders
        .iter()
        .map(|order| with_null_keys_folded(order.iter().filter(|key| !is_constant(&key.expr))));
    let orders = Vec::from_iter(orders);
    let longest = orders.iter().max_by_key(|order| order.len()).cloned().unwrap_or_default();
    if !orders.iter().all(|order| longest.starts_with(order)) || !need.constants.iter().all(is_constant) {
        return Err(
            "the results need the first pairs in different orders; min and max take NULLS LAST".to_owned()
        );
    }
    // Keys before the distance divide the pairs, as those of a partition do.
    let (leading, order) = longest
        .split_at(longest.iter().take_while(|key| !distances_in(&key.expr).contains(&distance)).count());
    let Some((key, ties)) = order.split_first() else {
        return Err("it does not decide the order".to_owned());
    };
    let rises = rises_with(&key.expr, distance).ok_or_else(|| {
        format!("the key {} is not known to be a monotonic function of it alone", key.expr.schema_name())
    })?;
    leading.iter().chain(ties).try_for_each(|other| side(&other.expr).map(drop))?;

    let options = order.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
    let ranking = RankingShape { k: need.k.max(1), with_ties: need.with_ties, order: options };
    let search = Search {
        descending: rises != key.asc,
        ranking: Some(ranking),
        queries_are_right: queries.map(is_right),
        exclusions,
    };
    let keys = need.groups.iter().chain(leading.iter().chain(order).map(|key| &key.expr));
    marked(join, search, distance, keys.map(|key| key.clone().unalias_nested().data).collect())
}

/// Writes `x IS NULL, x` as `x NULLS LAST`.
fn with_null_keys_folded<'a>(keys: impl Iterator<Item = &'a SortExpr>) -> Vec<SortExpr> {
    let mut folded: Vec<SortExpr> = Vec::new();
    for key in keys {
        let mut key = key.with_expr(key.expr.clone().unalias_nested().data);
        if let Some(SortExpr { expr: test @ (Expr::IsNull(tested) | Expr::IsNotNull(tested)), asc, .. }) =
            folded.last()
            && **tested == key.expr
        {
            key.nulls_first = matches!(test, Expr::IsNull(_)) != *asc;
            folded.pop();
        }
        folded.push(key);
    }
    folded
}

fn marked(join: &Join, search: Search, distance: &Expr, keys: Vec<Expr>) -> Result<LogicalPlan, Obstacle> {
    if !has_plain_keys(join) {
        return Err("a key of the join is a float or is nested".to_owned());
    }
    if join.null_aware || join.filter.iter().chain(&keys).chain([distance]).any(Expr::is_volatile) {
        return Err("the join has NOT IN, or a volatile function".to_owned());
    }
    if let (JoinType::Left | JoinType::Right, Expr::ScalarFunction(call)) = (join.join_type, distance)
        && !call.args.iter().any(|vector| side_of(vector, join) != search.queries() && keeps_null(vector))
    {
        return Err("a vector might not be NULL where the outer join finds no row".to_owned());
    }
    let bound = bound(join, distance, search.descending).unwrap_or(lit(true));
    let hint = search.call([distance.clone(), bound].into_iter().chain(keys).collect());
    let filter = conjunction(join.filter.iter().cloned().chain([hint]));
    Ok(LogicalPlan::Join(Join { filter, ..join.clone() }))
}

/// Whether a vector is NULL, or has a NULL, when all the columns that it reads are NULL.
fn keeps_null(vector: &Expr) -> bool {
    match vector {
        Expr::Column(_) => true,
        Expr::Alias(Alias { expr, .. })
        | Expr::Cast(Cast { expr, .. })
        | Expr::TryCast(TryCast { expr, .. }) => keeps_null(expr),
        Expr::ScalarFunction(call) => {
            let function = call.func.inner();
            let reads_first =
                function.is::<GetFieldFunc>() || function.is::<Unsliced>() || function.is::<ToVector>();
            (reads_first && keeps_null(&call.args[0]))
                || (function.is::<MakeArray>() && call.args.iter().any(keeps_null))
        }
        _ => false,
    }
}

/// The input that has the queries, if the join reports on the rows of one.
fn queries_of(join: &Join) -> Result<Option<JoinSide>, Obstacle> {
    use JoinType::*;
    match join.join_type {
        Inner => Ok(None),
        Left | LeftSemi | LeftAnti | LeftMark => Ok(Some(JoinSide::Left)),
        Right | RightSemi | RightAnti | RightMark => Ok(Some(JoinSide::Right)),
        Full => Err("it is a full join".to_owned()),
    }
}

fn conditions(join: &Join) -> impl Iterator<Item = &Expr> {
    join.filter.iter().flat_map(split_conjunction)
}

/// If `condition` compares a monotonic function of `distance` with something: the function, whether it rises, the operator
/// with the function on its left, and the other operand.
pub(in crate::optimizer) fn comparison<'a>(
    condition: &'a Expr,
    distance: &Expr,
) -> Option<(&'a Expr, bool, Operator, &'a Expr)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq | Eq), right }) = condition
    else {
        return None;
    };
    let orientations = [(left, *op, right), (right, op.swap()?, left)];
    orientations
        .into_iter()
        .find_map(|(key, op, limit)| Some((&**key, rises_with(key, distance)?, op, &**limit)))
}

/// What the join's conditions imply about how bad the distance of a pair can be.
fn bound(join: &Join, distance: &Expr, descending: bool) -> Option<Expr> {
    conjunction(conditions(join).filter_map(|condition| {
        let (key, rises, operator, limit) =
            comparison(condition, distance).filter(|own| !own.3.any_column_refs())?;
        match (operator, rises != descending) {
            (Operator::Lt | Operator::LtEq, true) | (Operator::Gt | Operator::GtEq, false) => {
                Some(condition.clone())
            }
            (Operator::Eq, true) => Some(key.clone().lt_eq(limit.clone())),
            (Operator::Eq, false) => Some(key.clone().gt_eq(limit.clone())),
            _ => None,
        }
    }))
}

/// Keys are compared as bytes, which is not how floats are.
fn has_plain_keys(join: &Join) -> bool {
    join.on.iter().all(|(left, right)| {
        let types = [left.get_type(join.left.schema()).ok(), right.get_type(join.right.schema()).ok()];
        types[0] == types[1] && types[0].as_ref().is_some_and(|key| !key.is_floating() && !key.is_nested())
    })
}

/// The one input that `expr` reads, which is `JoinSide::None` for a constant.
fn side_of(expr: &Expr, join: &Join) -> Option<JoinSide> {
    let columns = expr.column_refs();
    let is_of = |input: &LogicalPlan| columns.iter().all(|column| input.schema().has_column(column));
    match (is_of(&join.left), is_of(&join.right)) {
        _ if columns.is_empty() => Some(JoinSide::None),
        (true, false) => Some(JoinSide::Left),
        (false, true) => Some(JoinSide::Right),
        _ => None,
    }
}

/// Whether `distance` is between a vector of each input.
pub(super) fn compares_inputs(distance: &Expr, join: &Join) -> bool {
    let Expr::ScalarFunction(call) = distance else { return false };
    let sides = Vec::from_iter(call.args.iter().map(|vector| side_of(vector, join)));
    sides.contains(&Some(JoinSide::Left)) && sides.contains(&Some(JoinSide::Right))
}

fn has_constant_vector(distance: &Expr) -> bool {
    matches!(distance, Expr::ScalarFunction(call) if call.args.iter().filter(|own| own.any_column_refs()).count() == 1)
}

fn is_right(side: JoinSide) -> bool {
    side == JoinSide::Right
}
