//! What the rewrites ask of expressions.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TryCast};

use crate::functions::calls::model_call;
use crate::plans::Operation;

/// The calls of a model in `exprs`, outermost first.
pub(super) fn calls_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<&'a Expr> {
    let mut calls = Vec::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            calls.extend(is_call(part).then_some(part));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    calls
}

pub(super) fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(_))
        && model_call(expr).is_some_and(|(udf, _)| udf.model().is_some() && udf.reading().runs_model())
}

/// Whether two calls have the same model and features, whichever functions read the outputs.
pub(super) fn is_same_run(a: &Expr, b: &Expr) -> bool {
    model_call(a).map(|(_, arguments)| arguments) == model_call(b).map(|(_, arguments)| arguments)
}

/// Whether `expr` may be evaluated for rows that the query would not have brought to it.
pub(super) fn cannot_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let is_safe = |part: &Expr| match part {
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::TryCast(TryCast { .. }) => true,
        Expr::Cast(Cast { expr, field }) => expr
            .get_type(schema)
            .is_ok_and(|from| Operation::Cast { from: &from, to: field.data_type() }.cannot_fail()),
        Expr::BinaryExpr(binary) => part
            .get_type(schema)
            .is_ok_and(|result| Operation::Binary { operator: binary.op, result: &result }.cannot_fail()),
        Expr::ScalarFunction(call) => Operation::Function(&call.func).cannot_fail(),
        _ => false,
    };
    !expr.exists(|part| Ok(!is_safe(part))).unwrap_or(true)
}

/// What the column at `index` of a projection or an alias is, in its input's columns.
fn source_of(node: &LogicalPlan, index: usize) -> Option<Expr> {
    match node {
        LogicalPlan::Projection(projection) => {
            Some(projection.expr.get(index)?.clone().unalias_nested().data)
        }
        LogicalPlan::SubqueryAlias(alias) => {
            Some(Column::from(alias.input.schema().qualified_field(index)).into())
        }
        _ => None,
    }
}

/// `expr` over a projection or an alias, in the columns of its input.
pub(in crate::optimizer) fn through(expr: Expr, node: &LogicalPlan) -> Result<Expr> {
    expr.transform_up(|part| {
        let source = part.try_as_col().map(|column| node.schema().index_of_column(column)).transpose()?;
        Ok(source.and_then(|index| source_of(node, index)).map_or(Transformed::no(part), Transformed::yes))
    })
    .data()
}

/// `plan` with just the columns of `schema`.
pub(in crate::optimizer) fn narrowed(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).project(schema.columns().into_iter().map(Expr::Column))?.build()
}

/// What is below the projections that only choose columns. It has those columns too, under the same names.
pub(in crate::optimizer) fn widest(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
        {
            widest(&projection.input)
        }
        _ => plan,
    }
}

/// The number of nodes in the expressions.
pub(in crate::optimizer) fn size<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> usize {
    let mut nodes = 0;
    for expr in exprs {
        let _ = expr.apply(|_| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        });
    }
    nodes
}
