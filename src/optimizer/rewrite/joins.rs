//! A call that reads one side of a join runs where it scores fewer rows.
//!
//! DataFusion leaves a call in `SELECT` above the join, and pushes one in `WHERE` below it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, ident, when,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::estimate::join_rows;
use super::expressions::{calls_in, cannot_fail, is_call, narrowed, widest};
use crate::optimizer::calls::{model_call, rewrite_calls};

const PREFIX: &str = "__scored_";

pub(super) async fn move_calls(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
        return Ok(plan);
    }
    let mut mover = Mover { session, columns: 0 };
    let plan = mover.walk(plan, Direction::Up).await?;
    mover.walk(plan, Direction::Down).await
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

struct Mover<'a> {
    session: &'a dyn Session,
    /// How many have been added.
    columns: usize,
}

impl Mover<'_> {
    fn walk(&mut self, mut plan: LogicalPlan, direction: Direction) -> BoxFuture<'_, Result<LogicalPlan>> {
        async move {
            if direction == Direction::Down {
                plan = self.push_down(&plan).await?.unwrap_or(plan);
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.walk(input.clone(), direction).await?);
            }
            let mut inputs = inputs.into_iter();
            plan = plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data;
            match (&plan, direction) {
                (LogicalPlan::Join(join), Direction::Up) => Ok(self.pull_up(join).await?.unwrap_or(plan)),
                _ => Ok(plan),
            }
        }
        .boxed()
    }

    /// Moves the conditions on a model from the top of an input to above the join, if that gives no more rows.
    async fn pull_up(&self, join: &Join) -> Result<Option<LogicalPlan>> {
        let inputs = [&join.left, &join.right];
        // The join will see rows that these conditions dropped.
        let is_safe = |(left, right): &(Expr, Expr)| {
            cannot_fail(left, inputs[0].schema()) && cannot_fail(right, inputs[1].schema())
        };
        if join.filter.is_some() || !join.on.iter().all(is_safe) {
            return Ok(None);
        }
        // Statistics show a key with few values, which multiplies rows, only by its range.
        let has_range = |(key, _): &(Expr, Expr)| {
            key.get_type(inputs[0].schema()).is_ok_and(|key| key.is_integer() || key.is_temporal())
        };
        for side in preserved_sides(join.join_type) {
            let Some((input, conditions)) = without_conditions(inputs[side])? else { continue };
            // Fails if the columns that come to light have names that the other input has.
            let Ok(widened) = with_input(join, side, input) else { continue };
            let is_semi = !matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right);
            let rows = join_rows(&widened, self.session).await;
            // Between inputs of one size, the estimate is no evidence of a key.
            if rows.is_some_and(|rows| {
                let shrinks = rows.output <= rows.inputs[side] && rows.inputs[1 - side] < rows.inputs[side];
                is_semi || (shrinks && join.on.iter().all(has_range))
            }) {
                let filter = Filter::try_new(conditions, Arc::new(LogicalPlan::Join(widened)))?;
                return narrowed(LogicalPlan::Filter(filter), &join.schema).map(Some);
            }
        }
        Ok(None)
    }

    /// Moves the calls of a node above a join to the input that they read, if that has fewer rows or has been scored.
    async fn push_down(&mut self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let (LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_)) = node else {
            return Ok(None);
        };
        let (LogicalPlan::Join(join), exprs) = (widest(node.inputs()[0]), node.expressions()) else {
            return Ok(None);
        };
        // What is left of a call that has moved only reports errors.
        if exprs.iter().flat_map(Expr::column_refs).any(|column| column.name.starts_with(PREFIX)) {
            return Ok(None);
        }
        let (mut calls, mut join, mut moved) = (calls_in(&exprs), join.clone(), Vec::new());
        calls.retain(|call| call.any_column_refs());
        let rows = if calls.is_empty() { None } else { join_rows(&join, self.session).await };
        for side in preserved_sides(join.join_type) {
            let input = Arc::clone([&join.left, &join.right][side]);
            let multiplies = rows.as_ref().is_some_and(|rows| rows.output > rows.inputs[side]);
            let conditions = without_conditions(&input)?.map(|(_, conditions)| conditions);
            let mut columns: Vec<Expr> = input.schema().columns().into_iter().map(Expr::Column).collect();
            for &call in &calls {
                let lenient = model_call(call).and_then(|(udf, arguments)| Some((udf.lenient()?, arguments)));
                let Some((lenient, arguments)) = lenient else { continue };
                let is_own = call.column_refs().into_iter().all(|column| input.schema().has_column(column));
                let is_safe =
                    is_own && arguments.iter().all(|argument| cannot_fail(argument, input.schema()));
                let is_scored = calls_in(&conditions).into_iter().any(|other| is_same_run(call, other));
                if !is_safe || !(multiplies || is_scored) || moved.iter().any(|(other, _)| *other == call) {
                    continue;
                }
                self.columns += 1;
                let name = format!("{PREFIX}{}", self.columns);
                // A row that the model refuses gets NULL. If the join keeps it, the call above says why.
                columns.push(lenient.call(arguments.to_vec()).alias(&name));
                moved.push((call, when(ident(&name).is_not_null(), ident(&name)).otherwise(call.clone())?));
            }
            if columns.len() > input.schema().fields().len() {
                let scored = LogicalPlanBuilder::from(input).project(columns)?.build()?;
                join = with_input(&join, side, scored)?;
            }
        }
        if moved.is_empty() {
            return Ok(None);
        }
        let replacement =
            |call: &Expr| moved.iter().find(|(other, _)| *other == call).map(|(_, column)| column.clone());
        let above =
            node.clone().map_children(|_| Ok(Transformed::yes(LogicalPlan::Join(join.clone()))))?.data;
        let is_moved = |expr: &Expr| is_call(expr) && replacement(expr).is_some();
        let above =
            rewrite_calls(above, is_moved, |call| Ok(Transformed::yes(replacement(&call).unwrap_or(call))))
                .data()?;
        if let LogicalPlan::Sort(_) = node {
            narrowed(above, node.schema()).map(Some)
        } else {
            Ok(Some(above))
        }
    }
}

