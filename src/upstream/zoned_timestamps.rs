//! In a session with a time zone, `to_timestamp` of a text column promises timestamps in that zone but gives them with
//! none. Their hours and dates are then read in UTC.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};

/// Replaces such a call by a cast, which parses alike. It refuses one with a format, which no cast takes.
pub(super) fn as_casts(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let replace = |part: Expr| {
        if let Expr::ScalarFunction(call) = &part
            && call.name().starts_with("to_timestamp")
            && let [text, formats @ ..] = &call.args[..]
            && text.any_column_refs()
            && text.get_type(&schema).is_ok_and(|found| found.is_string())
            && let zoned @ DataType::Timestamp(_, Some(_)) = part.get_type(&schema)?
        {
            return match formats {
                [] => Ok(Transformed::yes(cast(text.clone(), zoned))),
                _ => plan_err!(
                    "{} with a format cannot read a column while datafusion.execution.time_zone is set; \
                     RESET that, and put AT TIME ZONE after the call",
                    call.name()
                ),
            };
        }
        Ok(Transformed::no(part))
    };
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(replace)?.update_data(|expr| name.restore(expr)))
    })
}
