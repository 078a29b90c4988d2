//! Turns a query vector that is written out, `[0.12, -0.5, ...]`, into one literal.
//!
//! DataFusion would do so too, but only after several passes have each visited and printed every element. For an
//! embedding, that takes as long as searching tens of thousands of rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array};
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::functions::calls::compares_vectors;
use crate::plans::rewrite_parts;

#[derive(Debug)]
pub(super) struct FoldVectors;

impl AnalyzerRule for FoldVectors {
    fn name(&self) -> &str {
        "fold_vectors"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let fold = |part: Expr| Ok(as_literal(&part).map_or(Transformed::no(part), Transformed::yes));
        plan.transform_up_with_subqueries(|node| {
            rewrite_parts(node, compares_vectors, |call| call.transform_down(fold))
        })
        .data()
    }
}

/// The list, if DataFusion would make it one of `Int64` or of `Float64`.
fn as_literal(expr: &Expr) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<MakeArray>().filter(|_| !call.args.is_empty())?;
    let integer =
        |element: &Expr| if let ScalarValue::Int64(value) = *element.as_literal()? { value } else { None };
    let float = |element: &Expr| match *element.as_literal()? {
        ScalarValue::Float64(value) => value,
        _ => integer(element).map(|value| value as f64),
    };
    let values: ArrayRef = match call.args.iter().map(integer).collect::<Option<Vec<_>>>() {
        Some(integers) => Arc::new(Int64Array::from(integers)),
        None => Arc::new(Float64Array::from(call.args.iter().map(float).collect::<Option<Vec<_>>>()?)),
    };
    Some(lit(SingleRowListArrayBuilder::new(values).build_list_scalar()))
}
