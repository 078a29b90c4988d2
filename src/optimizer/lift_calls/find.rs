//! Recognises calls in physical expressions, and the places where every row reaches them.

use std::sync::Arc;

use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NegativeExpr,
    NotExpr, TryCastExpr,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion_predict_runtime::Device;

use crate::functions::{DistanceUdf, ModelUdf, Reading};
use crate::physical_plan::Function;
use crate::physical_plan::questions::contains;
use crate::plans::ExprRef;

/// A call as it stands in an expression.
pub(super) struct Found<'a> {
    pub function: Function,
    pub reading: Reading,
    pub arguments: &'a [ExprRef],
    pub device: Option<Device>,
    pub is_lenient: bool,
    pub expr: &'a ScalarFunctionExpr,
}

/// A call on constants alone is not one: the function computes it once for a batch.
pub(super) fn as_call(expr: &ExprRef) -> Option<Found<'_>> {
    let expr = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let udf = expr.fun().inner();
    let found = match udf.downcast_ref::<ModelUdf>() {
        Some(udf) => {
            let model = udf.model().filter(|_| udf.reading().runs_model())?;
            let function = Function::Model(Arc::clone(model), Arc::clone(model.whole()));
            Found {
                function,
                reading: udf.reading(),
                arguments: expr.args().get(1..)?,
                device: udf.device(),
                is_lenient: udf.is_lenient(),
                expr,
            }
        }
        None => {
            let function = Function::Distance(udf.downcast_ref::<DistanceUdf>()?.metric);
            Found {
                function,
                reading: Reading::Value,
                arguments: expr.args(),
                device: None,
                is_lenient: false,
                expr,
            }
        }
    };
    let varies = |argument: &ExprRef| is_volatile(argument) || contains(argument, |part| part.is::<Column>());
    found.arguments.iter().any(varies).then_some(found)
}

pub(super) fn contains_call(expr: &ExprRef) -> bool {
    contains(expr, |part| as_call(part).is_some())
}

/// Which rows an expression evaluates its operands for.
pub(super) enum Operands {
    /// All of them, for every row. DataFusion promises no short circuit in `AND` and `OR`.
    Always,
    /// The first for every row, and the others for some, as in `CASE`.
    FirstOnly,
    /// Perhaps for other rows altogether, as the body of a lambda is.
    Unknown,
}

pub(super) fn operands(expr: &ExprRef) -> Operands {
    let is_strict = expr.is::<BinaryExpr>()
        || expr.is::<CastExpr>()
        || expr.is::<TryCastExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<NegativeExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<ScalarFunctionExpr>();
    match is_strict {
        true => Operands::Always,
        false if expr.is::<CaseExpr>() => Operands::FirstOnly,
        false => Operands::Unknown,
    }
}
