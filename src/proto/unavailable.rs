//! Stands in for a call whose model this process cannot load.
//!
//! Ballista tells the user only that a task was rejected if it fails to decode, but passes on the error of one that
//! fails while it runs.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// It can be encoded again, so that a scheduler's failure reaches the executor that reports it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Unavailable {
    function: String,
    pub cause: String,
    signature: Signature,
}

pub(super) fn unavailable(function: &str, cause: &str) -> Arc<ScalarUDF> {
    let signature = Signature::variadic_any(Volatility::Volatile);
    Arc::new(Unavailable { function: function.to_owned(), cause: cause.to_owned(), signature }.into())
}

impl ScalarUDFImpl for Unavailable {
    fn name(&self) -> &str {
        &self.function
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// A decoded call has its type from the plan.
    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{}: {}", self.function, self.cause)
    }
}
