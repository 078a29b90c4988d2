//! Reads `config.json`: which architecture a model has, and its sizes.

use serde_json::Map;

use super::ignored;
use super::rotary_settings::RotarySettings;
use super::settings::Settings;
use crate::base::limits::{MAX_HEAD_WIDTH, MAX_HEADS, MAX_LAYERS, MAX_OUTPUTS, MAX_WIDTH};
use crate::base::{Result, bail, excerpt};
use crate::ir::{Activation, Numbering};

/// The linear and normalisation layers in one layer of an encoder.
const LAYERS_IN_EACH: usize = 6;

/// The classes of distance in MPNet's bias: half for keys before the query, and half for keys after it.
pub(super) const BUCKETS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Bert,
    DistilBert,
    Roberta,
    MpNet,
    ModernBert,
    Qwen3,
}

/// How the layers are arranged, with what only that arrangement needs.
pub(super) enum Layout {
    Bert { positions: Numbering },
    Rotary(RotarySettings),
}

/// Each `model_type`, with the tokenizer class that it has unless its files name another.
const MODEL_TYPES: [(&str, Family, &str); 8] = [
    ("bert", Family::Bert, "BertTokenizer"),
    ("camembert", Family::Roberta, "CamembertTokenizer"),
    ("distilbert", Family::DistilBert, "DistilBertTokenizer"),
    ("modernbert", Family::ModernBert, "TokenizersBackend"),
    ("mpnet", Family::MpNet, "MPNetTokenizer"),
    ("qwen3", Family::Qwen3, "Qwen2Tokenizer"),
    ("roberta", Family::Roberta, "RobertaTokenizer"),
    ("xlm-roberta", Family::Roberta, "XLMRobertaTokenizer"),
];

pub(super) struct Architecture {
    pub family: Family,
    /// The tokenizer's class, unless a file names another.
    pub tokenizer_class: &'static str,
    /// The class that it was saved as, if that has a head for a task, as `BertForSequenceClassification` does.
    pub head_class: Option<String>,
    /// Whether it was saved as a language model that continues a text.
    pub predicts_next_token: bool,
    /// The rows in the tables of embeddings for words, positions and token types, where `config.json` says.
    pub table_rows: [Option<usize>; 3],
    pub width: usize,
    pub inner_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub activation: Activation,
    pub epsilon: f32,
    pub layout: Layout,
}

