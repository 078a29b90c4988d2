//! What a model says that it takes and gives, and the options that change it.

use datafusion_predict_runtime::ValueType::{F32, F64, I64, Text};
use datafusion_predict_runtime::{ErrorKind, Labels, Meaning, ValueType};

use crate::support::{assert_error, load};

#[track_caller]
fn assert_inputs(name: &str, expected: &[(&str, ValueType, usize, bool)]) {
    let model = load(name, "").unwrap();
    let inputs = model.signature().inputs.iter();
    let inputs =
        inputs.map(|input| (input.name.as_str(), input.value_type, input.width, input.accepts_missing));
    assert_eq!(inputs.collect::<Vec<_>>(), expected);
}

#[test]
fn inputs_accept_missing_values_only_where_an_imputer_or_trees_get_them() {
    let columns = |plan| {
        [("age", F32, 1, true), ("spend", F32, 1, false), ("seats", I64, 1, false), ("plan", Text, 1, plan)]
    };
    assert_inputs("columns_one_hot", &columns(true));
    // It ends in a forest, for which skl2onnx records no direction for a missing value.
    assert_inputs("columns_strict", &columns(false));
    assert_inputs("columns_ordinal", &columns(true));
    let iris = ["sepal_length", "sepal_width", "petal_length", "petal_width"];
    assert_inputs("../iris_pipeline", &iris.map(|name| (name, F32, 1, true)));
    assert_inputs("xgboost_binary", &[("X", F32, 4, true)]);
    assert_inputs("normalizer", &[("X", F32, 4, false)]);
    assert_inputs("ridge_double", &[("X", F64, 4, false)]);
    assert_inputs("embeddings_dynamo_fixed", &[("x", F32, 4, false), ("codes", I64, 2, false)]);
}

#[test]
fn the_meaning_comes_from_the_model() {
    let probabilities = "logistic_binary sgd mlp_binary forest_binary forest_classes xgboost_binary \
                         lightgbm_classes lightgbm_no_zipmap bayes logistic_double mlp_dynamo embeddings_script";
    let meanings = [
        (Meaning::Probabilities, probabilities),
        (Meaning::Scores, "linear_svc sgd_hinge residual_dynamo functions_script"),
        (Meaning::Values, "ridge ridge_targets mlp_value forest_value xgboost_value external"),
    ];
    for (meaning, names) in meanings {
        for name in names.split(' ') {
            assert_eq!(load(name, "").unwrap().signature().meaning, meaning, "{name}");
        }
    }
}

#[test]
fn a_class_is_computed_only_where_the_largest_output_could_be_another() {
    let names = "logistic_binary logistic_classes mlp_binary mlp_classes bayes linear_svc \
                 forest_binary forest_classes boosting_binary boosting_classes xgboost_binary lightgbm_binary \
                 lightgbm_classes ../iris_pipeline";
    for name in names.split(' ') {
        assert!(!load(name, "").unwrap().signature().gives_class, "{name}");
    }
}

#[test]
fn labels_can_be_given_or_replaced() {
    let labels = |name, options| load(name, options).unwrap().signature().labels.clone();
    assert_eq!(labels("mlp_script", ""), None);
    assert_eq!(labels("mlp_script", "labels=3,5,7"), Some(Labels::Integers(vec![3, 5, 7])));
    assert_eq!(labels("forest_binary", "labels=no,yes"), Some(Labels::Text(vec!["no".into(), "yes".into()])));
}

#[test]
fn options_that_do_not_fit_are_errors() {
    let cases = [
        ("mlp_script", "activation=tanh", "the option 'activation' does not apply"),
        ("mlp_script", "output=sigmoid", "applies only to a safetensors model"),
        ("mlp_script", "layers=a", "the option 'layers' does not apply"),
        ("xgboost_value", "missing=0", "the option 'missing' does not apply"),
        ("ridge", "labels=a,b", "does not apply to a regressor"),
        ("forest_classes", "labels=a,b", "names 2 classes, but the model has 3"),
        ("forest_classes", "result=p", "no output 'p'; its outputs are output_label, output_probability"),
        ("forest_classes", "result=output_label", "is text"),
        ("heads_script", "", "choose one by adding #result=NAME"),
    ];
    for (name, options, phrase) in cases {
        assert_error(load(name, options), ErrorKind::Options, phrase);
    }
}
