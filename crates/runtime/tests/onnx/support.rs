//! Loads the fixtures and scores their rows.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use datafusion_predict_runtime::{ErrorKind, Model, ModelCache, ModelSpec, Result, ValueType, Values};
use serde::Deserialize;
use serde_json::Value;

/// The rows of every case.
pub const ROWS: usize = 12;

/// Values are row after row, with `null` for NaN.
#[derive(Clone, Deserialize)]
pub struct Case {
    pub inputs: BTreeMap<String, Vec<Value>>,
    pub outputs: Vec<(String, Vec<Value>)>,
}

pub static CASES: LazyLock<BTreeMap<String, Case>> =
    LazyLock::new(|| serde_json::from_slice(&std::fs::read(fixture("cases.json")).unwrap()).unwrap());

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../models/onnx").join(name)
}

pub fn spec(path: &Path, options: &str) -> ModelSpec {
    ModelSpec::parse(&format!("{}#{options}", path.display())).unwrap()
}

pub fn open(path: &Path, options: &str) -> Result<Arc<Model>> {
    ModelCache::new(usize::MAX).current(&spec(path, options))
}

pub fn load(name: &str, options: &str) -> Result<Arc<Model>> {
    open(&fixture(&format!("{name}.onnx")), options)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// The outputs of `rows` rows, going round those of the case.
pub fn score(model: &Model, case: &Case, rows: usize) -> Result<Vec<f32>> {
    let (values, signature) = (run(model, case, rows)?, model.signature());
    Ok(values
        .chunks(model.whole().output_width())
        .flat_map(|row| &row[..signature.outputs])
        .copied()
        .collect())
}

/// As [`score`], with the class after each row's outputs if the model gives one.
pub fn run(model: &Model, case: &Case, rows: usize) -> Result<Vec<f32>> {
    let columns = model.signature().inputs.iter().map(|input| {
        let given = case.inputs.get(&input.name).map_or(&[Value::Null][..], Vec::as_slice);
        let values = given.iter().cycle().take(rows * input.width);
        let doubles: Vec<f64> = values.clone().map(number).collect();
        let singles: Vec<f32> = doubles.iter().map(|&value| value as f32).collect();
        let integers: Vec<i64> = doubles.iter().map(|&value| value as i64).collect();
        (input.value_type, singles, doubles, integers, values.map(Value::as_str).collect::<Vec<_>>())
    });
    let columns: Vec<_> = columns.collect();
    let inputs = columns.iter().map(|(value_type, singles, doubles, integers, texts)| match value_type {
        ValueType::F32 => Values::F32(singles),
        ValueType::F64 => Values::F64(doubles),
        ValueType::I64 => Values::I64(integers),
        ValueType::Text | ValueType::Category => Values::Text(texts),
    });
    let mut output = vec![0.0; rows * model.whole().output_width()];
    model.run(&inputs.collect::<Vec<_>>(), &mut output)?;
    Ok(output)
}

/// The first value that is not within 1e-5 of the expected one, going round those.
pub fn mismatch(actual: &[f32], expected: &[Value]) -> Option<String> {
    let pairs = actual.iter().zip(expected.iter().map(number).cycle());
    pairs.enumerate().find_map(|(at, (&actual, expected))| {
        let is_close = (f64::from(actual) - expected).abs() <= 1e-5 * expected.abs().max(1.0)
            || expected.is_nan() && actual.to_bits() == f32::NAN.to_bits();
        (!is_close).then(|| format!("value {at} is {actual}, not {expected}"))
    })
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, phrase: &str) {
    let error = result.expect_err(phrase);
    assert!(error.to_string().contains(phrase), "expected \"{phrase}\" in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}
