//! Lets the nodes above a search read the distance that it measured, so that the vectors need not leave it.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Projection};

use super::consumers::{below, unaliased};
use super::form::Search;
use super::joins::compares_inputs;
use super::{Notes, distances_in, with_input};
use crate::functions::calls::is_distance;
use crate::optimizer::rewrite::expressions::narrowed;
use crate::plans::rewrite_parts;

const PREFIX: &str = "__distance_";

pub(super) fn computed_by_joins(plan: LogicalPlan, notes: &mut Notes) -> Result<LogicalPlan> {
    let mut mover = Mover { added: 0, notes };
    plan.transform_up_with_subqueries(|node| {
        use LogicalPlan::{Aggregate, Filter, Projection, Sort, Window};
        let (Projection(_) | Filter(_) | Sort(_) | Window(_) | Aggregate(_)) = node else {
            return Ok(Transformed::no(node));
        };
        let (exprs, mut input, mut moved) = (node.expressions(), node.inputs()[0].clone(), Vec::new());
        for distance in exprs.iter().flat_map(distances_in) {
            if let Some((with_column, column)) = mover.provide(&input, distance)? {
                input = with_column;
                moved.push((distance, column));
            }
        }
        if moved.is_empty() {
            return Ok(Transformed::no(node));
        }
        let column =
            |expr: &Expr| moved.iter().find(|own| own.0 == expr).map(|own| Expr::Column(own.1.clone()));
        let is_moved = |expr: &Expr| is_distance(expr) && column(expr).is_some();
        let reading = rewrite_parts(node.clone(), is_moved, |call| {
            Ok(Transformed::yes(column(&call).unwrap_or(call)))
        })?
        .data;
        let above = with_input(&reading, 0, input)?;
        Ok(Transformed::yes(match node {
            Projection(_) | Aggregate(_) => above,
            _ => narrowed(above.recompute_schema()?, node.schema())?,
        }))
    })
    .data()
}

struct Mover<'a> {
    /// How many columns have been added.
    added: usize,
    notes: &'a mut Notes,
}

impl Mover<'_> {
    /// `plan` with a column that has `distance`, if a search below measures that.
    fn provide(&mut self, plan: &LogicalPlan, distance: &Expr) -> Result<Option<(LogicalPlan, Column)>> {
        let reads = |input: &LogicalPlan| {
            distance.column_refs().into_iter().all(|column| input.schema().has_column(column))
        };
        let (position, distance) = match plan {
            LogicalPlan::Join(join)
                if Search::distance_of(join) == Some(&distance.clone().unalias_nested().data) =>
            {
                self.added += 1;
                let columns = plan.schema().columns().into_iter().map(Expr::Column);
                let added = distance.clone().alias(format!("{PREFIX}{}", self.added));
                return Ok(Some(with_last_column(
                    LogicalPlanBuilder::from(plan.clone()).project(columns.chain([added]))?.build()?,
                )));
            }
            LogicalPlan::Join(join) if compares_inputs(distance, join) => {
                if Search::distance_of(join).is_none() && self.notes.lines.is_empty() {
                    self.notes.add(
                        distance,
                        "the query needs every pair: it has no threshold, and no ranking with a limit",
                    );
                }
                return Ok(None);
            }
            // The distance of a row that an outer join fills with NULLs might not be NULL.
            LogicalPlan::Join(join) => match join.join_type {
                JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
                    if reads(&join.left) =>
                {
                    (0, distance.clone())
                }
                JoinType::Inner | JoinType::Right if reads(&join.right) => (1, distance.clone()),
                _ => return Ok(None),
            },
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => match below(distance.clone(), plan)
            {
                Some(distance) => (0, distance),
                None => return Ok(None),
            },
            LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Window(_)
                if reads(plan.inputs()[0]) =>
            {
                (0, distance.clone())
            }
            _ => return Ok(None),
        };
        if let LogicalPlan::Projection(projection) = plan
            && let Some(index) = projection.expr.iter().position(|expr| *unaliased(expr) == distance)
            && plan.schema().field(index).name().starts_with(PREFIX)
        {
            return Ok(Some((plan.clone(), plan.schema().qualified_field(index).into())));
        }
        let Some((input, column)) = self.provide(plan.inputs()[position], &distance)? else {
            return Ok(None);
        };
        Ok(Some(match plan {
            LogicalPlan::Projection(projection) => {
                self.added += 1;
                let added = Expr::Column(column).alias(format!("{PREFIX}{}", self.added));
                let exprs = projection.expr.iter().cloned().chain([added]).collect();
                with_last_column(LogicalPlan::Projection(Projection::try_new(exprs, input.into())?))
            }
            LogicalPlan::SubqueryAlias(alias) => {
                (with_input(plan, 0, input)?.recompute_schema()?, column.with_relation(alias.alias.clone()))
            }
            _ => (with_input(plan, position, input)?.recompute_schema()?, column),
        }))
    }
}

fn with_last_column(plan: LogicalPlan) -> (LogicalPlan, Column) {
    let column = plan.schema().qualified_field(plan.schema().fields().len() - 1).into();
    (plan, column)
}
