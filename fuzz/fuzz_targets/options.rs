//! A model's argument, whose options are then applied to a file of each format.

#![no_main]

use datafusion_predict_runtime::ModelSpec;

const FILES: [&[u8]; 4] = [
    include_bytes!("../../models/iris.safetensors"),
    include_bytes!("../../models/onnx/logistic_classes.onnx"),
    include_bytes!("../../models/trees/xgboost-3.2/stump.json"),
    include_bytes!("../../models/trees/lightgbm-4.7/stump.txt"),
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = ModelSpec::parse(text) {
        FILES.iter().for_each(|file| datafusion_predict_fuzz::load_and_run(file, &spec));
    }
});
