//! A label of an ONNX file is kept, whether or not it is that of the largest result.

use std::sync::Arc;

use datafusion_predict_runtime::{Labels, Meaning, Signature};

use crate::support::files::{load_bytes, score};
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
fn a_result_that_may_rank_them_otherwise_is_followed_by_the_class() {
    for (result, ranked, pick) in [
        ("Identity", "Identity", "ArgMin"),
        ("Neg", "Identity", "ArgMax"),
        ("Identity", "Abs", "ArgMax"),
        ("Softmax", "Abs", "ArgMax"),
    ] {
        let found = signature(&[(result, &["z"], "y"), (ranked, &["z"], "r"), (pick, &["r"], "winner")]);
        assert_eq!(
            (found.meaning, found.gives_class),
            (Meaning::Values, true),
            "{result}, {pick} of {ranked}"
        );
        assert_eq!(found.labels, Some(Labels::Integers(vec![10, 20, 30])));
    }
}

#[test]
fn any_result_is_scores_if_the_label_is_its_largest_value() {
    let found =
        signature(&[("Add", &["z", "x"], "sum"), ("Abs", &["sum"], "y"), ("ArgMax", &["y"], "winner")]);
    assert_ne!(found.meaning, Meaning::Values);

    let steps = [node("Relu", &["x"], "y"), node("ArgMax", &["y"], "label"), nested(12, nested(1, "label"))];
    assert_eq!(
        load_bytes(&model(&[1, 3], &steps.concat()), "").unwrap().signature().meaning,
        Meaning::Scores
    );
}

#[test]
fn margins_over_their_sum_give_way_to_the_margins() {
    let doubling = [2.0f32, 0.0, 0.0, 2.0].map(f32::to_le_bytes).concat();
    let file = model(
        &[1, 2],
        &[
            weight(&[2, 2], &nested(9, doubling)),
            nested(5, [number(1, 1), number(2, 7), nested(7, [1]), nested(8, "axes")].concat()),
            node("MatMul", &["x", "w"], "z"),
            node("ReduceSum", &["z", "axes"], "sum"),
            node("Div", &["z", "sum"], "y"),
            node("ArgMax", &["z"], "label"),
            nested(12, nested(1, "label")),
        ]
        .concat(),
    );
    for (options, meaning, expected) in
        [("", Meaning::Scores, &[2.0, -6.0][..]), ("result=y", Meaning::Values, &[-0.5, 1.5, 0.0])]
    {
        let model = load_bytes(&file, options).unwrap();
        assert_eq!((model.signature().meaning, score(&model, &[1.0, -3.0])), (meaning, expected.to_vec()));
    }
}
