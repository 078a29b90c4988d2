//! Reads the settings of a head for sequence classification, which a text classifier or a cross-encoder has.

use serde_json::{Value, json};

use super::architecture::{Architecture, Family, read_activation};
use super::folder::Folder;
use super::ignored;
use super::modules::torch_activation;
use super::recipe::{Prompts, text_length};
use super::settings::Settings;
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Result, bail, excerpt};
use crate::ir::{Activation, PoolingMode};

pub(super) struct Classifier {
    /// One for each output.
    pub labels: Vec<String>,
    /// What transformers' pipeline applies to the logits of one text.
    pub text_link: Link,
    /// What `CrossEncoder.predict` applies to those of a pair.
    pub pair_link: Link,
    /// Whether sentence-transformers saved it as a cross-encoder, whose scores for a single text would mean nothing.
    pub takes_only_pairs: bool,
    /// A cross-encoder's default prompt.
    pub prompt: String,
    pub pooling: PoolingMode,
    /// The token that Qwen3 skips when it looks for the last one.
    pub padding: Option<u32>,
    /// For ModernBERT, the activation of the head's first layer, and whether that has a bias.
    pub hidden: (Activation, bool),
}

/// From logits to scores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    Each(Activation),
    Softmax,
}

/// What sentence-transformers has saved of a `CrossEncoder` beside transformers' own files.
#[derive(Default)]
pub(super) struct CrossEncoder {
    activation: Option<String>,
    pub prompts: Prompts,
}

impl CrossEncoder {
    /// `modules` is the content of `modules.json`, and `model` is `config_sentence_transformers.json`.
    pub fn read(folder: &mut Folder, modules: &Value, model: &Settings) -> Result<Self> {
        let classes = modules
            .as_array()
            .into_iter()
            .flatten()
            .map(|module| module["type"].as_str()?.rsplit('.').next());
        let classes = Vec::from_iter(classes.map(|class| excerpt(class.unwrap_or("?"))));
        if classes != ["Transformer"] || modules[0]["path"] != "" {
            bail!(Format, "it has the modules {}", classes.join(", "));
        }
        let module = folder.settings_or_none("sentence_bert_config.json")?;
        module.only("transformer_task", "sequence-classification")?;
        module.only("module_output_name", "scores")?;
        module.only(
            "modality_config",
            json!({"text": {"method": "forward", "method_output_name": "logits"}}),
        )?;
        module.only("do_lower_case", false)?;
        if text_length(&module)?.is_some() {
            return Err(
                module.unsupported("processing_kwargs", "set model_max_length in tokenizer_config.json")
            );
        }
        module.refuse_unread(ignored::TRANSFORMER)?;
        let own = Self {
            activation: model.text("activation_fn")?.map(str::to_owned),
            prompts: Prompts::read(model)?,
        };
        model.refuse_unread(ignored::MODEL).map(|()| own)
    }
}

impl Classifier {
    pub fn read(
        config: &Settings,
        architecture: &Architecture,
        saved: Option<&CrossEncoder>,
    ) -> Result<Self> {
        let labels = labels(config)?;
        let sigmoid = Link::Each(Activation::Sigmoid);
        let text_link = match config.text("problem_type")? {
            Some("regression") => Link::Each(Activation::Identity),
            Some("multi_label_classification") => sigmoid,
            Some("single_label_classification") | None => {
                if labels.len() == 1 {
                    sigmoid
                } else {
                    Link::Softmax
                }
            }
            Some(_) => {
                return Err(
                    config.unsupported("problem_type", "regression and the two kinds of classification are")
                );
            }
        };

        let (section, early) =
            (config.section("sentence_transformers")?, config.text("sbert_ce_default_activation_function")?);
        let names = [saved.and_then(|own| own.activation.as_deref()), section.text("activation_fn")?, early];
        // sentence-transformers passes over a function from another package than PyTorch.
        let pair_link = match names.into_iter().flatten().next().filter(|name| name.starts_with("torch.")) {
            None if labels.len() == 1 => sigmoid,
            None => Link::Each(Activation::Identity),
            Some(name) => match torch_activation(name) {
                Some(activation) => Link::Each(activation),
                None if name.ends_with(".Softmax") => Link::Softmax,
                None => bail!(Format, "its activation is {}", excerpt(name)),
            },
        };

        let (pooling, hidden) = match architecture.family {
            Family::ModernBert => {
                let pooling = match config.text("classifier_pooling")?.unwrap_or("cls") {
                    "cls" => PoolingMode::First,
                    "mean" => PoolingMode::Mean,
                    _ => return Err(config.unsupported("classifier_pooling", "cls and mean are")),
                };
                (
                    pooling,
                    (
                        read_activation(config, "classifier_activation", "gelu")?,
                        config.switch("classifier_bias", false)?,
                    ),
                )
            }
            Family::Qwen3 => (PoolingMode::Last, (Activation::Identity, false)),
            _ => (PoolingMode::First, (Activation::Identity, false)),
        };
        Ok(Self {
            labels,
            text_link,
            pair_link,
            takes_only_pairs: saved.is_some() || early.is_some() || !section.is_empty(),
            prompt: saved.map(|own| own.prompts.default.clone()).unwrap_or_default(),
            pooling,
            padding: config
                .number("pad_token_id")?
                .filter(|_| pooling == PoolingMode::Last)
                .map(|id| id as u32),
            hidden,
        })
    }
}

/// The names in `id2label`, or those that transformers makes up without it.
fn labels(config: &Settings) -> Result<Vec<String>> {
    let named = config.section("id2label")?;
    let count =
        if config.get("num_labels").is_some() { Some(config.size("num_labels", MAX_OUTPUTS)?) } else { None };
    let listed = named.keys().count();
    if listed == 0 || count.is_some_and(|count| count != listed) {
        return Ok((0..count.unwrap_or(2)).map(|id| format!("LABEL_{id}")).collect());
    }
    if listed > MAX_OUTPUTS {
        bail!(Limit, "it has {listed} labels; the limit is {MAX_OUTPUTS}");
    }
    let label = |id: usize| match named.get(&id.to_string()) {
        Some(Value::String(label)) => Ok(label.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(named.lacks(&format!("label {id}"))),
    };
    (0..listed).map(label).collect()
}
