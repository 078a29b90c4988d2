//! A call above a join, or in its condition, that reads one of its inputs runs below the join, if it scores fewer rows there.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, ident, when};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::estimate::Estimates;
use super::expressions::{calls_in, cannot_fail, is_call, is_same_run, narrowed, widest};
use crate::functions::calls::model_call;
use crate::plans::rewrite_parts;

const PREFIX: &str = "__scored_";

pub(super) async fn move_calls(plan: LogicalPlan, estimates: &mut Estimates<'_>) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
        return Ok(plan);
    }
    Mover { estimates, columns: 0 }.walk(plan).await
}

struct Mover<'a, 'b> {
    estimates: &'a mut Estimates<'b>,
    /// How many have been added.
    columns: usize,
}

impl Mover<'_, '_> {
    fn walk(&mut self, plan: LogicalPlan) -> BoxFuture<'_, Result<LogicalPlan>> {
        async move {
            let plan = self.push_down(&plan).await?.unwrap_or(plan);
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.walk(input.clone()).await?);
            }
            let mut inputs = inputs.into_iter();
            plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old)))).data()
        }
        .boxed()
    }

    /// Moves the calls of a join, or of a node above one, to the input that they read, if that has fewer rows or has been scored.
    async fn push_down(&mut self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let (join, exprs, sides) = match node {
            LogicalPlan::Join(join) if !join.null_aware => (join, Vec::from_iter(join.filter.clone()), 0..2),
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) => {
                let LogicalPlan::Join(join) = widest(node.inputs()[0]) else { return Ok(None) };
                (join, node.expressions(), preserved_sides(join.join_type))
            }
            _ => return Ok(None),
        };
        let is_condition = matches!(node, LogicalPlan::Join(_));
        // What is left of a call that has moved only reports errors.
        if exprs.iter().flat_map(Expr::column_refs).any(|column| column.name.starts_with(PREFIX)) {
            return Ok(None);
        }
        let (mut calls, mut join, mut moved) = (calls_in(&exprs), join.clone(), Vec::new());
        calls.retain(|call| call.any_column_refs());
        let rows = if calls.is_empty() { None } else { self.estimates.join_rows(&join).await };
        for side in sides {
            let input = Arc::clone([&join.left, &join.right][side]);
            let pairs_all = join.on.is_empty() && (is_condition || join.filter.is_none());
            let multiplies = rows.as_ref().map_or(pairs_all, |rows| {
                (if is_condition { rows.pairs } else { rows.output }) > rows.inputs[side]
            });
            let conditions = conditions_at_top(&input)?;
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
        let join = LogicalPlan::Join(join);
        let above = if is_condition {
            join
        } else {
            node.clone().map_children(|_| Ok(Transformed::yes(join.clone())))?.data
        };
        let is_moved = |expr: &Expr| is_call(expr) && replacement(expr).is_some();
        let above =
            rewrite_parts(above, is_moved, |call| Ok(Transformed::yes(replacement(&call).unwrap_or(call))))
                .data()?;
        if let LogicalPlan::Sort(_) | LogicalPlan::Join(_) = node {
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

/// The conditions of the filter at the top of `plan`, if there is one, with the columns named as `plan` names them.
fn conditions_at_top(plan: &LogicalPlan) -> Result<Option<Expr>> {
    match widest(plan) {
        LogicalPlan::SubqueryAlias(alias) => {
            let rename = |part| match part {
                Expr::Column(column) => {
                    Ok(Transformed::yes(column.with_relation(alias.alias.clone()).into()))
                }
                other => Ok(Transformed::no(other)),
            };
            conditions_at_top(&alias.input)?
                .map(|conditions| conditions.transform_up(rename).data())
                .transpose()
        }
        LogicalPlan::Filter(filter) => Ok(Some(filter.predicate.clone())),
        _ => Ok(None),
    }
}
