//! Trees and ONNX pipelines on the GPU, against the answers of their own libraries.

use std::process::Command;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, FixedSizeListArray, Float64Array, RecordBatch, StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float32Type};
use datafusion_predict_runtime::{ModelCache, ModelSpec, ValueType};
use serde_json::Value;

use crate::driver::{on_any_gpu, strict_session};
use crate::support::session::Session;

fn cases(folder: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{folder}/cases.json")).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn numbers(spaced: &Value) -> impl Iterator<Item = f64> {
    spaced.as_str().unwrap().split(' ').map(|number| number.parse().unwrap())
}

/// What is wrong with the outputs for these features, if anything.
async fn fault(session: &Session, model: &str, features: Vec<ArrayRef>, expected: &[f64]) -> Option<String> {
    let names = Vec::from_iter((0..features.len()).map(|index| format!("x{index}")));
    session.ctx.deregister_table("t").unwrap();
    session.ctx.register_batch("t", RecordBatch::try_from_iter(names.iter().zip(features)).unwrap()).unwrap();
    let outcome =
        match session.try_run(&format!("SELECT predict('{model}', {}) FROM t", names.join(", "))).await {
            Ok(outcome) => outcome,
            Err(error) => return Some(format!("{model}: {error}")),
        };
    assert!(outcome.metric("kernel_launches") > 0 && outcome.metric("cpu_rows") == 0, "{model}");
    let outputs = outcome.batches[0].column(0).as_fixed_size_list();
    let actual = outputs.values().as_primitive::<Float32Type>().values();
    assert_eq!(actual.len(), expected.len(), "{model}");
    let is_close = |&(&actual, &expected): &(&f32, &f64)| {
        (f64::from(actual) - expected).abs() <= 1e-5 * expected.abs().max(1.0)
            || (actual.is_nan() && expected.is_nan())
    };
    let wrong = actual.iter().zip(expected).find(|pair| !is_close(pair));
    wrong.map(|(actual, expected)| format!("{model}: {actual} is not {expected}"))
}

/// The rows have missing values, categories and values exactly on thresholds.
#[test]
fn trees_choose_the_leaves_of_their_library() {
    on_any_gpu(async || {
        let (session, mut faults, mut count) = (strict_session().await, Vec::new(), 0);
        // Version 3.4 sorts its quantiles, and has expectiles.
        let unpacked = tempfile::tempdir().unwrap();
        let parent = unpacked.path().to_str().unwrap();
        let tar = Command::new("tar")
            .args(["-xJf", "models/trees/versions.tar.xz", "-C", parent, "xgboost-3.4"])
            .status();
        assert!(tar.unwrap().success());
        for folder in [&format!("{parent}/xgboost-3.4"), "models/trees/lightgbm-4.7"] {
            for case in list(&cases(folder)) {
                count += 1;
                let column = |column: &Value| -> ArrayRef {
                    // Half of the models get NULL for a missing value, and half NaN.
                    let given =
                        |number: f64| Some(number).filter(|number| count % 2 == 0 || !number.is_nan());
                    match column {
                        Value::Array(texts) => {
                            Arc::new(texts.iter().map(Value::as_str).collect::<StringArray>())
                        }
                        spaced => Arc::new(numbers(spaced).map(given).collect::<Float64Array>()),
                    }
                };
                let [file, options] =
                    [&case["files"][0], &case["options"]].map(|text| text.as_str().unwrap());
                let (model, features) =
                    (format!("{folder}/{file}#{options}"), list(&case["columns"]).iter().map(column));
                faults.extend(
                    fault(&session, &model, features.collect(), &Vec::from_iter(numbers(&case["outputs"])))
                        .await,
                );
            }
        }
        assert!(count > 70 && faults.is_empty(), "{}", faults.join("\n"));
    });
}

