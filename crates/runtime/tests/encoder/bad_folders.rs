//! Folders that cannot be run give errors that say why, and none panics.

use std::fs;

use datafusion_predict_runtime::ErrorKind;
use serde_json::{Value, json};

use crate::support::{BERT, Folder, read_json};

const DENSE: &str = "encoders/distilbert";

#[track_caller]
fn assert_refused(folder: Folder, phrase: &str) {
    let Err(error) = folder.load() else { panic!("loaded, but expected: {phrase}") };
    assert!(error.to_string().contains(phrase), "expected \"{phrase}\" in: {error}");
    assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Limit), "{error:?}");
}

fn modules(later: &[(&str, &str)]) -> Value {
    let first = [("sentence_transformers.models.Transformer", "")];
    first.iter().chain(later).map(|(name, path)| json!({"type": name, "path": path})).collect()
}

#[test]
fn what_is_unsupported_is_named_without_the_weights() {
    const POOLING: &str = "sentence_transformers.models.Pooling";
    let pooled = (POOLING, "1_Pooling");
    for (file, change, phrase) in [
        ("config.json", json!({"model_type": "gemma3"}), "architecture 'gemma3' is not supported"),
        ("config.json", json!({"position_embedding_type": "alibi"}), "\"alibi\", which is not supported"),
        ("config.json", json!({"is_decoder": true}), "is_decoder is true"),
        ("config.json", json!({"auto_map": {"AutoModel": "own.Model"}}), "own.Model"),
        ("config.json", json!({"activation": "mish"}), "\"mish\""),
        ("config.json", json!({"n_heads": 5}), "among its 5 attention heads"),
        ("config.json", json!({"n_heads": 0}), "n_heads is 0, but must be a whole number above 0"),
        ("config.json", json!({"n_layers": 1e18}), "the limit is 170"),
        ("config.json", json!({"dim": null}), "config.json has no dim"),
        ("config.json", json!("{"), "config.json is not valid JSON"),
        ("config.json", json!(null), "there is no config.json"),
        ("modules.json", modules(&[]), "no Pooling module"),
        (
            "modules.json",
            modules(&[("sentence_transformers.models.LSTM", "")]),
            "models.LSTM' is not supported",
        ),
        ("modules.json", modules(&[pooled, ("own.Normalize", "")]), "'own.Normalize' is not supported"),
        ("modules.json", modules(&[(POOLING, "../1_Pooling")]), "inside the model's folder"),
        ("modules.json", modules(&[(POOLING, "/1_Pooling")]), "inside the model's folder"),
        ("modules.json", modules(&[(POOLING, "%2e%2e\\x")]), "inside the model's folder"),
        ("1_Pooling/config.json", json!({"pooling_mode": "median"}), "\"median\""),
        ("1_Pooling/config.json", json!(null), "1_Pooling/config.json is missing"),
        ("2_Dense/config.json", json!({"activation_function": "own.Tanh"}), "own.Tanh"),
        ("2_Dense/config.json", json!({"module_input_name": "token_embeddings"}), "token_embeddings"),
        ("sentence_bert_config.json", json!({"transformer_task": "fill-mask"}), "fill-mask"),
        ("sentence_bert_config.json", json!({"processing_kwargs": {"text": {"padding": 1}}}), "padding"),
        ("config_sentence_transformers.json", json!({"model_type": "SparseEncoder"}), "SparseEncoder"),
        ("config_sentence_transformers.json", json!({"default_prompt_name": "ask"}), "no prompt 'ask'"),
        ("tokenizer_config.json", json!({"tokenizer_class": "BertJapaneseTokenizer"}), "BertJapanese"),
        ("tokenizer.json", json!(null), "there is no tokenizer.json"),
    ] {
        assert_refused(Folder::of(DENSE).changed(&json!({file: change, "model.safetensors": null})), phrase);
    }
}

