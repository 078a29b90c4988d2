//! Loads a model from memory, and runs whatever loads.

use std::sync::Arc;

use datafusion_predict_runtime::source::Member;
use datafusion_predict_runtime::{Domain, Model, ModelCache, ModelSpec, Usage, ValueType, Values};

use crate::memory;

const ROWS: usize = 5;
const NUMBERS: [f64; 7] = [0.0, 1.0, -2.5, f64::NAN, 3e38, 7.0, f64::NEG_INFINITY];
const INTEGERS: [i64; 4] = [0, 1, -1, 2];
const TEXTS: [Option<&str>; 4] = [Some("pro"), None, Some(""), Some("a")];
/// A few bytes can describe a model that is within the limits and takes seconds for a row.
const MOST_WORK: usize = 1 << 22;

pub fn load_and_run(file: &[u8], spec: &ModelSpec) {
    load_files_and_run(vec![(Member::Itself, file.into())], spec);
}

pub fn load_files_and_run(files: Vec<(Member, Arc<[u8]>)>, spec: &ModelSpec) {
    let cache = ModelCache::new(0).through(Arc::new(memory::InMemory(files)));
    let Ok(model) = cache.current(spec) else { return };
    let features = model.signature().features();
    if model.whole().work_per_row().max(features) > MOST_WORK {
        return;
    }
    run(&model);
    model.on_gpu(model.whole());
    let domain = |feature: usize| match feature % 2 {
        0 => Domain { low: 0.0, high: 1.0, texts: Some(["pro".to_owned()].into()), missing: false },
        _ => Domain::ANY,
    };
    let usage = Usage {
        domains: (0..features).map(domain).collect(),
        droppable: vec![true; features],
        outputs: Some(vec![0]),
    };
    if let Ok(Some(specialized)) = model.specialize(usage) {
        run(&specialized.model);
    }
}

fn run(model: &Model) {
    let signature = model.signature();
    let buffers = signature.inputs.iter().map(|input| (input.value_type, ROWS * input.width));
    let longest = 7 + buffers.clone().map(|(_, length)| length).max().unwrap_or(0);
    let doubles = Vec::from_iter(NUMBERS.into_iter().cycle().take(longest));
    let singles = Vec::from_iter(doubles.iter().map(|&number| number as f32));
    let integers = Vec::from_iter(INTEGERS.into_iter().cycle().take(longest));
    let texts = Vec::from_iter(TEXTS.into_iter().cycle().take(longest));
    let values = buffers.enumerate().map(|(position, (value_type, length))| {
        let range = position % 7..position % 7 + length;
        match value_type {
            ValueType::F32 => Values::F32(&singles[range]),
            ValueType::F64 => Values::F64(&doubles[range]),
            ValueType::I64 => Values::I64(&integers[range]),
            ValueType::Text | ValueType::Category => Values::Text(&texts[range]),
        }
    });
    // A model may refuse these rows.
    let _ = model.run(&Vec::from_iter(values), &mut vec![0.0; ROWS * signature.outputs]);
}
