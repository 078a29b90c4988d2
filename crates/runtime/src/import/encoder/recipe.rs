//! Everything that a model's small files say, put together as sentence-transformers does.

use std::collections::BTreeMap;

use serde_json::json;

use super::architecture::{Architecture, Family};
use super::classifier::{Classifier, CrossEncoder};
use super::folder::{Folder, join};
use super::ignored;
use super::modules::{self, Listing, Module};
use super::settings::Settings;
use super::tokenizer_settings::TokenizerSettings;
use crate::base::{Result, bail};
use crate::ir::PoolingMode;

/// What `sentence_bert_config.json` may have for "bert" in its name. The earliest models put their architecture there.
const CONFIG_NAMES: [&str; 7] =
    ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

pub(super) struct Recipe {
    /// Where the transformer's files are.
    pub path: String,
    pub architecture: Architecture,
    pub tokenizer: TokenizerSettings,
    /// Whether texts are lower-cased, whatever the tokenizer does.
    pub lowers_case: bool,
    /// The most tokens of a text, if a file says.
    pub longest: Option<usize>,
    /// The default prompt for a vector.
    pub prompt: String,
    /// The saved prompts, by name.
    pub prompts: BTreeMap<String, String>,
    pub modes: Vec<PoolingMode>,
    pub pools_prompt: bool,
    /// The modules after pooling.
    pub later: Vec<Module>,
    /// The leading values of each vector that are kept, if not all.
    pub kept_dimension: Option<usize>,
    /// The head for a task that the settings show, or the name of one that cannot be run. The weights may show one too.
    pub classifier: Result<Option<Classifier>, String>,
    /// Whether sentence-transformers would apply a chat template, which transformers' pipeline does not. Only a
    /// classifier may have one, and it then takes only single texts.
    pub has_chat_template: bool,
}

/// The prompts in `config_sentence_transformers.json`.
#[derive(Default)]
pub(super) struct Prompts {
    pub default: String,
    saved: BTreeMap<String, String>,
}

/// What the files at the top of the folder make of the model.
enum Kind {
    /// transformers' own files, with none of sentence-transformers.
    Plain,
    SentenceTransformer(Listing, Settings),
    /// sentence-transformers embeds with a cross-encoder as with a plain model.
    CrossEncoder(Result<CrossEncoder>),
}

impl Recipe {
    pub fn read(folder: &mut Folder) -> Result<Self> {
        let (listing, model, cross_encoder) = match Kind::read(folder)? {
            Kind::Plain => (None, Settings::none(), None),
            Kind::SentenceTransformer(listing, model) => (Some(listing), model, None),
            Kind::CrossEncoder(saved) => (None, Settings::none(), Some(saved)),
        };
        let path = listing.as_ref().map(|listing| listing.transformer.clone()).unwrap_or_default();
        let config_name = join(&path, "config.json");
        let Some(mut config) = folder.settings(&config_name)? else {
            bail!(
                Format,
                "there is no {config_name}, so this is not a sentence-transformers model; \
                 give the folder that its save() wrote, or the path of a model file"
            );
        };
        let module = if listing.is_some() { transformer_settings(folder, &path)? } else { Settings::none() };
        let tokenizer_class = config.text("tokenizer_class")?.map(str::to_owned);
        config.overlay(arguments(&module, "config_args", "config_kwargs")?);
        let architecture = Architecture::read(&config)?;
        arguments(&module, "model_args", "model_kwargs")?.refuse_unread(ignored::LOADING)?;
        if folder.get(&join(&path, "adapter_config.json"))?.is_some() {
            bail!(
                Format,
                "the model has a PEFT adapter (adapter_config.json), which is not supported; \
                 merge it into the weights with merge_and_unload(), and save the model in a new folder"
            );
        }

        let tokenizer_arguments = arguments(&module, "tokenizer_args", "processor_kwargs")?;
        let default_class = tokenizer_class.as_deref().unwrap_or(architecture.tokenizer_class);
        let is_as_saved = architecture.family == Family::ModernBert;
        let tokenizer =
            TokenizerSettings::read(folder, &path, default_class, is_as_saved, &tokenizer_arguments)?;
        let module_length =
            module.count("max_seq_length")?.filter(|_| !tokenizer_arguments.has("model_max_length"));
        let longest = text_length(&module)?.or(module_length).or(tokenizer.longest);
        let lowers_case = module.switch("do_lower_case", false)?;
        module.refuse_unread(ignored::TRANSFORMER)?;
        let (Prompts { default: prompt, saved: mut prompts }, kept_dimension) =
            (Prompts::read(&model)?, model.count("truncate_dim")?);
        model.refuse_unread(ignored::MODEL)?;

        let (mut later, mut has_chat_template) = (Vec::new(), false);
        let ((modes, pools_prompt), classifier) = match listing {
            Some(listing) => {
                for (class, path) in listing.later {
                    later.push(Module::read(folder, &class, path)?);
                }
                // SetFit keeps its classifier in a pickle beside an ordinary model.
                let head = folder.get("config_setfit.json")?.map_or(Ok(None), |_| Err("SetFit's".to_owned()));
                (modules::pooling(folder, &listing.pooling)?, head)
            }
            None => {
                let classifier = classifier(&config, &architecture, cross_encoder.as_ref());
                has_chat_template =
                    tokenizer.has_chat_template || folder.get("chat_template.jinja")?.is_some();
                if has_chat_template && !matches!(&classifier, Ok(Some(own)) if !own.takes_only_pairs) {
                    bail!(
                        Format,
                        "the tokenizer has a chat_template, which sentence-transformers would put around each \
                         text; that is not supported, so remove it to give the model the texts as they are"
                    );
                }
                let mode =
                    if architecture.predicts_next_token { PoolingMode::Last } else { PoolingMode::Mean };
                if let Some(Ok(saved)) = &cross_encoder {
                    prompts.clone_from(&saved.prompts.saved);
                }
                ((vec![mode], true), classifier)
            }
        };
        Ok(Self {
            path,
            architecture,
            tokenizer,
            lowers_case,
            longest,
            prompt,
            prompts,
            modes,
            pools_prompt,
            later,
            kept_dimension,
            classifier,
            has_chat_template,
        })
    }
}

