//! Finds the columns behind features that are passed by position, to refuse the model's own names in another order.

use datafusion::common::Column;
use datafusion::functions_nested::concat::ArrayConcat;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast};
use datafusion_predict_runtime::Model;

use crate::boundary;
use crate::error::Problem;

/// Checks the arguments as they are, since a list may be one of the model's inputs, and with their lists opened.
pub(super) fn check_order(model: &Model, arguments: &[Expr], inputs: &[LogicalPlan]) -> Result<(), Problem> {
    let whole: Vec<&str> = arguments.iter().map(name).collect();
    boundary::check_order(model.name(), model.signature(), &whole)?;
    let (inputs, mut opened) = (Vec::from_iter(inputs), Vec::new());
    arguments.iter().for_each(|argument| open(argument, &inputs, &mut opened));
    if opened == whole { Ok(()) } else { boundary::check_order(model.name(), model.signature(), &opened) }
}

/// The one column that `expr` reads.
fn name(expr: &Expr) -> &str {
    match Vec::from_iter(expr.column_refs())[..] {
        [column] => column.name(),
        _ => "an expression",
    }
}

/// Appends a name for each feature in `expr`. A list that is written out has several, even if a subquery builds it.
fn open<'a>(expr: &'a Expr, inputs: &[&'a LogicalPlan], names: &mut Vec<&'a str>) {
    match expr {
        Expr::Alias(alias) => open(&alias.expr, inputs, names),
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => open(expr, inputs, names),
        Expr::ScalarFunction(call) if call.func.inner().is::<MakeArray>() => {
            names.extend(call.args.iter().map(name));
        }
        Expr::ScalarFunction(call) if call.func.inner().is::<ArrayConcat>() => {
            call.args.iter().for_each(|list| open(list, inputs, names));
        }
        Expr::Column(column) => match inputs.iter().find_map(|input| list_definition(column, input)) {
            Some((list, input)) => open(list, &[input], names),
            None => names.push(column.name()),
        },
        _ => names.push(name(expr)),
    }
}

/// If `column` of `plan` is a list that a projection computes: its expression, and that projection's input.
fn list_definition<'a>(column: &Column, mut plan: &'a LogicalPlan) -> Option<(&'a Expr, &'a LogicalPlan)> {
    boundary::element_type(&Expr::Column(column.clone()).get_type(plan.schema()).ok()?)?;
    let mut index = plan.schema().maybe_index_of_column(column)?;
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => {
                return Some((projection.expr.get(index)?, &projection.input));
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_) => plan.inputs()[0],
            LogicalPlan::Join(join) => {
                let column = Column::from(plan.schema().qualified_field(index));
                let side =
                    [&join.left, &join.right].into_iter().find(|side| side.schema().has_column(&column))?;
                index = side.schema().maybe_index_of_column(&column)?;
                side
            }
            _ => return None,
        };
    }
}
