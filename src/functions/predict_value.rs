//! `predict_value`: a model's one number.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{Meaning, Signature};

use super::{FEATURES_ARGUMENT, MODEL_ARGUMENT, MODEL_FUNCTIONS};
use crate::boundary::read_rows;
use crate::error::{Problem, refuse};

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Returns the model's only output, or the second of two class probabilities, as a `Float64`. Any other \
         model is a planning error. It has full precision where the library computes in f64: LightGBM, and an ONNX \
         graph whose result is a double. NaN becomes NULL. NULLs sort first under `DESC`, so rank with `DESC NULLS LAST`.",
        "predict_value(model, features...)",
    )
    .with_argument("model", MODEL_ARGUMENT)
    .with_argument("features", FEATURES_ARGUMENT)
    .with_sql_example(
        "SELECT id, predict_value('models/scorer.safetensors', features) AS risk\n\
         FROM 'models/data/breast_cancer.parquet' WHERE id < 22 ORDER BY risk NULLS LAST LIMIT 2",
    )
    .build()
});

pub(super) fn result_type(model: &str, signature: &Signature) -> Result<DataType, Problem> {
    match (signature.outputs, signature.meaning) {
        (_, Meaning::Embedding) => refuse!("{model} embeds text; use embed"),
        (1, _) | (2, Meaning::Probabilities) => Ok(DataType::Float64),
        (2, _) => refuse!(
            "{model} has 2 outputs that are not class probabilities; \
             take one with predict(...)[i], or for a safetensors network that gives logits, add the option output=softmax"
        ),
        (outputs, _) => {
            refuse!(
                "{model} has {outputs} outputs; take one with predict(...)[i], or the class with predict_label"
            )
        }
    }
}

/// The value is the last output, whether there are one or two.
pub(super) fn read(signature: &Signature, outputs: &FixedSizeListArray) -> ArrayRef {
    let last = signature.outputs - 1;
    Arc::new(read_rows::<Float64Type>(outputs, |row| row.get(last)))
}
