//! Reads `tokenizer_config.json`, which transformers applies over `tokenizer.json`.

use super::added_tokens::AddedTokens;
use super::folder::{Folder, join};
use super::ignored;
use super::settings::Settings;
use crate::base::{Result, bail};

/// The fields that `sentence_bert_config.json` may replace.
const REPLACEABLE: [&str; 8] = [
    "model_max_length",
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "add_prefix_space",
    "split_special_tokens",
    "truncation_side",
    "padding_side",
];

/// A tokenizer class of transformers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Bert,
    MpNet,
    Roberta,
    XlmRoberta,
    Camembert,
    Qwen2,
    /// The model and every step are as `tokenizer.json` has them.
    AsSaved,
}

impl Class {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "DistilBertTokenizer" | "ElectraTokenizer" => Self::Bert,
            "MPNetTokenizer" => Self::MpNet,
            "RobertaTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "CamembertTokenizer" => Self::Camembert,
            "Qwen2Tokenizer" => Self::Qwen2,
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::AsSaved,
            _ => bail!(
                Format,
                "the tokenizer class '{name}' is not supported; those of BERT, CamemBERT, DistilBERT, MPNet, \
                 Qwen2, RoBERTa and XLM-RoBERTa are, and PreTrainedTokenizerFast"
            ),
        })
    }
}

pub(super) struct TokenizerSettings {
    pub class: Class,
    pub tokens: AddedTokens,
    /// The most tokens of a text.
    pub longest: Option<usize>,
    /// Whether a text that is too long loses its start. If absent, `tokenizer.json` says.
    pub truncates_left: Option<bool>,
    /// If absent, `tokenizer.json` says.
    pub pads_left: Option<bool>,
    pub has_chat_template: bool,
    /// Whether the model is given the tokens' types. If not, they are all 0.
    pub gives_types: bool,
    /// Whether a special token that is spelled out in a text is tokenized like any other word.
    pub splits_special: bool,
    /// Only the classes for BPE and Unigram apply this.
    pub adds_prefix_space: bool,
    /// Only the classes for WordPiece apply this and the rest.
    pub lowers_case: bool,
    pub strips_accents: Option<bool>,
    pub splits_chinese: bool,
}

impl TokenizerSettings {
    /// `arguments` are those that `sentence_bert_config.json` loads the tokenizer with. With `is_as_saved`,
    /// transformers ignores the class that the files name.
    pub fn read(
        folder: &mut Folder,
        path: &str,
        default_class: &str,
        is_as_saved: bool,
        arguments: &Settings,
    ) -> Result<Self> {
        let mut config = folder.settings_or_none(&join(path, "tokenizer_config.json"))?;
        config.overlay(arguments.select(&REPLACEABLE));
        arguments.refuse_unread(ignored::LOADING)?;

        let name = config.text("tokenizer_class")?.unwrap_or(default_class);
        let class = if is_as_saved { Class::AsSaved } else { Class::named(name)? };
        config.only("fix_mistral_regex", false)?;
        config.only("trust_remote_code", false)?;
        config.only("init_inputs", Vec::<bool>::new())?;
        if config.get("_spm_precompiled_charsmap").is_some() {
            return Err(config.unsupported("_spm_precompiled_charsmap", "put it in tokenizer.json"));
        }
        let inputs = config.texts("model_input_names")?;
        if inputs.as_ref().is_some_and(|names| !names.contains(&"attention_mask")) {
            let advice = "without attention_mask, a text's vector depends on the other texts of its batch";
            return Err(config.unsupported("model_input_names", advice));
        }
        let is_left = |key: &str| match config.text(key)? {
            None => Ok(None),
            Some(side @ ("left" | "right")) => Ok(Some(side == "left")),
            Some(_) => Err(config.unsupported(key, "left and right are")),
        };
        config.mark_read("max_len");
        let length = if config.has("model_max_length") { "model_max_length" } else { "max_len" };
        let settings = Self {
            class,
            tokens: AddedTokens::read(folder, path, &config, class)?,
            longest: config.count(length)?,
            truncates_left: is_left("truncation_side")?,
            pads_left: is_left("padding_side")?,
            has_chat_template: config.get("chat_template").is_some(),
            gives_types: inputs.map_or(class == Class::Bert && !name.starts_with("Distil"), |names| {
                names.contains(&"token_type_ids")
            }),
            splits_special: config.switch("split_special_tokens", false)?,
            adds_prefix_space: config
                .switch("add_prefix_space", !matches!(class, Class::Roberta | Class::Qwen2))?,
            lowers_case: config.switch("do_lower_case", true)?,
            strips_accents: config.flag("strip_accents")?,
            splits_chinese: config.switch("tokenize_chinese_chars", true)?,
        };
        config.refuse_unread(ignored::TOKENIZER)?;
        Ok(settings)
    }
}
