//! `x IN (subquery)` is NULL when there is no match but a NULL on either side. DataFusion makes it false, except in a
//! `NOT IN` that is a whole condition and is not correlated. So `a OR x NOT IN (...)` keeps rows that it should drop.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Case, Exists, InSubquery};
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, ident,
    lit, when,
};

const MEMBER: &str = "__member";

/// What a condition makes of one of its parts.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The row is dropped unless the part is true.
    Required,
    /// False and NULL have the same effect.
    Tested,
    Value,
}

/// Spells out the NULL of each `IN` in a filter or a join, where it matters and DataFusion would lose it.
pub(super) fn spelled_out(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_subquery = |expr: &Expr| expr.exists(|part| Ok(matches!(part, Expr::InSubquery(_))));
    let (condition, role) = match &node {
        LogicalPlan::Filter(filter) => (Some(&filter.predicate), Role::Required),
        LogicalPlan::Join(join) => (join.filter.as_ref(), Role::Tested),
        _ => return Ok(Transformed::no(node)),
    };
    if !condition.map_or(Ok(false), has_subquery)? {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    node.map_expressions(|expr| rewrite(expr, role, &schema).map(Transformed::yes))
}

fn rewrite(expr: Expr, role: Role, schema: &DFSchema) -> Result<Expr> {
    let role_of_parts = match &expr {
        Expr::InSubquery(InSubquery { expr, subquery, negated }) if is_one_row(&subquery.subquery) => {
            let operator = if *negated { Operator::NotEq } else { Operator::Eq };
            return Ok(binary_expr(Expr::clone(expr), operator, Expr::ScalarSubquery(subquery.clone())));
        }
        Expr::InSubquery(test) if loses_null(test, role, schema)? => return with_null(test.clone()),
        Expr::BinaryExpr(both) if both.op == Operator::And => role,
        Expr::BinaryExpr(either) if either.op == Operator::Or && role != Role::Value => Role::Tested,
        Expr::Case(Case { expr: None, when_then_expr, .. }) if when_then_expr.len() == 1 => {
            let mut roles = [Role::Tested].into_iter();
            let part =
                |part| rewrite(part, roles.next().unwrap_or(Role::Value), schema).map(Transformed::yes);
            return expr.map_children(part).data();
        }
        _ => Role::Value,
    };
    expr.map_children(|part| rewrite(part, role_of_parts, schema).map(Transformed::yes)).data()
}

fn loses_null(test: &InSubquery, role: Role, schema: &DFSchema) -> Result<bool> {
    let is_right = match test.negated {
        true => role == Role::Required && test.subquery.outer_ref_columns.is_empty(),
        false => role != Role::Value,
    };
    let members = test.subquery.subquery.schema().fields();
    Ok(!is_right && (test.expr.nullable(schema)? || members.iter().any(|member| member.is_nullable())))
}

fn with_null(InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
    let member = Expr::Column(Column::from(subquery.subquery.schema().qualified_field(0)));
    // DataFusion's join confuses a computed column that has no alias with its own copy of it.
    let members = LogicalPlanBuilder::from(Arc::clone(&subquery.subquery)).project([member.alias(MEMBER)])?;
    let subquery = subquery.with_plan(Arc::new(members.build()?));
    let is_unknown =
        any(&subquery, ident(MEMBER).is_null())?.or(expr.clone().is_null().and(any(&subquery, lit(true))?));
    let otherwise = when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(negated))?;
    when(Expr::InSubquery(InSubquery::new(expr, subquery, false)), lit(!negated)).otherwise(otherwise)
}

/// Whether the subquery has a row that meets `condition`.
fn any(subquery: &Subquery, condition: Expr) -> Result<Expr> {
    let mut rows = LogicalPlanBuilder::from(Arc::clone(&subquery.subquery)).filter(condition)?;
    // Otherwise, every row would be joined with each of them.
    if subquery.outer_ref_columns.is_empty() {
        rows = rows.limit(0, Some(1))?;
    } else if is_correlated_by_keys(&subquery.subquery)? {
        rows = rows.project([ident(MEMBER).is_null()])?.distinct()?;
    }
    Ok(Expr::Exists(Exists::new(subquery.with_plan(Arc::new(rows.build()?)), false)))
}

/// Whether each use of an outer column is `column = outer`. DataFusion can move only that above an aggregation.
fn is_correlated_by_keys(plan: &LogicalPlan) -> Result<bool> {
    let is_key = |part: &Expr| {
        matches!(part, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if matches!((&**left, &**right),
            (Expr::Column(_), Expr::OuterReferenceColumn(..)) | (Expr::OuterReferenceColumn(..), Expr::Column(_))))
    };
    let is_other =
        |expr: &Expr| split_conjunction(expr).into_iter().any(|part| part.contains_outer() && !is_key(part));
    Ok(!plan.exists(|node| Ok(node.expressions().iter().any(is_other)))?)
}

/// Whether the plan is an aggregation with no groups, which gives one row even for no input. A join with it would not.
fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}
