//! A label of an ONNX file is kept only if it is that of the largest result.

use std::sync::Arc;

use datafusion_predict_runtime::{Labels, Meaning, Signature};

use crate::support::files::load_bytes;
use crate::support::onnx::{model, nested, node, number, weight};

/// Of a model with the scores `z`, from which `steps` compute the result `y` and the position `winner` of a class.
fn signature(steps: &[(&str, &[&str], &str)]) -> Arc<Signature> {
    let classes = [number(1, 3), number(2, 7), nested(7, [10, 20, 30]), nested(8, "classes")].concat();
    let mut graph =
        vec![nested(5, classes), weight(&[3, 3], &nested(9, [0; 36])), node("MatMul", &["x", "w"], "z")];
    graph.extend(steps.iter().map(|&(operator, operands, result)| node(operator, operands, result)));
    graph.extend([node("Gather", &["classes", "winner"], "label"), nested(12, nested(1, "label"))]);
    load_bytes(&model(&[1, 3], &graph.concat()), "").unwrap().signature().clone()
}

#[test]
fn a_result_that_ranks_the_classes_alike_has_the_labels() {
    for (result, ranked, pick) in [
        ("Identity", "Softmax", "ArgMax"),
        ("Softmax", "Identity", "ArgMax"),
        ("Softmax", "LogSoftmax", "ArgMax"),
        ("Neg", "Sigmoid", "ArgMin"),
    ] {
        let found = signature(&[(result, &["z"], "y"), (ranked, &["z"], "r"), (pick, &["r"], "winner")]);
        assert_eq!(found.labels, Some(Labels::Integers(vec![10, 20, 30])), "{result}, {pick} of {ranked}");
        assert_ne!(found.meaning, Meaning::Values);
    }
}

#[test]
fn a_result_that_may_rank_them_otherwise_has_no_classes() {
    for (result, ranked, pick) in [
        ("Identity", "Identity", "ArgMin"),
        ("Neg", "Identity", "ArgMax"),
        ("Identity", "Abs", "ArgMax"),
        ("Softmax", "Abs", "ArgMax"),
    ] {
        let found = signature(&[(result, &["z"], "y"), (ranked, &["z"], "r"), (pick, &["r"], "winner")]);
        assert_eq!((found.meaning, &found.labels), (Meaning::Values, &None), "{result}, {pick} of {ranked}");
    }
}