impl Kind {
    fn read(folder: &mut Folder) -> Result<Self> {
        let Some(entries) = folder.json("modules.json")? else { return Ok(Self::Plain) };
        let model = folder.settings_or_none("config_sentence_transformers.json")?;
        if model.text("model_type")? == Some("CrossEncoder") {
            // A failed read must not pass for an unsupported head.
            folder.get("sentence_bert_config.json")?;
            return Ok(Self::CrossEncoder(CrossEncoder::read(folder, &entries, &model)));
        }
        model.only("model_type", "SentenceTransformer")?;
        Ok(Self::SentenceTransformer(modules::list(entries)?, model))
    }
}

/// The head of a plain model or of a cross-encoder. If that cannot be run, the error names it.
fn classifier(
    config: &Settings,
    architecture: &Architecture,
    cross_encoder: Option<&Result<CrossEncoder>>,
) -> Result<Option<Classifier>, String> {
    let saved = cross_encoder
        .map(Result::as_ref)
        .transpose()
        .map_err(|cause| format!("a cross-encoder's, where {cause}"))?;
    match &architecture.head_class {
        Some(class) if class.ends_with("ForSequenceClassification") => {
            let classifier = Classifier::read(config, architecture, saved);
            classifier.map(Some).map_err(|cause| format!("that of a {class}, where {cause}"))
        }
        Some(class) => Err(format!("that of a {class}")),
        None => saved
            .map_or(Ok(None), |_| Err("a cross-encoder's, whose class config.json does not name".to_owned())),
    }
}

/// `sentence_bert_config.json`
fn transformer_settings(folder: &mut Folder, path: &str) -> Result<Settings> {
    let mut module = Settings::none();
    for name in CONFIG_NAMES {
        module = folder.settings_or_none(&join(path, &format!("sentence_{name}_config.json")))?;
        if !module.is_empty() {
            break;
        }
    }
    module.only("transformer_task", "feature-extraction")?;
    module.only("module_output_name", "token_embeddings")?;
    module.only(
        "modality_config",
        json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}}),
    )?;
    if module.get("tokenizer_name_or_path").is_some() {
        return Err(module.unsupported("tokenizer_name_or_path", "save the tokenizer in the model's folder"));
    }
    Ok(module)
}

/// The arguments that a part of the transformer is loaded with. Their early name wins over the current one.
fn arguments(module: &Settings, early: &str, current: &str) -> Result<Settings> {
    module.mark_read(current);
    let mut arguments = module.section(if module.has(early) { early } else { current })?;
    arguments.remove("trust_remote_code");
    Ok(arguments)
}

/// The maximum length among the arguments that the tokenizer is called with. Any other would change the tokens.
pub(super) fn text_length(module: &Settings) -> Result<Option<usize>> {
    let arguments = module.section("processing_kwargs")?;
    let text = arguments.section("text")?;
    let has_only = |settings: &Settings, key: &str| settings.keys().all(|other| other == key);
    if !has_only(&arguments, "text") || !has_only(&text, "max_length") {
        return Err(module.unsupported("processing_kwargs", "only the text's max_length is"));
    }
    text.count("max_length")
}

impl Prompts {
    pub fn read(model: &Settings) -> Result<Self> {
        let prompts = model.section("prompts")?;
        let prompt = |name: &String| Ok((name.clone(), prompts.text(name)?.unwrap_or_default().to_owned()));
        let saved: BTreeMap<String, String> = prompts.keys().map(prompt).collect::<Result<_>>()?;
        let default = match model.text("default_prompt_name")? {
            Some(name) if saved.contains_key(name) => saved[name].clone(),
            // Every model has these two, if only as empty ones.
            None | Some("query" | "document") => String::new(),
            Some(name) => {
                return Err(model.lacks(&format!("prompt '{name}', which is its default_prompt_name")));
            }
        };
        Ok(Self { default, saved })
    }
}
