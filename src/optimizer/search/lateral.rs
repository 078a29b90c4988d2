//! Turns a subquery that reads the outer row's vector into a join, which DataFusion cannot do if it has a `LIMIT`:
//!
//! ```sql
//! FROM q, LATERAL (SELECT id FROM d WHERE id <> q.id ORDER BY l2_distance(q.v, v) LIMIT 3)
//! ```
//!
//! The outer rows are numbered, and a window takes the first pairs of each number. A scalar subquery is the same with a
//! left join. Without this the query would fail, so it does not depend on `predict.optimize`.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::bool_and_or::bool_or_udaf;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, SortExpr,
    ident, lit, when,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::consumers::{first_in_order, unaliased};
use super::{outer_rows, with_input};
use crate::functions::calls::{compares_vectors, plan_contains};
use crate::optimizer::rewrite::expressions::narrowed;
use crate::plans::rewrite_parts;

#[derive(Debug)]
pub(in crate::optimizer) struct DecorrelateSearches;

impl OptimizerRule for DecorrelateSearches {
    fn name(&self) -> &str {
        "decorrelate_searches"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let rewritten = match &node {
            LogicalPlan::Join(join) => lateral_join(join, config)?,
            LogicalPlan::Filter(filter) => match scalar_subqueries(&node, config)? {
                None => outer_rows::filtered_first(filter)?,
                joined => joined,
            },
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => scalar_subqueries(&node, config)?,
            _ => None,
        };
        Ok(rewritten.map_or(Transformed::no(node), Transformed::yes))
    }
}

/// Refuses what is left of such subqueries in an optimised plan. DataFusion's own error would print its structures.
pub(in crate::optimizer) fn refuse_correlated(plan: &LogicalPlan) -> Result<()> {
    if plan_contains(plan, is_correlated_distance)? {
        return plan_err!(
            "a subquery that measures a distance to the outer row must have the form SELECT ... FROM ... [WHERE ...] \
             [ORDER BY ... LIMIT k], or select min, max or first_value; write any other as a join with a window"
        );
    }
    Ok(())
}

fn is_correlated_distance(expr: &Expr) -> bool {
    compares_vectors(expr) && expr.contains_outer()
}

fn lateral_join(join: &Join, config: &dyn OptimizerConfig) -> Result<Option<LogicalPlan>> {
    let is_lateral = match &*join.right {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::Subquery(_)),
        other => matches!(other, LogicalPlan::Subquery(_)),
    };
    if !is_lateral || !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return Ok(None);
    }
    let Some(select) = Select::of_search(&join.right, join.left.schema(), config)? else { return Ok(None) };
    let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let on = conjunction(keys.chain(join.filter.clone())).filter(|on| *on != lit(true));
    select
        .beside(&join.left, join.right.schema().columns(), on, join.join_type == JoinType::Left, config)
        .map(Some)
}

fn scalar_subqueries(node: &LogicalPlan, config: &dyn OptimizerConfig) -> Result<Option<LogicalPlan>> {
    let mut found = Vec::new();
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            found.extend(
                matches!(part, Expr::ScalarSubquery(own) if !own.outer_ref_columns.is_empty())
                    .then(|| part.clone()),
            );
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    let (mut input, mut columns) = (None, Vec::new());
    for expr in &found {
        let (Expr::ScalarSubquery(subquery), outer) = (expr, input.as_ref().unwrap_or(node.inputs()[0]))
        else {
            continue;
        };
        let select = Select::of_search(&subquery.subquery, outer.schema(), config)?;
        if let Some(select) = select.filter(|own| {
            own.rows.is_some_and(|(_, count)| count <= 1) && columns.iter().all(|(other, _)| *other != expr)
        }) {
            let name = config.alias_generator().next("__nearest");
            input = Some(select.beside(outer, vec![Column::from_name(&name)], None, true, config)?);
            columns.push((expr, ident(name)));
        }
    }
    let Some(input) = input else { return Ok(None) };
    let column = |expr: &Expr| columns.iter().find(|own| own.0 == expr).map(|own| own.1.clone());
    let reading = rewrite_parts(
        node.clone(),
        |expr| column(expr).is_some(),
        |expr| Ok(Transformed::yes(column(&expr).unwrap_or(expr))),
    )?;
    let above = with_input(&reading.data, 0, input)?;
    if let LogicalPlan::Filter(_) = node { narrowed(above, node.schema()).map(Some) } else { Ok(Some(above)) }
}

