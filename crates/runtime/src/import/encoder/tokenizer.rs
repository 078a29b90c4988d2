//! Builds the tokenizer that transformers would.
//!
//! For the classes that it knows, transformers takes only the vocabulary from `tokenizer.json`. The class and
//! `tokenizer_config.json` say how a text is normalised and split, and which tokens surround it. The two files do
//! disagree in real models.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::normalizers::Precompiled;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::architecture::Layout;
use super::folder::Folder;
use super::recipe::Recipe;
use super::tokenizer_settings::{Class, TokenizerSettings};
use super::vocabulary::Source;
use crate::base::{Result, bail, error};
use crate::ir::Numbering;
use crate::text::{Lexicon, Template, Tokenizer, contained};

/// What Qwen2's class takes for a word.
const QWEN2_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
);

/// A model's tokenizers, without a prompt.
pub(super) struct Tokenizers {
    pub single: Tokenizer,
    /// Or why it cannot take a pair.
    pub pair: Result<Tokenizer>,
}

/// The small parts of `tokenizer.json`.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Outline {
    added_tokens: Vec<Value>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    truncation: Value,
    padding: Value,
    model: ModelOutline,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ModelOutline {
    r#type: Option<String>,
    dropout: Option<f32>,
}

pub(super) fn build(folder: &mut Folder, recipe: &mut Recipe, longest: usize) -> Result<Tokenizers> {
    let source = Source::take(folder, recipe)?;
    let outline: Outline = source.parts()?.unwrap_or_default();
    let settings = &mut recipe.tokenizer;
    outline.check(settings.class)?;
    settings.tokens.include_saved(&outline.added_tokens, outline.padding["pad_token"].as_str())?;
    let keeps_end = settings.truncates_left.unwrap_or(outline.truncation["direction"] == "Left");
    if settings.pads_left.unwrap_or(outline.padding["direction"] == "Left")
        && matches!(recipe.architecture.layout, Layout::Bert { positions: Numbering::FromZero })
    {
        bail!(
            Format,
            "the tokenizer pads on the left, so a text's vector depends on the other texts of its batch; \
             put \"padding_side\": \"right\" in tokenizer_config.json"
        );
    }
    let (mut normalizers, splitters) = steps(settings, &outline);
    if recipe.lowers_case && !normalizers.iter().any(|step| step["type"] == "Lowercase") {
        normalizers.insert(0, json!({"type": "Lowercase"}));
    }
    let is_local = normalizers.iter().chain(&splitters).all(is_local);
    let normalizer = json!({"type": "Sequence", "normalizers": normalizers}).to_string();
    let splitter = json!({"type": "Sequence", "pretokenizers": splitters}).to_string();

    let mut inner = match settings.class {
        Class::AsSaved => contained(|| source.text.parse())?,
        _ => tokenizers::Tokenizer::new(source.model(settings, outline.model.r#type.as_deref())?),
    };
    contained(|| {
        inner.with_normalizer(Some(serde_json::from_str::<NormalizerWrapper>(&normalizer)?))?;
        inner.with_pre_tokenizer(Some(serde_json::from_str::<PreTokenizerWrapper>(&splitter)?));
        Ok(())
    })?;
    let special_ids = settings.tokens.add_to(&mut inner)?;
    inner.set_encode_special_tokens(settings.splits_special);
    let processor = post_processor(&inner, settings, &outline)?;
    contained(|| inner.with_post_processor(processor).with_padding(None).with_truncation(None).map(drop))?;
    let single = Template::of(&inner, 1, true)?;
    let pair = outline
        .check_template(settings.class, "pair")
        .and_then(|()| Template::of(&inner, 2, settings.gives_types));
    let lexicon = Arc::new(Lexicon::new(inner, special_ids, longest, keeps_end, is_local));
    Ok(Tokenizers {
        single: Tokenizer::new(&lexicon, single)?,
        pair: pair.and_then(|own| Tokenizer::new(&lexicon, own)),
    })
}

/// What puts the special tokens around a text. Most classes have their own, whatever `tokenizer.json` says.
fn post_processor(
    tokenizer: &tokenizers::Tokenizer,
    settings: &TokenizerSettings,
    saved: &Outline,
) -> Result<Option<PostProcessorWrapper>> {
    let (first, last) = match settings.class {
        Class::Bert | Class::MpNet | Class::Roberta => ("cls_token", "sep_token"),
        Class::XlmRoberta | Class::Camembert => ("bos_token", "eos_token"),
        Class::Qwen2 | Class::AsSaved => {
            return contained(|| Ok(serde_json::from_str(&saved.post_processor.to_string())?));
        }
    };
    let with_id = |role: &str| -> Result<(String, u32)> {
        let token = settings.tokens.required(role)?;
        let id = tokenizer.token_to_id(token).ok_or_else(|| error!(Internal, "the {role} was not added"))?;
        Ok((token.to_owned(), id))
    };
    Ok(Some(match settings.class {
        Class::Bert => BertProcessing::new(with_id(last)?, with_id(first)?).into(),
        // These have two separators between the texts of a pair, and one token type.
        _ => RobertaProcessing::new(with_id(last)?, with_id(first)?).trim_offsets(false).into(),
    }))
}

impl Outline {
    /// Finds the faults on which the `tokenizers` crate would panic, or give other tokens than transformers.
    fn check(&self, class: Class) -> Result<()> {
        for step in flatten(&self.normalizer).iter().filter(|step| step["type"] == "Precompiled") {
            contained(|| Ok(serde_json::from_str::<Precompiled>(&step.to_string())?))?;
        }
        self.check_template(class, "single")?;
        if class == Class::AsSaved && self.model.dropout.is_some_and(|dropout| dropout > 0.0) {
            bail!(Format, "tokenizer.json has a dropout, which makes its tokens random; set it to null");
        }
        Ok(())
    }

    /// `kind` is `single` or `pair`.
    fn check_template(&self, class: Class, kind: &str) -> Result<()> {
        for template in
            flatten(&self.post_processor).iter().filter(|_| matches!(class, Class::AsSaved | Class::Qwen2))
        {
            for piece in template[kind].as_array().into_iter().flatten() {
                let is_undefined = |id: &str| template["special_tokens"].get(id).is_none();
                if (kind == "single" && piece["Sequence"]["id"] == "B")
                    || piece["SpecialToken"]["id"].as_str().is_some_and(is_undefined)
                {
                    let texts = if kind == "single" { "a single text" } else { "a pair" };
                    bail!(Format, "tokenizer.json: the template for {texts} uses {piece}, which it lacks");
                }
            }
        }
        Ok(())
    }
}

/// The normalisers, and the steps that split a text into words.
fn steps(settings: &TokenizerSettings, saved: &Outline) -> (Vec<Value>, Vec<Value>) {
    let adds_space = settings.adds_prefix_space;
    match settings.class {
        Class::Bert | Class::MpNet => {
            let normalizer = json!({
                "type": "BertNormalizer",
                "clean_text": true,
                "handle_chinese_chars": settings.splits_chinese,
                "strip_accents": settings.strips_accents,
                "lowercase": settings.lowers_case,
            });
            (vec![normalizer], vec![json!({"type": "BertPreTokenizer"})])
        }
        Class::Roberta => (
            Vec::new(),
            vec![json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true})],
        ),
        Class::XlmRoberta | Class::Camembert => {
            let table = flatten(&saved.normalizer).into_iter().find(|step| step["type"] == "Precompiled");
            let scheme = if adds_space { "always" } else { "never" };
            let marker = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme});
            (Vec::from_iter(table), vec![json!({"type": "WhitespaceSplit"}), marker])
        }
        Class::Qwen2 => {
            let words = json!({"type": "Split", "pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated", "invert": false});
            let bytes = json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true, "use_regex": false});
            (vec![json!({"type": "NFC"})], vec![words, bytes])
        }
        Class::AsSaved => (flatten(&saved.normalizer), flatten(&saved.pre_tokenizer)),
    }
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
        "Split" => step["pattern"]["Regex"] == QWEN2_WORDS,
        _ => false,
    }
}
