//! Builds the tokenizer that transformers would.
//!
//! For the classes that it knows, transformers takes the vocabulary from `tokenizer.json`, but normalises and
//! splits as the class and `tokenizer_config.json` say. The two files do disagree in real models.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::normalizers::Precompiled;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

use super::folder::Folder;
use super::recipe::Recipe;
use super::settings::Settings;
use super::vocabulary;
use crate::Result;
use crate::encoder::{Tokenizer, contained};
use crate::error::{bail, error};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Bert,
    MpNet,
    Roberta,
    XlmRoberta,
    /// `tokenizer.json` says everything.
    AsSaved,
}

impl Class {
    pub fn of(recipe: &Recipe) -> Result<Self> {
        let name = recipe.tokenizer.text("tokenizer_class")?.unwrap_or(&recipe.architecture.tokenizer_class);
        Ok(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "DistilBertTokenizer" | "ElectraTokenizer" => Self::Bert,
            "MPNetTokenizer" => Self::MpNet,
            "RobertaTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" | "CamembertTokenizer" => Self::XlmRoberta,
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::AsSaved,
            _ => bail!(
                Format,
                "the tokenizer class '{name}' is not supported; those of BERT, CamemBERT, DistilBERT, MPNet, \
                 RoBERTa and XLM-RoBERTa are, and PreTrainedTokenizerFast"
            ),
        })
    }
}

/// The small parts of `tokenizer.json`.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Outline {
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    truncation: Value,
    model: ModelOutline,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ModelOutline {
    dropout: Option<f32>,
}

pub(super) fn build(folder: &mut Folder, recipe: &Recipe, longest: usize) -> Result<Tokenizer> {
    let text = vocabulary::find(folder, recipe)?.take(folder, recipe)?;
    let (class, config) = (Class::of(recipe)?, &recipe.tokenizer);
    let outline: Outline = serde_json::from_str(&text)
        .map_err(|cause| error!(Format, "tokenizer.json is not valid: {cause}; save or download it again"))?;
    outline.check(class)?;
    let keeps_end = match config.text("truncation_side")? {
        Some(side) => side == "left",
        None => outline.truncation["direction"] == "Left",
    };
    let (mut normalizers, splitters) = steps(class, config, &outline)?;
    if recipe.lowers_case && !normalizers.iter().any(|step| step["type"] == "Lowercase") {
        normalizers.insert(0, json!({"type": "Lowercase"}));
    }
    let is_local = normalizers.iter().chain(&splitters).all(is_local);
    let normalizer = json!({"type": "Sequence", "normalizers": normalizers}).to_string();
    let splitter = json!({"type": "Sequence", "pretokenizers": splitters}).to_string();
    let splits_special = config.flag("split_special_tokens")?.unwrap_or(false);
    let added = vocabulary::configured_tokens(config)?;

    let inner = contained(|| {
        let mut inner: tokenizers::Tokenizer = text.parse()?;
        inner.with_normalizer(Some(serde_json::from_str::<NormalizerWrapper>(&normalizer)?))?;
        inner.with_pre_tokenizer(Some(serde_json::from_str::<PreTokenizerWrapper>(&splitter)?));
        inner.add_tokens(added)?;
        inner.set_encode_special_tokens(splits_special);
        Ok(inner)
    })?;
    Tokenizer::new(inner, longest, recipe.prompt.clone(), keeps_end, is_local)
}

impl Outline {
    /// Finds the faults on which the `tokenizers` crate would panic, or give other tokens than transformers.
    fn check(&self, class: Class) -> Result<()> {
        for step in flatten(&self.normalizer).iter().filter(|step| step["type"] == "Precompiled") {
            contained(|| Ok(serde_json::from_str::<Precompiled>(&step.to_string())?))?;
        }
        for template in flatten(&self.post_processor) {
            for piece in template["single"].as_array().into_iter().flatten() {
                let is_undefined = |id: &str| template["special_tokens"].get(id).is_none();
                if piece["Sequence"]["id"] == "B"
                    || piece["SpecialToken"]["id"].as_str().is_some_and(is_undefined)
                {
                    bail!(
                        Format,
                        "tokenizer.json: the template for a single text uses {piece}, which it lacks"
                    );
                }
            }
        }
        if self.post_processor.is_null() && class != Class::AsSaved {
            bail!(
                Format,
                "tokenizer.json has no post_processor; SentenceTransformer(name).save(folder) adds it"
            );
        }
        if self.model.dropout.is_some_and(|dropout| dropout > 0.0) {
            bail!(Format, "tokenizer.json has a dropout, which makes its tokens random; set it to null");
        }
        Ok(())
    }
}

/// The normalisers, and the steps that split a text into words.
fn steps(class: Class, config: &Settings, saved: &Outline) -> Result<(Vec<Value>, Vec<Value>)> {
    let adds_space = config.flag("add_prefix_space")?;
    Ok(match class {
        Class::Bert | Class::MpNet => {
            let normalizer = json!({
                "type": "BertNormalizer",
                "clean_text": true,
                "handle_chinese_chars": config.flag("tokenize_chinese_chars")?.unwrap_or(true),
                "strip_accents": config.flag("strip_accents")?,
                "lowercase": config.flag("do_lower_case")?.unwrap_or(true),
            });
            (vec![normalizer], vec![json!({"type": "BertPreTokenizer"})])
        }
        Class::Roberta => {
            let adds_space = adds_space.unwrap_or(false);
            (
                Vec::new(),
                vec![json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true})],
            )
        }
        Class::XlmRoberta => {
            let table = flatten(&saved.normalizer).into_iter().find(|step| step["type"] == "Precompiled");
            let scheme = if adds_space.unwrap_or(true) { "always" } else { "never" };
            let marker = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme});
            (Vec::from_iter(table), vec![json!({"type": "WhitespaceSplit"}), marker])
        }
        Class::AsSaved => (flatten(&saved.normalizer), flatten(&saved.pre_tokenizer)),
    })
}

/// The steps of something that may be absent, one step, or a sequence.
fn flatten(step: &Value) -> Vec<Value> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| step[key].as_array()) {
        Some(steps) => steps.iter().flat_map(flatten).collect(),
        None if step.is_null() => Vec::new(),
        None => vec![step.clone()],
    }
}

/// Whether what a step does to a word cannot depend on words far after it. A regular expression could.
fn is_local(step: &Value) -> bool {
    match step["type"].as_str().unwrap_or_default() {
        "BertNormalizer" | "Lowercase" | "NFC" | "NFD" | "NFKC" | "NFKD" | "Nmt" | "Precompiled"
        | "Strip" | "StripAccents" => true,
        "BertPreTokenizer" | "ByteLevel" | "Digits" | "Metaspace" | "Punctuation" | "Whitespace"
        | "WhitespaceSplit" => true,
        "Replace" => step["pattern"]["Regex"] == " {2,}",
        _ => false,
    }
}
