//! Stands in for a call whose model this process cannot load.
//!
//! Ballista tells the user only that a task was rejected if it fails to decode, but passes on the error of one that
//! fails while it runs.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::logical_expr::{ScalarUDF, Volatility, create_udf};

pub(super) fn unavailable(function: &str, cause: &str) -> Arc<ScalarUDF> {
    let message = format!("{function}: {cause}");
    // A decoded call has its types from the plan.
    let fail = Arc::new(move |_: &[_]| exec_err!("{message}"));
    Arc::new(create_udf(function, Vec::new(), DataType::Null, Volatility::Volatile, fail))
}
