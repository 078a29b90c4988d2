//! The checks of a call's arguments that DataFusion's own planning would not trigger, or could not make.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::boundary;
use crate::error::InFunction;
use crate::functions::calls::{is_distance, model_call};

/// Checks the node's bound calls. DataFusion works out the type of a sort key only when it builds the operator,
/// which `EXPLAIN` survives; and a list's type does not show the length that it is written with.
pub(super) fn check_arguments(node: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| {
        let Expr::ScalarFunction(call) = expr else { return Ok(TreeNodeRecursion::Continue) };
        let fields = |arguments: &[Expr]| {
            let schema = merge_schema(&node.inputs());
            // An argument with no type is at fault itself, and DataFusion will say so.
            arguments.iter().map(|argument| field(argument, &schema)).collect::<Option<Vec<_>>>()
        };
        let checked = match model_call(expr).and_then(|(udf, _)| Some((udf.reading(), udf.model()?))) {
            Some((reading, model)) => fields(&call.args[1..]).map(|fields| {
                reading.check_arguments(model.name(), model.signature(), &fields)?;
                boundary::check_float32(
                    model.name(),
                    model.signature(),
                    fields.iter().map(|field| field.data_type()),
                )
            }),
            None if is_distance(expr) => fields(&call.args).map(|fields| boundary::check_vectors(&fields)),
            None => None,
        };
        checked.transpose().in_function(call.name()).map(|_| TreeNodeRecursion::Continue)
    };
    node.apply_expressions(|expr| expr.apply(check)).map(drop)
}

/// With a written list as one of fixed size.
fn field(argument: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    let (name, data_type) = match (argument.get_type(schema).ok()?, written_length(argument)) {
        (DataType::List(element), Some(length)) => {
            ("[...]".to_owned(), DataType::FixedSizeList(element, length.try_into().ok()?))
        }
        (other, _) => (argument.qualified_name().1, other),
    };
    Some(Arc::new(Field::new(name, data_type, true)))
}

fn written_length(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Cast(cast) => written_length(&cast.expr),
        Expr::ScalarFunction(call) if call.func.inner().is::<MakeArray>() => Some(call.args.len()),
        Expr::Literal(ScalarValue::List(list), _) if list.is_valid(0) => Some(list.value_length(0) as usize),
        _ => None,
    }
}
