//! What the user has said about a network: each key from the options, else from the file's `__metadata__`.

use std::collections::HashMap;
use std::fmt;

use crate::error::{bail, error};
use crate::graph::Activation;
use crate::{Options, Result};

const FUNCTION_NAMES: &str = "none, relu, leaky_relu, leaky_relu(slope), elu, elu(alpha), gelu, gelu_tanh, silu, \
                              tanh, sigmoid, softplus, exp, softmax and log_softmax";

pub(super) struct Declared {
    pub activations: Option<Vec<Function>>,
    /// An option that does not apply is an error; the same key in the file is merely unused.
    pub activations_from_option: bool,
    pub output: Option<Function>,
    pub layers: Option<Vec<String>>,
    pub labels: Option<Vec<String>>,
    pub epsilon: Option<f32>,
}

/// A step without weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Each(Activation),
    Softmax { log: bool },
}

impl Declared {
    pub fn new(options: &Options, metadata: &HashMap<String, String>) -> Result<Self> {
        for (name, value) in [("result", &options.result), ("missing", &options.missing)] {
            if value.is_some() {
                bail!(Options, "the option '{name}' does not apply to a safetensors model");
            }
        }
        let list = |option: &Option<Vec<String>>, key: &str| {
            option.clone().or_else(|| metadata.get(key).map(|text| split(text)))
        };
        let function = |key: &str, from_option: bool, name: &str| {
            Function::parse(name).ok_or_else(|| {
                let place = if from_option { "" } else { " in the file's metadata" };
                error!(Options, "unknown {key} '{name}'{place}; the choices for #{key}= are {FUNCTION_NAMES}")
            })
        };
        let activations_from_option = options.activation.is_some();
        let activations = list(&options.activation, "activation").map(|names| {
            names.iter().map(|name| function("activation", activations_from_option, name)).collect()
        });
        let output = options.output.as_ref().or(metadata.get("output"));
        let epsilon = metadata.get("eps").map(|text| {
            let epsilon =
                text.trim().parse().ok().filter(|epsilon: &f32| (0.0..f32::INFINITY).contains(epsilon));
            epsilon.ok_or_else(|| {
                error!(Format, "eps in the file's metadata is '{text}', not a number from 0 up")
            })
        });
        Ok(Self {
            activations: activations.transpose()?,
            activations_from_option,
            output: output.map(|name| function("output", options.output.is_some(), name)).transpose()?,
            layers: list(&options.layers, "layers"),
            labels: list(&options.labels, "labels"),
            epsilon: epsilon.transpose()?,
        })
    }
}

/// Metadata values are strings, so people write a list as JSON, as Python prints it, or with bare commas.
fn split(text: &str) -> Vec<String> {
    if let Ok(items) = serde_json::from_str::<Vec<String>>(text) {
        return items;
    }
    let text = text.trim();
    let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let unquote = |item: &str| {
        item.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(item).to_owned()
    };
    items.split(',').map(|item| unquote(item.trim())).collect()
}

impl Function {
    pub const NONE: Self = Self::Each(Activation::Identity);

    /// Accepts PyTorch's class names too, such as `LeakyReLU`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (name, argument) = match text.trim_end_matches("()").split_once('(') {
            Some((name, rest)) => {
                (name, Some(rest.strip_suffix(')')?.trim().parse().ok().filter(|x: &f32| x.is_finite())?))
            }
            None => (text.trim_end_matches("()"), None),
        };
        Some(Self::Each(match (name.replace(['_', '-'], "").as_str(), argument) {
            ("leakyrelu", slope) => Activation::LeakyRelu(slope.unwrap_or(0.01)),
            ("elu", alpha) => Activation::Elu(alpha.unwrap_or(1.0)),
            (_, Some(_)) => return None,
            ("none" | "identity" | "linear", _) => Activation::Identity,
            ("relu", _) => Activation::Relu,
            ("gelu", _) => Activation::Gelu,
            ("gelutanh", _) => Activation::GeluTanh,
            ("silu" | "swish", _) => Activation::Silu,
            ("tanh", _) => Activation::Tanh,
            ("sigmoid", _) => Activation::Sigmoid,
            ("softplus", _) => Activation::Softplus,
            ("exp", _) => Activation::Exp,
            ("softmax", _) => return Some(Self::Softmax { log: false }),
            ("logsoftmax", _) => return Some(Self::Softmax { log: true }),
            _ => return None,
        }))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Each(activation) => activation.fmt(f),
            Self::Softmax { log } => f.write_str(if *log { "log_softmax" } else { "softmax" }),
        }
    }
}
