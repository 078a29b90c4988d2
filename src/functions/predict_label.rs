//! `predict_label`: a classifier's winning class.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray, Int64Array, StringArray};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{Labels, Meaning, ModelSpec, Signature};

use super::{FEATURES_ARGUMENT, MODEL_ARGUMENT, MODEL_FUNCTIONS};
use crate::boundary::{OutputRow, read_rows};
use crate::error::{Problem, refuse};

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Returns the winning class: its label (`Utf8`, or `Int64` if every label is an integer), or else its \
         index from 0. A single probability gives the second class when it is above 0.5. The first of equal outputs \
         wins, and a row with a NaN gives NULL. An ONNX classifier gives its own label. \
         A regressor is a planning error, and so is a LightGBM classifier \
         without `#labels=`.",
        "predict_label(model, features...)",
    )
    .with_argument("model", MODEL_ARGUMENT)
    .with_argument("features", FEATURES_ARGUMENT)
    .with_sql_example(
        "SELECT id, predict_label('models/iris.safetensors', sepal_length, sepal_width, petal_length, petal_width) AS species\n\
         FROM 'models/data/iris.parquet' WHERE id = 70",
    )
    .build()
});

pub(super) fn result_type(model: &str, signature: &Signature) -> Result<DataType, Problem> {
    match (signature.meaning, &signature.labels) {
        (Meaning::Values, _) if !signature.tasks.is_empty() => {
            refuse!("{model} gives one score and no class; use predict_value")
        }
        (Meaning::Values, _) if !signature.gives_class => refuse!(
            "{model} is a regressor, or gives other values that do not rank classes; use predict or predict_value. \
             For a safetensors network that gives a logit, add the option output=sigmoid; \
             for an ONNX output that is a class or a cluster, use predict_value with the option result=NAME"
        ),
        (Meaning::Embedding, _) => refuse!("{model} embeds text and has no classes; use embed"),
        (_, Some(Labels::Unrecorded)) => {
            let numbers = Vec::from_iter((0..signature.outputs.max(2)).map(|class| class.to_string()));
            let argument = ModelSpec::with_option(model, &format!("labels={}", numbers.join(",")));
            refuse!(
                "{model} does not record its classes, so list them in the order of the classifier's classes_. \
                 If it was trained on numbers from 0, write '{}'",
                argument.replace('\'', "''")
            )
        }
        (_, Some(Labels::Text(_))) => Ok(DataType::Utf8),
        _ => Ok(DataType::Int64),
    }
}

pub(super) fn read(signature: &Signature, outputs: &FixedSizeListArray) -> Result<ArrayRef, Problem> {
    let width = signature.outputs;
    let classes = match signature.gives_class {
        true => read_rows(outputs, |row| row.get(width) as i64),
        false => read_rows(outputs, |row| winner(row, width)),
    };
    labels_of(signature, classes)
}

pub(crate) fn labels_of(signature: &Signature, classes: Int64Array) -> Result<ArrayRef, Problem> {
    Ok(match &signature.labels {
        None | Some(Labels::Unrecorded) => Arc::new(classes),
        Some(Labels::Integers(labels)) => take(&Int64Array::from(labels.clone()), &classes, None)?,
        Some(Labels::Text(labels)) => take(&StringArray::from_iter_values(labels), &classes, None)?,
    })
}

fn winner(row: OutputRow, width: usize) -> i64 {
    if width == 1 {
        return i64::from(row.get(0) > 0.5);
    }
    (1..width).fold(0, |best, class| if row.get(class) > row.get(best) { class } else { best }) as i64
}
