//! Any model file. Its format is told from its content, so the seeds choose the importer.

#![no_main]

use datafusion_predict_runtime::ModelSpec;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    datafusion_predict_fuzz::load_and_run(file, &ModelSpec::parse("model").unwrap());
});