/// A subquery, with all of its expressions in the columns of one table and of the outer row.
struct Select {
    table: LogicalPlan,
    conditions: Vec<Expr>,
    columns: Vec<Expr>,
    order: Vec<SortExpr>,
    /// The rows that it skips, and the most that it gives.
    rows: Option<(usize, usize)>,
    /// The conditions on those rows.
    later: Vec<Expr>,
    /// Whether it is an aggregation, which gives a row of NULLs in the place of none.
    always_gives_row: bool,
    /// The name of a column that is true, except where a left join found no row of the table.
    present: String,
}

impl Select {
    /// `None` unless the subquery measures a distance to a row of `outer`, and has a form that is known here.
    fn of_search(
        subquery: &LogicalPlan,
        outer: &DFSchema,
        config: &dyn OptimizerConfig,
    ) -> Result<Option<Self>> {
        if plan_contains(subquery, is_correlated_distance)? {
            Self::of(subquery, outer, config)
        } else {
            Ok(None)
        }
    }

    fn of(plan: &LogicalPlan, outer: &DFSchema, config: &dyn OptimizerConfig) -> Result<Option<Self>> {
        if !plan_contains(plan, |expr| matches!(expr, Expr::OuterReferenceColumn(..)))? {
            // Both sides of a join cannot have a column of one name.
            let table = match outer.join(plan.schema()) {
                Ok(_) => plan.clone(),
                Err(_) => {
                    let renamed = plan
                        .schema()
                        .columns()
                        .into_iter()
                        .map(|own| Expr::Column(own).alias(config.alias_generator().next("__inner")));
                    LogicalPlanBuilder::from(plan.clone()).project(renamed)?.build()?
                }
            };
            let columns = table.schema().columns().into_iter().map(Expr::Column).collect();
            return Ok(Some(Self {
                table,
                conditions: Vec::new(),
                columns,
                order: Vec::new(),
                rows: None,
                later: Vec::new(),
                always_gives_row: false,
                present: config.alias_generator().next("__is_present"),
            }));
        }
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Subquery(subquery), _) => &*subquery.subquery,
            (_, &[input]) => input,
            _ => return Ok(None),
        };
        let Some(mut select) = Self::of(input, outer, config)? else { return Ok(None) };
        // A subquery within names the columns of this input, so the table must have them under those names.
        let has_input_names = select.table.schema().columns() == input.schema().columns();
        let exprs = plan.expressions();
        let has_subquery = |expr: &Expr| expr.exists(|part| Ok(is_correlated_subquery(part))).unwrap_or(true);
        if exprs.iter().any(|expr| expr.is_volatile() || (has_subquery(expr) && !has_input_names)) {
            return Ok(None);
        }
        let resolve = |expr: &Expr| {
            let resolved = expr.clone().unalias_nested().data.transform_up(|part| {
                Ok(match part {
                    Expr::Column(own) => {
                        Transformed::yes(select.columns[input.schema().index_of_column(&own)?].clone())
                    }
                    Expr::OuterReferenceColumn(_, own) if outer.has_column(&own) => {
                        Transformed::yes(Expr::Column(own))
                    }
                    other => Transformed::no(other),
                })
            });
            resolved.data()
        };
        let resolve_keys = |keys: &[SortExpr]| {
            keys.iter().map(|key| Ok(key.with_expr(resolve(&key.expr)?))).collect::<Result<Vec<_>>>()
        };
        match plan {
            LogicalPlan::Subquery(_) | LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Projection(_) => {
                select.columns = exprs.iter().map(resolve).collect::<Result<_>>()?
            }
            LogicalPlan::Filter(filter) if select.rows.is_some() => {
                select.later.push(resolve(&filter.predicate)?)
            }
            _ if select.rows.is_some() => return Ok(None),
            LogicalPlan::Filter(filter) => {
                select.conditions.extend(split_conjunction_owned(resolve(&filter.predicate)?))
            }
            LogicalPlan::Sort(sort) => {
                (select.order, select.rows) = (resolve_keys(&sort.expr)?, sort.fetch.map(|count| (0, count)))
            }
            LogicalPlan::Limit(limit) => {
                let simplifier = ExprSimplifier::new(SimplifyContext::default());
                let [skip, fetch] = [&limit.skip, &limit.fetch]
                    .map(|own| own.clone().map(|own| simplifier.simplify(*own).map(Box::new)));
                let limit = Limit { skip: skip.transpose()?, fetch: fetch.transpose()?, ..limit.clone() };
                let (SkipType::Literal(skip), FetchType::Literal(count)) =
                    (limit.get_skip_type()?, limit.get_fetch_type()?)
                else {
                    return Ok(None);
                };
                select.rows = Some((skip, count.unwrap_or(usize::MAX)));
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let (mut orders, mut values) = (Vec::new(), Vec::new());
                for expr in &aggregate.aggr_expr {
                    let Expr::AggregateFunction(call) = unaliased(expr) else { return Ok(None) };
                    let Some(order) = first_in_order(call) else { return Ok(None) };
                    orders.push(resolve_keys(&order)?);
                    values.push(only_if(ident(&select.present), resolve(&call.params.args[0])?)?);
                }
                let longest = orders.iter().max_by_key(|order| order.len()).cloned().unwrap_or_default();
                if !orders.iter().all(|order| longest.starts_with(order)) {
                    return Ok(None);
                }
                (select.order, select.columns, select.rows, select.always_gives_row) =
                    (longest, values, Some((0, 1)), true);
            }
            _ => return Ok(None),
        }
        Ok(Some(select))
    }

    /// The columns of `outer`, and then this subquery's under these `names`, for the rows that meet `on`.
    fn beside(
        self,
        outer: &LogicalPlan,
        names: Vec<Column>,
        on: Option<Expr>,
        is_left: bool,
        config: &dyn OptimizerConfig,
    ) -> Result<LogicalPlan> {
        let [id, number, matched] =
            [outer_rows::PREFIX, "__number", "__is_matched"].map(|name| config.alias_generator().next(name));
        let present = self.present;
        let (keeps_outer, columns_of) = (is_left || self.always_gives_row, |plan: &LogicalPlan| {
            plan.schema().columns().into_iter().map(Expr::Column)
        });
        let (condition, numbered) = (
            conjunction(self.conditions),
            LogicalPlanBuilder::from(outer.clone()).window([row_number().alias(&id)])?,
        );
        let mut pairs = if keeps_outer {
            if condition.iter().any(|own| own.exists(|part| Ok(is_correlated_subquery(part))).unwrap_or(true))
            {
                return plan_err!(
                    "a search in a scalar subquery or a LEFT JOIN LATERAL cannot have another subquery in its WHERE clause; \
                     use JOIN LATERAL"
                );
            }
            let marked = LogicalPlanBuilder::from(self.table.clone())
                .project(columns_of(&self.table).chain([lit(true).alias(&present)]))?;
            numbered.join_on(marked.build()?, JoinType::Left, [condition.unwrap_or(lit(true))])?
        } else {
            numbered.cross_join(self.table)?.filter(condition.unwrap_or(lit(true)))?
        };

        let (skip, count) = self.rows.unwrap_or((0, usize::MAX));
        let of_outer_row =
            |function: Expr, order| function.partition_by(vec![ident(&id)]).order_by(order).build();
        let is_numbered = self.rows.is_some() || (keeps_outer && on.is_some());
        if is_numbered {
            let last = lit(skip.saturating_add(count).max(1) as u64);
            pairs = pairs
                .window([of_outer_row(row_number(), self.order)?.alias(&number)])?
                .filter(ident(&number).lt_eq(last))?;
        }
        let named = |columns: &[Expr], expr: Expr| {
            let column = |part: &Expr| {
                names
                    .iter()
                    .position(|name| part.try_as_col() == Some(name))
                    .map(|index| columns[index].clone())
            };
            expr.transform_up(|part| Ok(column(&part).map_or(Transformed::no(part), Transformed::yes))).data()
        };
        let (mut columns, mut kept) = (self.columns, self.later);
        kept.extend((skip > 0).then(|| ident(&number).gt(lit(skip as u64))));
        kept.extend((count == 0).then_some(lit(false)));
        kept.extend(on.map(|on| named(&columns, on)).transpose()?);
        if is_left {
            let is_kept = conjunction(
                (!self.always_gives_row).then(|| ident(&present)).into_iter().chain(kept.clone()),
            )
            .unwrap_or(lit(true));
            if !kept.is_empty() {
                let any = WindowFunction::new(bool_or_udaf(), vec![is_kept.clone().is_true()]);
                let stands_for_none = ident(&number).eq(lit(1u64)).and(!ident(&matched));
                let any = Expr::from(any).partition_by(vec![ident(&id)]).build()?;
                pairs = pairs.window([any.alias(&matched)])?.filter(is_kept.clone().or(stands_for_none))?;
            }
            columns = columns.into_iter().map(|own| only_if(is_kept.clone(), own)).collect::<Result<_>>()?;
        } else if let Some(kept) = conjunction(kept) {
            pairs = pairs.filter(kept)?;
        }
        let own =
            columns.into_iter().zip(names).map(|(own, name)| own.alias_qualified(name.relation, name.name));
        pairs.project(columns_of(outer).chain(own))?.build()
    }
}

fn only_if(condition: Expr, value: Expr) -> Result<Expr> {
    when(condition, value).end()
}

fn is_correlated_subquery(expr: &Expr) -> bool {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery) => subquery,
        Expr::Exists(exists) => &exists.subquery,
        Expr::InSubquery(within) => &within.subquery,
        _ => return false,
    };
    !subquery.outer_ref_columns.is_empty()
}