impl Architecture {
    pub fn read(config: &Settings) -> Result<Self> {
        let model_type = config.text("model_type")?.ok_or_else(|| config.lacks("model_type"))?;
        let Some(&(_, family, tokenizer_class)) = MODEL_TYPES.iter().find(|known| known.0 == model_type)
        else {
            let known = MODEL_TYPES.map(|known| known.0).join(", ");
            bail!(Format, "the architecture '{model_type}' is not supported; the supported ones are {known}");
        };
        for key in ["is_decoder", "add_cross_attention"] {
            config.only(key, false)?;
        }
        config.only("pruned_heads", Map::new())?;
        config.only("relative_attention_num_buckets", BUCKETS)?;
        for key in ["auto_map", "quantization_config"] {
            if config.get(key).is_some() {
                return Err(config.unsupported(key, "use a model with the standard layers and float weights"));
            }
        }

        // DistilBERT has names of its own for three sizes, but BERT's names win where both are given.
        let sizes =
            [("hidden_size", "dim"), ("num_hidden_layers", "n_layers"), ("num_attention_heads", "n_heads")];
        let [width, layers, heads] = sizes.map(|(usual, own)| {
            config.mark_read(own);
            if family == Family::DistilBert && !config.has(usual) { own } else { usual }
        });
        let (inner_width, activation, harmless) = match family {
            Family::DistilBert => ("hidden_dim", ("activation", "gelu"), ignored::DISTILBERT),
            Family::ModernBert => ("intermediate_size", ("hidden_activation", "gelu"), ignored::MODERN_BERT),
            Family::Qwen3 => ("intermediate_size", ("hidden_act", "silu"), &[][..]),
            _ => ("intermediate_size", ("hidden_act", "gelu"), &[][..]),
        };
        let (width, heads) = (config.size(width, MAX_OUTPUTS)?, config.size(heads, MAX_HEADS)?);
        let layers = config.size(layers, MAX_LAYERS / LAYERS_IN_EACH)?;
        let epsilon = match family {
            Family::DistilBert => 1e-12,
            Family::ModernBert => config.number("norm_eps")?.unwrap_or(1e-5),
            Family::Qwen3 => config.number("rms_norm_eps")?.unwrap_or(1e-6),
            _ => config.number("layer_norm_eps")?.unwrap_or(1e-12),
        };
        let class = config.texts("architectures")?.and_then(|classes| classes.first().copied()).unwrap_or("");
        let architecture = Self {
            family,
            tokenizer_class,
            head_class: (class.contains("For") || class.ends_with("HeadModel")).then(|| excerpt(class)),
            predicts_next_token: class.ends_with("ForCausalLM") && config.switch("is_causal", true)?,
            table_rows: [
                config.count("vocab_size")?,
                config.count("max_position_embeddings")?,
                // A model without token types may say 0.
                config.number("type_vocab_size")?.map(|types| (types as usize).max(1)),
            ],
            width,
            inner_width: config.size(inner_width, MAX_WIDTH)?,
            layers,
            heads,
            activation: read_activation(config, activation.0, activation.1)?,
            epsilon: epsilon as f32,
            layout: Layout::read(config, family, [width, layers, heads])?,
        };
        config.refuse_unread(&[ignored::ARCHITECTURE, harmless].concat())?;
        Ok(architecture)
    }
}

/// The activation that the field `key` names, which is `usual` if it is absent.
pub(super) fn read_activation(config: &Settings, key: &str, usual: &str) -> Result<Activation> {
    Ok(match config.text(key)?.unwrap_or(usual) {
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "relu" => Activation::Relu,
        "silu" | "swish" => Activation::Silu,
        _ => return Err(config.unsupported(key, "gelu, gelu_new, relu and silu are")),
    })
}

impl Layout {
    fn read(config: &Settings, family: Family, [width, layers, heads]: [usize; 3]) -> Result<Self> {
        // Qwen3's heads have a width of their own.
        if family != Family::Qwen3 {
            if !width.is_multiple_of(heads) {
                bail!(
                    Format,
                    "the model's width of {width} cannot be divided among its {heads} attention heads"
                );
            }
            if width / heads > MAX_HEAD_WIDTH {
                bail!(Limit, "each attention head is {} wide; the limit is {MAX_HEAD_WIDTH}", width / heads);
            }
        }
        let rotary = |settings: RotarySettings| match settings.head_width {
            odd if !odd.is_multiple_of(2) => {
                bail!(Format, "each attention head is {odd} wide, but rotary positions need an even width")
            }
            _ => Ok(Self::Rotary(settings)),
        };
        let positions = match family {
            Family::ModernBert => {
                return rotary(RotarySettings::of_modern_bert(config, layers, heads, width / heads)?);
            }
            Family::Qwen3 => return rotary(RotarySettings::of_qwen3(config, layers, heads)?),
            Family::Bert | Family::DistilBert => Numbering::FromZero,
            Family::Roberta => {
                Numbering::AfterPadding(config.number("pad_token_id")?.map_or(1, |id| id as usize))
            }
            Family::MpNet => Numbering::AfterPadding(1),
        };
        config.only("position_embedding_type", "absolute")?;
        config.only("is_causal", false)?;
        Ok(Self::Bert { positions })
    }
}

impl Family {
    /// What a model that was saved with a task's head puts before the name of each of the transformer's tensors.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert.",
            Self::DistilBert => "distilbert.",
            Self::Roberta => "roberta.",
            Self::MpNet => "mpnet.",
            Self::ModernBert | Self::Qwen3 => "model.",
        }
    }
}
