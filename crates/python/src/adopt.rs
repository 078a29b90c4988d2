//! Turns the calls of a plan that the host has optimised into those that our rules know.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::functions_nested::extract::ArrayElement;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use crate::guest::Guest;
use crate::plain::Plain;

pub fn adopt(plan: LogicalPlan, guest: &Guest) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        let mut keeping_name = |expr: Expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| adopt_call(part, guest))?.update_data(|expr| name.restore(expr)))
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
            _ => keeping_name(expr),
        })
    })
    .data()
}

fn adopt_call(expr: Expr, guest: &Guest) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(ScalarFunction { mut func, mut args }) = expr else {
        return Ok(Transformed::no(expr));
    };
    if let Some(plain) = func.inner().downcast_ref::<Plain>() {
        // The host may have folded another call on constants with this version already.
        if let Some(model) =
            args.first().filter(|_| plain.takes_model()).and_then(|model| model.as_literal()?.try_as_str()?)
        {
            args[0] = lit(guest.pinned(model)?);
        }
        func = guest.session.udf(func.name())?;
    } else if func.inner().is::<ArrayElement>()
        && let Some(Expr::Cast(cast)) = args.first()
        && let (Expr::ScalarFunction(call), DataType::List(element)) = (&*cast.expr, cast.field.data_type())
        && Arc::ptr_eq(&call.func, &guest.session.udf("predict")?)
        && *element.data_type() == DataType::Float32
    {
        // The host's own cast, which hides `predict(...)[i]` from the rule that builds no list for it.
        args[0] = Expr::ScalarFunction(call.clone());
    }
    Ok(Transformed::yes(Expr::ScalarFunction(ScalarFunction { func, args })))
}
