//! `embed`: the vector of a text.

use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{Meaning, Signature};

use super::{MODEL_FUNCTIONS, predict};
use crate::error::{Problem, refuse};

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Returns the vector that a sentence-transformers model gives a text, as a `FixedSizeList<Float32, n>`. \
         A constant text is embedded once for a query.",
        "embed(model, text)",
    )
    .with_argument("model", "A string literal: the model's folder, or its URL, such as `hf://owner/name`. `#prompt=query` after it chooses a saved prompt.")
    .with_argument("text", "A string. NULL gives NULL.")
    .with_sql_example("SELECT embed('models/tiny_encoder', 'refund policy')[1:3] AS first_values")
    .build()
});

pub(super) fn result_type(model: &str, signature: &Signature) -> Result<DataType, Problem> {
    if signature.meaning != Meaning::Embedding {
        if !signature.tasks.is_empty() {
            refuse!(
                "{model} has a chat template, which is not supported for vectors; remove it, or use predict"
            );
        }
        refuse!("{model} is not a sentence-transformers model; use predict");
    }
    Ok(predict::result_type(signature))
}
