//! `cosine_similarity`, which is one minus `cosine_distance`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::compute::kernels::numeric::sub;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};
use datafusion_predict_runtime::Metric;

use super::distance::{DistanceUdf, call_name, document};
use crate::boundary;
use crate::error::InFunction;

static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "Returns the cosine of the angle, from -1 to 1, or NULL if either vector is zero.";
    document(CosineSimilarity::NAME, description, "DESC NULLS LAST")
});

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CosineSimilarity(Signature);

impl CosineSimilarity {
    pub const NAME: &str = "cosine_similarity";

    pub fn function() -> Arc<ScalarUDF> {
        Arc::new(Self(Signature::user_defined(Volatility::Immutable)).into())
    }
}

impl ScalarUDFImpl for CosineSimilarity {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(call_name(Self::NAME, arguments))
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        boundary::check_vectors(arguments.arg_fields).in_function(Self::NAME)?;
        Ok(Arc::new(Field::new(Self::NAME, DataType::Float64, true)))
    }

    /// Every rewrite and operator for the distance then serves this function too.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(lit(1.0) - DistanceUdf::of(Metric::Cosine).call(arguments)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match DistanceUdf::evaluate(Metric::Cosine, &call).in_function(Self::NAME)? {
            ColumnarValue::Scalar(distance) => ScalarValue::from(1.0).sub(distance)?.into(),
            ColumnarValue::Array(distances) => sub(&Float64Array::new_scalar(1.0), &distances)?.into(),
        })
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&DOCUMENTATION)
    }
}