#[test]
fn onnx_graphs_and_pipelines_give_the_numbers_of_onnx_runtime() {
    on_any_gpu(async || {
        let (session, mut faults, mut count) = (strict_session().await, Vec::new(), 0);
        let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        for (name, case) in cases("models/onnx").as_object().unwrap() {
            for output in list(&case["outputs"]).iter().filter(|output| !output[1][0].is_string()) {
                let model = format!("models/onnx/{name}.onnx#result={}", output[0].as_str().unwrap());
                let loaded = ModelCache::new(usize::MAX).current(&ModelSpec::parse(&model).unwrap()).unwrap();
                // What has no script stays on the CPU: a label as the result, or one of the rarer operators.
                if loaded.on_gpu(loaded.whole()).is_none() {
                    let is_rare =
                        ["elementwise", "heads", "ml", "picks", "reductions", "shapes", "attention", "conv"]
                            .iter()
                            .any(|rare| name.starts_with(rare));
                    assert!(is_rare || model.ends_with("label"), "{model}");
                    continue;
                }
                let features = loaded.signature().inputs.iter().map(|input| -> ArrayRef {
                    let given = case["inputs"].get(&input.name).map_or(&[Value::Null][..], list);
                    let given = given.iter().cycle().take(12 * input.width);
                    let doubles = || Float64Array::from_iter_values(given.clone().map(number));
                    let values: ArrayRef = match input.value_type {
                        ValueType::Text | ValueType::Category => {
                            Arc::new(given.map(Value::as_str).collect::<StringArray>())
                        }
                        ValueType::I64 => cast(&doubles(), &DataType::Int64).unwrap(),
                        _ => Arc::new(doubles()),
                    };
                    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                    match input.width {
                        1 => values,
                        width => Arc::new(FixedSizeListArray::new(field, width as i32, values, None)),
                    }
                });
                let expected = Vec::from_iter(list(&output[1]).iter().map(number));
                faults.extend(fault(&session, &model, features.collect(), &expected).await);
                count += 1;
            }
        }
        assert!(count > 100 && faults.is_empty(), "{}", faults.join("\n"));
    });
}

#[test]
fn results_in_f64_and_undefined_rows_are_those_of_the_cpu() {
    on_any_gpu(async || {
        let session = strict_session().await;
        let trees = "'models/diabetes_lightgbm.txt', age, sex, bmi, bp, s1, s2, s3, s4, s5, s6";
        let amounts = format!(
            "SELECT id, predict_value({trees}) AS amount, predict({trees})[1] FROM 'models/data/diabetes.parquet'
             ORDER BY amount DESC NULLS LAST, id LIMIT 50"
        );
        let digits = "'models/digits.safetensors', array_replace(features, 16, 'NaN'::FLOAT)";
        let undefined = |call: &str| {
            format!(
                "SELECT count({call}), count(*) FROM 'models/data/digits.parquet' HAVING count({call}) BETWEEN 1 AND count(*) - 1"
            )
        };
        for sql in [
            amounts,
            undefined(&format!("predict_label({digits})")),
            undefined(&format!("predict({digits})[3]")),
        ] {
            session.set("predict.device", "cuda").await;
            let outcome = session.run(&sql).await;
            assert!(outcome.metric("kernel_launches") > 0 && outcome.metric("cpu_rows") == 0, "{sql}");
            session.set("predict.device", "cpu").await;
            assert!(!outcome.rows().is_empty(), "{sql}");
            assert_eq!(outcome.rows(), session.rows(&sql).await, "{sql}");
        }
    });
}

#[test]
fn a_row_that_a_pipeline_refuses_gets_the_error_of_the_cpu_unless_it_is_dropped() {
    on_any_gpu(async || {
        let session = strict_session().await;
        let call = "predict('models/onnx/embeddings_script.onnx', [0, 0, 0, 0], [value, 0])";
        let sql = format!("SELECT {call} FROM (VALUES (1), (77), (2)) AS t(value)");
        session.assert_error(&sql, "the index 77 is out of range").await;
        let outcome = session.run(&format!("{sql} WHERE value < 5")).await;
        assert_eq!([outcome.rows().len(), outcome.metric("gpu_rows")], [2, 3]);
    });
}

#[test]
fn texts_are_embedded_and_searched_between_one_upload_and_one_download() {
    on_any_gpu(async || {
        let session = strict_session().await;
        session.run("CREATE TABLE t (id INT, s TEXT) AS VALUES (1, 'a refund'), (2, NULL), (3, ''), (4, 'the policy')").await;
        let sql = "SELECT id, round(cosine_distance(embed('models/tiny_encoder', s), embed('models/tiny_encoder', 'the policy')), 3) AS d
                   FROM t ORDER BY id";
        let outcome = session.run(sql).await;
        assert_eq!(
            ["GpuPredictExec", "GpuVectorDistanceExec", "HostToDeviceExec"].map(|name| outcome.count(name)),
            [1; 3]
        );
        assert!(outcome.metric("kernel_launches") > 0 && outcome.rows()[1] == "2 NULL");
        session.set("predict.device", "cpu").await;
        assert_eq!(outcome.rows(), session.rows(sql).await);
    });
}
