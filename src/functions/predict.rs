//! `predict`: all of a model's outputs.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray};
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::Signature;

use super::{FEATURES_ARGUMENT, MODEL_ARGUMENT, MODEL_FUNCTIONS};
use crate::boundary::{as_f32, output_field, read_rows, without_class};

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Returns the model's outputs as a `FixedSizeList<Float32, n>`, or NULL if any is NaN. A list cannot be \
         compared with a number or averaged: take one output with `predict(...)[i]`, counting from 1, or use `predict_value`.",
        "predict(model, features...)",
    )
    .with_argument("model", MODEL_ARGUMENT)
    .with_argument("features", FEATURES_ARGUMENT)
    .with_sql_example("SELECT id, predict('models/iris.safetensors', features) AS outputs\nFROM 'models/data/iris.parquet' WHERE id = 70")
    .build()
});

pub(super) fn result_type(signature: &Signature) -> DataType {
    DataType::FixedSizeList(output_field(), signature.outputs as i32)
}

pub(super) fn read(signature: &Signature, outputs: &FixedSizeListArray) -> ArrayRef {
    let outputs = as_f32(outputs);
    Arc::new(if signature.gives_class { without_class(&outputs) } else { outputs })
}

pub(super) fn read_element(outputs: &FixedSizeListArray, index: usize) -> ArrayRef {
    Arc::new(read_rows::<Float32Type>(outputs, |row| row.get(index) as f32))
}
