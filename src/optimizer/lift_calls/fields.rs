//! Keeps the fields of structs that a call reads where a scan can take them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::chain::Names;
use super::find::contains_call;
use crate::plans::{ExprRef, Plan, Subset, columns_of};

/// Splits a projection with a call, directly above a scan, into one that reads the fields and one with the rest.
///
/// The call's operator would otherwise lie between the scan and the reads, and the scan would read whole structs.
pub(super) fn read_first(node: Plan, names: &Names) -> Result<Transformed<Plan>> {
    let has_call =
        |projection: &&ProjectionExec| projection.expr().iter().any(|own| contains_call(&own.expr));
    let projection = node.downcast_ref::<ProjectionExec>().filter(|own| own.input().children().is_empty());
    let Some(projection) = projection.filter(has_call) else { return Ok(Transformed::no(node)) };
    let mut below = columns_of(&projection.input().schema());
    let stored = below.len();
    let mut as_column = |part: ExprRef| {
        if !is_field(&part) {
            return Ok(Transformed::no(part));
        }
        let index = below.iter().position(|own| own.expr.eq(&part)).unwrap_or_else(|| {
            below.push(ProjectionExpr::new(part, names.next()));
            below.len() - 1
        });
        Ok(Transformed::new(
            Arc::new(Column::new(&below[index].alias, index)) as _,
            true,
            TreeNodeRecursion::Jump,
        ))
    };
    let above =
        projection.expr().iter().map(|own| Arc::clone(&own.expr).transform_down(&mut as_column).data());
    let above = above.collect::<Result<Vec<_>>>()?;
    if below.len() == stored {
        return Ok(Transformed::no(node));
    }
    let read = Subset::read_by(&above);
    let fields = ProjectionExec::try_new(
        read.0.iter().map(|&index| below[index].clone()),
        Arc::clone(projection.input()),
    )?;
    let above = above
        .iter()
        .zip(projection.expr())
        .map(|(expr, own)| Ok(ProjectionExpr::new(read.renumber(expr)?, &own.alias)));
    let above = above.collect::<Result<Vec<_>>>()?;
    Ok(Transformed::yes(Arc::new(ProjectionExec::try_new_with_schema_metadata(
        above,
        Arc::new(fields),
        &projection.schema(),
    )?)))
}

fn is_field(expr: &ExprRef) -> bool {
    expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| {
        let is_plain =
            |argument: &ExprRef| argument.is::<Column>() || argument.is::<Literal>() || is_field(argument);
        call.fun().inner().is::<GetFieldFunc>() && call.args().iter().all(is_plain)
    })
}
