//! Reads `config.json`: which member of the BERT family a model is, and its sizes.

use std::fmt;

use super::settings::Settings;
use crate::Result;
use crate::encoder::Positions;
use crate::error::bail;
use crate::graph::Activation;
use crate::limits::{MAX_HEAD_WIDTH, MAX_HEADS, MAX_LAYERS, MAX_OUTPUTS, MAX_WIDTH};

/// The linear and normalisation layers in one layer of an encoder.
const LAYERS_IN_EACH: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Bert,
    DistilBert,
    Roberta,
    MpNet,
}

/// Each `model_type`, with the tokenizer class that it has unless its files name another.
const MODEL_TYPES: [(&str, Family, &str); 6] = [
    ("bert", Family::Bert, "BertTokenizer"),
    ("camembert", Family::Roberta, "CamembertTokenizer"),
    ("distilbert", Family::DistilBert, "DistilBertTokenizer"),
    ("mpnet", Family::MpNet, "MPNetTokenizer"),
    ("roberta", Family::Roberta, "RobertaTokenizer"),
    ("xlm-roberta", Family::Roberta, "XLMRobertaTokenizer"),
];

pub(super) struct Architecture {
    name: &'static str,
    pub family: Family,
    pub tokenizer_class: String,
    pub width: usize,
    pub inner_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub activation: Activation,
    pub epsilon: f32,
    pub positions: Positions,
}

impl Architecture {
    pub fn read(config: &Settings) -> Result<Self> {
        let model_type = config.text("model_type")?.ok_or_else(|| config.lacks("model_type"))?;
        let Some(&(name, family, tokenizer_class)) = MODEL_TYPES.iter().find(|known| known.0 == model_type)
        else {
            let known = MODEL_TYPES.map(|known| known.0).join(", ");
            bail!(Format, "the architecture '{model_type}' is not supported; the supported ones are {known}");
        };
        config.only("position_embedding_type", "absolute")?;
        config.only("is_decoder", false)?;
        for key in ["auto_map", "quantization_config"] {
            if config.get(key).is_some() {
                return Err(config.unsupported(key, "use a model with the standard layers and float weights"));
            }
        }

        let [width, inner_width, layers, heads, activation] = match family {
            Family::DistilBert => ["dim", "hidden_dim", "n_layers", "n_heads", "activation"],
            _ => {
                ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act"]
            }
        };
        let (width, heads) = (config.size(width, MAX_OUTPUTS)?, config.size(heads, MAX_HEADS)?);
        if !width.is_multiple_of(heads) {
            bail!(Format, "the model's width of {width} cannot be divided among its {heads} attention heads");
        }
        if width / heads > MAX_HEAD_WIDTH {
            bail!(Limit, "each attention head is {} wide; the limit is {MAX_HEAD_WIDTH}", width / heads);
        }
        let activation = match config.text(activation)?.unwrap_or("gelu") {
            "gelu" | "gelu_python" => Activation::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
            "relu" => Activation::Relu,
            "silu" | "swish" => Activation::Silu,
            _ => return Err(config.unsupported(activation, "gelu, gelu_new, relu and silu are")),
        };
        let positions = match family {
            Family::Bert | Family::DistilBert => Positions::FromZero,
            Family::Roberta => {
                Positions::AfterPadding(config.number("pad_token_id")?.map_or(1, |id| id as usize))
            }
            Family::MpNet => Positions::AfterPadding(1),
        };
        let epsilon = config.number("layer_norm_eps")?.filter(|_| family != Family::DistilBert);
        Ok(Self {
            name,
            family,
            tokenizer_class: config.text("tokenizer_class")?.unwrap_or(tokenizer_class).to_owned(),
            width,
            inner_width: config.size(inner_width, MAX_WIDTH)?,
            layers: config.size(layers, MAX_LAYERS / LAYERS_IN_EACH)?,
            heads,
            activation,
            epsilon: epsilon.unwrap_or(1e-12) as f32,
            positions,
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} layers of {}, {} heads)", self.name, self.layers, self.width, self.heads)
    }
}
