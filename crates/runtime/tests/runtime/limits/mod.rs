//! Each limit admits a model that is at it, and refuses one past it before its weights are read.

mod encoder;
mod onnx;

use datafusion_predict_runtime::ErrorKind::{self, Format, Limit, Options};
use datafusion_predict_runtime::limits::{
    MAX_HEADER_BYTES, MAX_LAYERS, MAX_OUTPUTS, MAX_TREE_VALUES, MAX_WIDTH,
};

use crate::support::allocator::measure;
use crate::support::assert_error;
use crate::support::files::{Folder, Weights, example, factor, load, score};

#[track_caller]
fn assert_refused_early(path: &str, options: &str, kind: ErrorKind, phrase: &str) {
    assert_refused_within(2 << 20, path, options, kind, phrase);
}

/// With no allocation of `cap` bytes or more.
#[track_caller]
fn assert_refused_within(cap: usize, path: &str, options: &str, kind: ErrorKind, phrase: &str) {
    let (result, usage) = measure(|| load(path, options));
    assert_error(result, kind, phrase);
    assert!(usage.largest < cap, "{phrase}: {usage:?}");
}

#[test]
fn a_model_past_a_limit_is_refused_before_its_weights_are_read() {
    let folder = Folder::new();
    let repeated = |times| format!("layers={}", vec!["0"; times].join(","));
    for (widths, options, phrase) in [
        (&[1 << 15, 1 << 15][..], String::new(), "bytes; the limit is 4294967296"),
        (&[1 << 15, 1 << 14], String::new(), "the model has 536887296 parameters; the limit is 536870912"),
        (&[MAX_WIDTH + 1, 4], String::new(), "maps 1048577 values to 4; the limit on a width is 1048576"),
        (&[64, MAX_OUTPUTS + 1], String::new(), "the model has 65537 outputs; the limit is 65536"),
        (&[64; MAX_LAYERS + 2], String::new(), "the model has 1025 layers; the limit is 1024"),
        (&[1024, 1024], repeated(2049), "layers= has 2049 entries; the limit is 2048"),
        (&[1024, 1024], repeated(512), "the repeated layers make a model of 537395200 parameters"),
    ] {
        assert_refused_early(&folder.save_sparse("m", &Weights::chain(widths)), &options, Limit, phrase);
    }
}

#[test]
fn a_header_past_the_limit_is_refused_before_it_is_read() {
    let folder = Folder::new();
    for length in [MAX_HEADER_BYTES + 1, 1 << 40, u64::MAX] {
        let path = folder.write("m", &[&length.to_le_bytes()[..], br#"{"weight":{}}"#].concat());
        assert_refused_early(
            &path,
            "",
            Limit,
            &format!("claims to be {length} bytes long; the limit is 16777216"),
        );
    }
}

#[test]
fn trees_that_claim_too_much_are_refused_in_little_memory() {
    let folder = Folder::new();
    let (xgboost, lightgbm) = ("trees/xgboost-3.2/stump.json", "trees/lightgbm-4.7/stump.txt");
    let deep = format!(r#""a":{},"learner":"#, "[".repeat(65));
    for (file, old, new, phrase) in [
        (xgboost, r#""num_class":"0""#, r#""num_class":"65537""#, "65537 outputs"),
        (xgboost, r#""learner":"#, &deep, "nested more than 64 deep"),
        (lightgbm, "max_feature_idx=0", "max_feature_idx=262144", "262145 features; the limit is 262144"),
        (lightgbm, "num_tree_per_iteration=1", "num_tree_per_iteration=65537", "65537 outputs"),
    ] {
        let edited = std::fs::read_to_string(example(file)).unwrap().replacen(old, new, 1);
        assert_refused_early(&folder.write("m", edited.as_bytes()), "", Limit, phrase);
    }
}

#[test]
fn sets_of_too_many_categories_are_refused_in_the_memory_that_the_file_takes() {
    let words = MAX_TREE_VALUES / 32 + 1;
    let sets = format!("num_cat=1\ncat_boundaries=0 {words}\ncat_threshold={}", "4294967295 ".repeat(words));
    let stump = std::fs::read_to_string(example("trees/lightgbm-4.7/stump.txt")).unwrap();
    let (folder, file) = (Folder::new(), stump.replace("num_cat=0", &sets));
    let path = folder.write("m", file.as_bytes());
    assert_refused_within(file.len() + 1, &path, "", Limit, "limit of 134217728 categories");
}

#[test]
fn other_faults_of_a_large_file_are_found_before_its_weights_are_read() {
    let (folder, large) = (Folder::new(), Weights::chain(&[4096, 4096, 1]));
    let path = folder.save_sparse("m", &large);
    assert_refused_early(&path, "activation=mish", Options, "unknown activation");
    std::fs::File::options().write(true).open(&path).unwrap().set_len(32 << 20).unwrap();
    assert_refused_early(&path, "", Format, "the file is cut short");
    assert_refused_early(&folder.save_sparse("m", &large.linear("2", 5, 1)), "", Format, "do not compose");
}

#[test]
fn the_deepest_and_the_widest_models_run() {
    let add_one = |file: Weights, layer| {
        file.values(&format!("{layer}.weight"), &[1, 1], &[1.0]).values(
            &format!("{layer}.bias"),
            &[1],
            &[1.0],
        )
    };
    let deepest = (0..MAX_LAYERS).fold(Weights::default(), add_one).load("").unwrap();
    assert_eq!(score(&deepest, &[0.5]), [1024.5]);

    assert_eq!(factor(&Weights::scaled_sum(MAX_WIDTH, 2.0).load("").unwrap()), 2.0);

    let most_outputs = Weights::chain(&[1, MAX_OUTPUTS]).load("output=exp").unwrap();
    assert_eq!(score(&most_outputs, &[5.0]), vec![1.0; MAX_OUTPUTS]);
}
