//! Gives a statement's parameters their values before it is planned, so that each acts as a constant of its own type.
//!
//! DataFusion would plan first and guess each type from what stands beside it, so that `id / $n` divided integers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArguments, Ident, Value, ValueWithSpan, VisitorMut,
};

use super::syntax;

/// The values by name, without the `$`.
pub(super) type Parameters = HashMap<String, ScalarValue>;

/// Replaces each parameter that has a value: a string by a literal, and any other by a function in `state`, because
/// SQL has no literal for most types.
pub(super) fn bind(statement: &mut Statement, values: &Parameters, state: &mut SessionState) -> Result<()> {
    for (name, value) in values {
        let signature = Signature::nullary(Volatility::Immutable);
        let constant = Constant { name: format!("${name}"), value: value.clone(), signature };
        state.register_udf(Arc::new(constant.into()))?;
    }
    if !values.is_empty() {
        syntax::change(statement, &mut Substitute(values));
    }
    Ok(())
}

struct Substitute<'a>(&'a Parameters);

impl VisitorMut for Substitute<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expr
            && let Some(value) = name.strip_prefix('$').and_then(|name| self.0.get(name))
        {
            *expr = match value.try_as_str().flatten() {
                Some(text) => Expr::value(Value::SingleQuotedString(text.to_owned())),
                None => call(name),
            };
        }
        ControlFlow::Continue(())
    }
}

fn call(function: &str) -> Expr {
    Expr::Function(Function {
        name: vec![Ident::with_quote('"', function)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// A function of no arguments, which the optimiser folds into its value.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Constant {
    name: String,
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for Constant {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[datafusion::prelude::Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value.clone()))
    }
}
