//! The `MLmodel` of an MLflow folder, beside a model that it may name.

#![no_main]

use datafusion_predict_runtime::ModelSpec;
use datafusion_predict_runtime::source::Member;

const MODEL: &[u8] = include_bytes!("../../models/trees/xgboost-3.2/binary_logistic.json");

libfuzzer_sys::fuzz_target!(|manifest: &[u8]| {
    let files = [("MLmodel", manifest), ("model.json", MODEL)];
    datafusion_predict_fuzz::load_files_and_run(
        files.map(|(name, content)| (Member::Within(name.to_owned()), content.into())).into(),
        &ModelSpec::parse("model").unwrap(),
    );
});
