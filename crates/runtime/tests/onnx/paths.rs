//! Which kernels a model gets.

use crate::support::load;

const STYLES: [&str; 5] = ["dynamo", "dynamo_fixed", "script", "script_fixed", "script_four"];

#[track_caller]
fn assert_steps(name: &str, is_graph: bool, steps: &str) {
    let model = load(name, "").unwrap();
    assert_eq!((model.graph().is_some(), model.whole().to_string().as_str()), (is_graph, steps), "{name}");
}

#[test]
fn pytorch_networks_are_fused_graphs_from_either_exporter() {
    let networks = [
        ("mlp", "linear(4x8)+relu, linear(8x3), softmax"),
        ("residual", "linear(4x6)+silu, linear(6x6)+gelu, add, layer_norm, linear(6x2)"),
        (
            "functions",
            "linear(4x4)+leaky_relu(0.2), linear(4x4)+elu(1), linear(4x4)+gelu_tanh, linear(4x4)+softplus, \
             linear(4x4)+tanh, log_softmax",
        ),
    ];
    for (name, steps) in networks {
        STYLES.iter().for_each(|style| assert_steps(&format!("{name}_{style}"), true, steps));
    }
    assert_steps("spelled_gelu", true, "linear(4x3)+gelu");
    assert_steps("batch_of_three", true, "linear(4x3)");
}

#[test]
fn scikit_learn_linear_models_and_networks_are_fused_graphs() {
    assert_steps("logistic_binary", true, "linear(4x2)+sigmoid");
    assert_steps("logistic_classes", true, "linear(4x3), softmax");
    assert_steps("linear_svc", true, "linear(4x2)");
    assert_steps("ridge", true, "linear(4x3), linear(3x1)");
    assert_steps("mlp_classes", true, "linear(4x5)+relu, linear(5x3), softmax");
    assert_steps("mlp_binary", true, "linear(4x5)+relu, linear(5x1), linear(1x2)+sigmoid");
}

#[test]
fn features_far_from_zero_are_centred_before_the_graph() {
    assert_steps("logistic_far", false, "sub, mul, network[linear(4x2)+sigmoid]");
}

#[test]
fn networks_within_a_program_get_the_same_kernels() {
    for style in STYLES {
        let steps = "select, lookup, select, lookup, concat, network[linear(9x6)+relu, linear(6x1)+sigmoid]";
        assert_steps(&format!("embeddings_{style}"), false, steps);
    }
    for style in &STYLES[..4] {
        let attention = load(&format!("attention_{style}"), "").unwrap().whole().to_string();
        assert!(attention.contains("network[linear(4x6)+relu, linear(6x4), add, layer_norm"), "{attention}");
    }
    let steps = "concat, isnan, where, sub, mul, network[linear(4x3), softmax]";
    assert_steps("../iris_pipeline", false, steps);
}

#[test]
fn trees_run_on_the_forest() {
    for name in ["forest_binary", "boosting_classes", "xgboost_value", "lightgbm_binary", "columns_strict"] {
        let steps = load(name, "").unwrap().whole().to_string();
        assert!(steps.to_lowercase().contains("trees("), "{name}: {steps}");
    }
}
