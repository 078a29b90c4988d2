//! Files that were cut short or changed at random.

use datafusion_predict_runtime::ErrorKind::{Format, Input, Limit};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::fixtures::{Case, bytes, run};
use crate::support::files::load_bytes;

const FILES: [&str; 6] = [
    "xgboost-3.2/named.json",
    "xgboost-3.2/accented.ubj",
    "xgboost-3.2/vector_leaves.json",
    "xgboost-3.2/dart.ubj",
    "lightgbm-4.7/named.txt",
    "lightgbm-4.7/multiclass.txt",
];

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for file in FILES {
        let content = bytes(file);
        let content = content.trim_ascii_end();
        for length in (0..content.len()).filter(|length| length % 23 == 0 || content.len() - length < 150) {
            // This is where LightGBM's own program ends a file, and its Python package goes on.
            if content[..length].trim_ascii_end().ends_with(b"end of parameters") {
                continue;
            }
            let error = load_bytes(&content[..length], "").expect_err(&format!("{file} up to {length}"));
            assert_eq!(error.kind(), Format, "{error}");
            assert!(length < 32 || error.to_string().contains("cut short"), "{file} up to {length}: {error}");
        }
    }
}

#[test]
fn a_changed_byte_gives_an_error_or_a_model_that_runs() {
    let mut rng = StdRng::seed_from_u64(0);
    for file in FILES {
        let (content, case, mut refused) = (bytes(file), Case::of(file), 0);
        for _ in 0..500 {
            let mut changed = content.clone();
            let byte = if rng.random() { rng.random() } else { b"019-,\"[]{} \n"[rng.random_range(0..12)] };
            changed[rng.random_range(0..content.len())] = byte;
            let outcome = load_bytes(&changed, "").and_then(|model| run(&model, &case.columns));
            if let Err(error) = outcome {
                assert!(matches!(error.kind(), Format | Limit | Input), "{error}");
                refused += 1;
            }
        }
        assert!((25..475).contains(&refused), "{file} was refused {refused} times");
    }
}
