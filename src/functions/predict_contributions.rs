//! `predict_contributions`: how much each feature adds to a row's margin. `explain_table` reads the same outputs by name.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, FixedSizeListArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{InputSpec, Signature};

use super::{FEATURES_ARGUMENT, MODEL_ARGUMENT, MODEL_FUNCTIONS, predict};
use crate::boundary::output_field;
use crate::error::Problem;

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Returns each feature's SHAP value in the model's order, and then the baseline, as a \
         `FixedSizeList<Float32, features + 1>`. They add up to the margin, which is the score before the link function. \
         With more than two classes they explain each row's predicted class, unless `#explain=` names one. The model \
         must be linear, or be trees from XGBoost, LightGBM, CatBoost or scikit-learn.",
        "predict_contributions(model, features...)",
    )
    .with_argument("model", MODEL_ARGUMENT)
    .with_argument("features", FEATURES_ARGUMENT)
    .with_sql_example("SELECT predict_contributions('models/diabetes_xgboost.json', age, sex, bmi, bp, s1, s2, s3, s4, s5, s6)[1:3] AS first_three\n\
         FROM 'models/data/diabetes.parquet' WHERE id = 0")
    .build()
});

pub(super) fn list_type(signature: &Signature) -> DataType {
    DataType::FixedSizeList(output_field(), signature.features() as i32 + 1)
}

/// A field for each feature. Those of an input `x` that is a list are `x[1]`, `x[2]` and so on.
pub(super) fn fields(signature: &Signature) -> Fields {
    let names = |InputSpec { name, width, .. }: &InputSpec| match width {
        1 => vec![name.clone()],
        _ => (1..=*width).map(|position| format!("{name}[{position}]")).collect(),
    };
    signature
        .named_inputs()
        .iter()
        .flat_map(names)
        .map(|name| Field::new(name, DataType::Float32, true))
        .collect()
}

/// The input and the position from 0 that such a field of a list is named after.
pub(super) fn element_named(field: &str) -> Option<(&str, usize)> {
    let (input, position) = field.strip_suffix(']')?.rsplit_once('[')?;
    Some((input, position.parse::<usize>().ok()?.checked_sub(1)?))
}

pub(super) fn read_by_feature(
    signature: &Signature,
    outputs: &FixedSizeListArray,
) -> Result<ArrayRef, Problem> {
    let columns = (0..signature.features()).map(|feature| predict::read_element(outputs, feature)).collect();
    Ok(Arc::new(StructArray::try_new(fields(signature), columns, outputs.nulls().cloned())?))
}