#[test]
fn weights_and_tokenizers_that_do_not_fit_are_refused() {
    let template = |piece: Value| {
        let template =
            json!({"type": "TemplateProcessing", "single": [piece], "pair": [], "special_tokens": {}});
        // Any other class has a template of its own.
        let class = json!({"tokenizer_class": "PreTrainedTokenizerFast"});
        json!({"tokenizer.json": {"post_processor": template}, "tokenizer_config.json": class})
    };
    let table = json!({"type": "Precompiled", "precompiled_charsmap": "?"});
    for (changes, phrase) in [
        (
            json!({"model.safetensors": null, "pytorch_model.bin": "PK"}),
            "SentenceTransformer(name).save(folder)",
        ),
        (json!({"2_Dense/model.safetensors": null}), "there is no 2_Dense/model.safetensors"),
        (
            json!({"model.safetensors": null, "model.safetensors.index.json": {}}),
            "its weight_map names 0 files",
        ),
        (json!({"model.safetensors": "version https://git-lfs.github.com/spec/v1"}), "git lfs pull"),
        (json!({"model.safetensors": ""}), "model.safetensors: the file is empty"),
        (json!({"config.json": {"n_layers": 3}}), "no tensor 'transformer.layer.2.attention.q_lin.weight'"),
        (
            json!({"config.json": {"hidden_dim": 21}}),
            "has shape [20, 12], but the model's settings call for [21, 12]",
        ),
        (json!({"1_Pooling/config.json": {"pooling_mode": ["cls", "max"]}}), "call for [20, 24]"),
        (json!({"tokenizer_config.json": {"model_max_length": 2}}), "leaves no room"),
        (json!({"tokenizer.json": "{\"model\": "}), "tokenizer.json is not valid"),
        (json!({"tokenizer.json": {"model": {"type": "WordPiece"}}}), "missing field `vocab`"),
        (json!({"tokenizer.json": {"normalizer": table}}), "the tokenizer cannot be used"),
        (template(json!({"SpecialToken": {"id": "[X]", "type_id": 0}})), "[X]"),
        (template(json!({"Sequence": {"id": "A", "type_id": 1}})), "with type 0"),
    ] {
        assert_refused(Folder::of(DENSE).changed(&changes), phrase);
    }
    assert_refused(
        Folder::of("encoders/masked_lm").changed(&json!({"vocab.txt": "a\n"})),
        "lacks the special token",
    );

    let folder = Folder::of(BERT);
    let weights = fs::read(folder.file("model.safetensors")).unwrap();
    fs::write(folder.file("model.safetensors"), &weights[..weights.len() - 1]).unwrap();
    assert_refused(folder, "cut short");
}

#[test]
fn options_for_other_formats_are_refused() {
    let error = Folder::of(BERT).load_with("activation=relu").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Options);
    assert!(error.to_string().contains("'activation' does not apply"), "{error}");
}

#[test]
fn a_token_without_an_embedding_is_an_error() {
    let folder = Folder::of(BERT);
    let mut model = read_json(&folder.file("tokenizer.json"))["model"].take();
    model["vocab"]["zebra"] = 4_000_000_000u32.into();
    let encoder = folder.changed(&json!({"tokenizer.json": {"model": model}})).load().unwrap();
    encoder.embed(&["refund"]).unwrap();
    assert!(encoder.embed(&["zebra"]).unwrap_err().to_string().contains("gave token 4000000000"));
}

#[test]
fn no_value_of_any_setting_causes_a_panic() {
    let odd = [
        json!(null),
        json!(0),
        json!(1),
        json!(-1),
        json!(u64::MAX),
        json!("x"),
        json!([[]]),
        json!({"a": 1}),
    ];
    let (mut loaded, mut refused) = (0, 0);
    for (name, files) in [
        (
            DENSE,
            &["config.json", "1_Pooling/config.json", "2_Dense/config.json", "sentence_bert_config.json"][..],
        ),
        ("encoders/roberta", &["config.json", "tokenizer.json", "tokenizer_config.json"]),
        ("encoders/mpnet", &["config.json", "tokenizer_config.json", "config_sentence_transformers.json"]),
    ] {
        let folder = Folder::of(name);
        for file in files.iter().map(|file| folder.file(file)) {
            let original = read_json(&file);
            for (key, value) in
                original.as_object().unwrap().keys().flat_map(|key| odd.iter().map(move |odd| (key, odd)))
            {
                let mut changed = original.clone();
                changed[key] = value.clone();
                fs::write(&file, changed.to_string()).unwrap();
                match folder.load().and_then(|encoder| encoder.embed(&["", "a <pad> refund"])) {
                    Ok(_) => loaded += 1,
                    Err(error) => {
                        assert_ne!(error.kind(), ErrorKind::Internal, "{key} = {value}: {error}");
                        refused += 1;
                    }
                }
            }
            fs::write(&file, original.to_string()).unwrap();
        }
    }
    assert!(loaded > 100 && refused > 100, "{loaded} loaded and {refused} were refused");
}