/// The inputs whose columns come out as they went in, never as the NULLs of an outer join.
fn preserved_sides(join_type: JoinType) -> std::ops::Range<usize> {
    match join_type {
        JoinType::Inner => 0..2,
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => 0..1,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => 1..2,
        _ => 0..0,
    }
}

fn with_input(join: &Join, side: usize, input: LogicalPlan) -> Result<Join> {
    let mut inputs = [Arc::clone(&join.left), Arc::clone(&join.right)];
    inputs[side] = Arc::new(input);
    let ([left, right], Join { on, filter, join_type, join_constraint, null_equality, null_aware, .. }) =
        (inputs, join.clone());
    Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware)
}

/// If the top of `plan` filters by a model: `plan` without that, with all the filter's columns, and the conditions.
fn without_conditions(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Expr)>> {
    match widest(plan) {
        LogicalPlan::SubqueryAlias(alias) => {
            let Some((input, conditions)) = without_conditions(&alias.input)? else { return Ok(None) };
            let inner = Arc::clone(input.schema());
            let aliased = SubqueryAlias::try_new(Arc::new(input), alias.alias.clone())?;
            // Two columns of one name get new ones under an alias.
            if aliased.schema.fields().iter().zip(inner.fields()).any(|(new, old)| new.name() != old.name()) {
                return Ok(None);
            }
            let renamed = conditions.transform_up(|part| match part {
                Expr::Column(column) => {
                    Ok(Transformed::yes(column.with_relation(alias.alias.clone()).into()))
                }
                other => Ok(Transformed::no(other)),
            });
            Ok(Some((LogicalPlan::SubqueryAlias(aliased), renamed.data()?)))
        }
        LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => {
            let (scoring, cheap): (Vec<&Expr>, Vec<&Expr>) = split_conjunction(&filter.predicate)
                .into_iter()
                .partition(|conjunct| !calls_in([*conjunct]).is_empty());
            let Some(conditions) = conjunction(scoring.into_iter().cloned()) else { return Ok(None) };
            let rest = conjunction(cheap.into_iter().cloned())
                .map(|cheap| Filter::try_new(cheap, Arc::clone(&filter.input)));
            Ok(Some((
                rest.transpose()?.map_or_else(|| (*filter.input).clone(), LogicalPlan::Filter),
                conditions,
            )))
        }
        _ => Ok(None),
    }
}

fn is_same_run(a: &Expr, b: &Expr) -> bool {
    model_call(a).map(|(_, arguments)| arguments) == model_call(b).map(|(_, arguments)| arguments)
}
