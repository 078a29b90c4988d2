//! Files that are refused, each with an error that says why.

use datafusion_predict_runtime::ErrorKind::{self, Format, Limit};

use crate::fixtures::{bytes, edited, load};
use crate::support::allocator::measure;
use crate::support::assert_error;
use crate::support::files::load_bytes;

const XGBOOST: &str = "xgboost-3.2/stump.json";
const LIGHTGBM: &str = "lightgbm-4.7/stump.txt";

/// Nothing may be allocated for what the file only claims to have.
#[track_caller]
fn refused(content: &[u8], kind: ErrorKind, phrase: &str) -> String {
    let (result, usage) = measure(|| load_bytes(content, ""));
    assert!(usage.largest <= (1 << 20) + 2 * content.len(), "{phrase}: {usage:?}");
    assert_error(result, kind, phrase)
}

#[test]
fn other_files_of_the_libraries_say_how_to_save_a_model() {
    for (file, phrase) in [
        ("xgboost-3.2/refused/dump.json", "XGBoost's dump_model"),
        ("xgboost-3.2/refused/dump.txt", "XGBoost's dump_model"),
        ("xgboost-3.2/refused/config.json", "save_config"),
        ("lightgbm-4.7/refused/dump.json", "LightGBM's dump_model"),
    ] {
        assert!(assert_error(load(file, ""), Format, phrase).contains("save_model("), "{file}");
    }
}

#[test]
fn one_error_lists_all_that_is_unsupported() {
    let edits = [("reg:squarederror", "reg:novel"), ("gblinear", "gbnovel")];
    let message = refused(&edited("xgboost-3.2/unscored-linear.json", &edits), Format, "'gbnovel'");
    assert!(message.contains("'reg:novel'"), "{message}");
}

#[test]
fn xgboost_trees_are_checked() {
    for (key, old, new, kind, phrase) in [
        ("left_children", "[1,", "[0,", Format, "tree 0: node 0 is reached twice"),
        ("left_children", "[1,", "[2,", Format, "node 2 is reached twice"),
        ("left_children", "[1,", "[3,", Format, "leads to node 3, but there are 3 nodes"),
        ("left_children", "[1,", "[1.5,", Format, "but there are 3 nodes"),
        ("right_children", "[2,", "[-1,", Format, "has the children 1 and -1"),
        ("right_children", "[2,", "[", Format, "an entry for each of its 3 nodes"),
        ("split_indices", "[0,", "[1,", Format, "tests feature 1, but there are 1 features"),
        ("split_indices", "[0,", "[-1,", Format, "tests feature -1"),
        ("split_type", "[0,", "[1,", Format, "categorical split with no categories"),
        ("split_type", "[0,", "[2,", Format, "unknown split_type 2"),
        ("split_conditions", "[0.671,", r#"["a","#, Format, "'split_conditions' is not numeric"),
        ("tree_info", "[0]", "[1]", Format, "belongs to output 1, but there are 1 outputs"),
        ("tree_info", "[0]", "[]", Format, "an entry for each of the 1 trees"),
        ("num_trees", r#""1""#, r#""4000000000000""#, Format, "each of the 4000000000000 trees"),
        ("num_nodes", r#""3""#, r#""4000000000000""#, Format, "each of its 4000000000000 nodes"),
        ("num_nodes", r#""3""#, r#""-3""#, Format, "'num_nodes' is not a count"),
        ("size_leaf_vector", r#""1""#, r#""4000000000000""#, Format, "leaf 1 has no values"),
        ("num_class", r#""0""#, r#""4000000000000""#, Limit, "4000000000000 outputs"),
        ("num_feature", r#""1","num_t"#, r#""4000000000000","num_t"#, Limit, "4000000000000 features"),
        ("feature_names", "[]", r#"["a","b"]"#, Format, "1 features, but 2 names"),
        ("base_score", r#""[0E0]""#, r#""[1,2]""#, Format, "2 base values for 1 outputs"),
        ("base_score", r#""[0E0]""#, r#""0,5x""#, Format, "base_score '0,5x' is not valid"),
        ("attributes", "{}", r#"{"best_iteration":"-1"}"#, Format, "'best_iteration' is not a count"),
        ("id", "0", "1", Format, "it has the id 1"),
        ("version", "[3,", "[", Format, "'version' is not three numbers"),
        ("attributes", "{}", r#"{},"attributes":{}"#, Format, "'attributes' is given twice"),
    ] {
        let (old, new) = (format!("\"{key}\":{old}"), format!("\"{key}\":{new}"));
        refused(&edited(XGBOOST, &[(&old, &new)]), kind, phrase);
    }
}

#[test]
fn lightgbm_trees_are_checked() {
    for (key, old, new, kind, phrase) in [
        ("left_child", "-1", "0", Format, "tree 0: node 0 is reached twice"),
        ("left_child", "-1", "-2", Format, "is reached twice"),
        ("left_child", "-1", "1", Format, "has the child 1, but there are 1 splits"),
        ("left_child", "-1", "-2147483648", Format, "has the child -2147483648"),
        ("split_feature", "0", "1", Format, "tests feature 1, but there are 1 features"),
        ("decision_type", "2", "12", Format, "unknown decision_type 12"),
        ("threshold", "16777216.5", "16777216,5", Format, "invalid value '16777216,5'"),
        ("num_leaves", "2", "4000000000000", Format, "has 2 values instead of 4000000000000"),
        ("tree_sizes", "", "1 ", Format, "says that it has 2 trees, but it has 1"),
        ("num_tree_per_iteration", "1", "0", Format, "no outputs"),
        ("num_tree_per_iteration", "1", "2", Format, "do not divide among its 2 outputs"),
        ("num_tree_per_iteration", "1", "4000000000000", Limit, "4000000000000 outputs"),
        ("max_feature_idx", "0", "4000000000000", Limit, "4000000000001 features"),
        ("max_feature_idx", "0", "1", Format, "2 features, but 1 names"),
        ("objective", "regression", "binary sigmoid:0", Format, "no positive sigmoid"),
    ] {
        let (old, new) = (format!("\n{key}={old}"), format!("\n{key}={new}"));
        refused(&edited(LIGHTGBM, &[(&old, &new)]), kind, phrase);
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = "[".repeat(1 << 20);
    refused(format!(r#"{{"learner":{deep}"#).as_bytes(), Limit, "nested more than 64 deep");
    refused(format!("{{i\x07learner{{i\x01a{deep}").as_bytes(), Limit, "nested more than 64 deep");
    let lists = format!("pandas_categorical:{deep}");
    refused(&edited(LIGHTGBM, &[("pandas_categorical:null", &lists)]), Limit, "nested more than 64 deep");
}

#[test]
fn false_lengths_in_ubjson_are_refused() {
    let huge = b"L\x3f\xff\xff\xff\xff\xff\xff\xff";
    for start in [&b"[#"[..], b"[$d#", b"{#", b"S"] {
        refused(&[b"{i\x07learner{i\x01a", start, huge].concat(), Format, "cut short");
    }
    refused(b"{i\x07learner{i\x01a[#i\xff}}", Format, "a length is negative");
    refused(&[b"{i\x07learner{i\x01a[$Z#", &huge[..], b"}}"].concat(), Format, "is not a marker");
}

#[test]
fn two_models_in_one_file_are_refused() {
    for file in [XGBOOST, "xgboost-3.2/dart.ubj"] {
        refused(&bytes(file).repeat(2), Format, "bytes after the end");
    }
    refused(&bytes(LIGHTGBM).repeat(2), Format, "more than one model");
}
