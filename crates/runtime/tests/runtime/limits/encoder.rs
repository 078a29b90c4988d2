//! The limits of text encoders.

use std::fs;

use datafusion_predict_runtime::ErrorKind::Limit;
use serde_json::json;

use super::assert_refused_early;
use crate::support::files::{Folder, Weights, example, load};

#[test]
fn an_encoder_past_a_limit_is_refused_from_its_configuration() {
    let folder = Folder::new();
    for ([width, heads, layers], phrase) in [
        ([32, 4, 171], "the limit is 170"),
        ([2050, 1025, 2], "the limit is 1024"),
        ([257, 1, 2], "each attention head is 257 wide; the limit is 256"),
        ([65537, 1, 2], "the limit is 65536"),
    ] {
        let sizes = format!(
            r#""hidden_size": {width}, "num_attention_heads": {heads}, "num_hidden_layers": {layers}"#
        );
        folder.write(
            "config.json",
            format!(r#"{{"model_type": "bert", "intermediate_size": 64, {sizes}}}"#).as_bytes(),
        );
        assert_refused_early(&folder.path(""), "", Limit, phrase);
    }
}

/// A BERT of one layer, two values wide.
fn bert(words: usize, positions: usize, inner: usize) -> Folder {
    let folder = Folder::new();
    let config = json!({
        "model_type": "bert", "hidden_size": 2, "num_attention_heads": 1, "num_hidden_layers": 1,
        "intermediate_size": inner,
    });
    folder.write("config.json", config.to_string().as_bytes());
    fs::copy(example("tiny_encoder/tokenizer.json"), folder.path("tokenizer.json")).unwrap();

    let mut weights = Weights::default().layer_norm("embeddings.LayerNorm", 2);
    for (table, rows) in [("word", words), ("position", positions), ("token_type", 1)] {
        weights = weights.zeros(&format!("embeddings.{table}_embeddings.weight"), &[rows, 2]);
    }
    let named = |part: &str| format!("encoder.layer.0.{part}");
    for part in ["self.query", "self.key", "self.value", "output.dense"] {
        weights = weights.linear(&named(&format!("attention.{part}")), 2, 2);
    }
    let weights = (weights.layer_norm(&named("attention.output.LayerNorm"), 2))
        .linear(&named("intermediate.dense"), 2, inner)
        .linear(&named("output.dense"), inner, 2)
        .layer_norm(&named("output.LayerNorm"), 2);
    folder.save_sparse("model.safetensors", &weights);
    folder
}

#[test]
fn an_encoder_with_too_many_weights_tokens_or_activations_is_refused_in_little_memory() {
    load(&bert(200, 1 << 15, 8).path(""), "").unwrap();
    for (folder, phrase) in [
        (bert(1 << 29, 8, 8), "parameters; the limit is 1073741824"),
        (bert(200, (1 << 15) + 1, 8), "reads 32769 tokens of a text; the limit is 32768"),
        (bert(200, 1 << 15, 1 << 14), "bytes of working memory; the limit is 2147483648"),
    ] {
        assert_refused_early(&folder.path(""), "", Limit, phrase);
    }
}

#[test]
fn pooling_and_dense_modules_may_not_widen_a_vector_past_the_limit() {
    let folder = bert(200, 8, 8);
    let module =
        |(class, path)| json!({"type": format!("sentence_transformers.models.{class}"), "path": path});
    let modules = [("Transformer", ""), ("Pooling", "head"), ("Dense", "head")].map(module);
    fs::create_dir(folder.path("head")).unwrap();
    for (count, config, phrase) in [
        (2, json!({"pooling_mode": vec!["max"; 32769]}), "vectors have 65538 values; the limit is 65536"),
        (3, json!({"out_features": 65537}), "the limit is 65536"),
    ] {
        folder.write("modules.json", json!(modules[..count]).to_string().as_bytes());
        folder.write("head/config.json", config.to_string().as_bytes());
        super::assert_refused_within(4 << 20, &folder.path(""), "", Limit, phrase);
    }
}
