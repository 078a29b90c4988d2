//! Everything that a model's small files say, put together as sentence-transformers does.

use serde_json::json;

use super::architecture::Architecture;
use super::folder::{Folder, join};
use super::modules::{self, Module};
use super::settings::Settings;
use crate::encoder::PoolingMode;
use crate::error::bail;
use crate::{Assumption, Result};

pub(super) struct Recipe {
    /// Where the transformer's files are.
    pub path: String,
    pub architecture: Architecture,
    /// `tokenizer_config.json`
    pub tokenizer: Settings,
    /// Whether texts are lower-cased, whatever the tokenizer does.
    pub lowers_case: bool,
    /// The most tokens of a text, if a file says.
    pub longest: Option<usize>,
    pub prompt: String,
    pub modes: Vec<PoolingMode>,
    pub pools_prompt: bool,
    pub head: Vec<Module>,
    /// The leading values of each vector that are kept, if not all.
    pub kept_dimension: Option<usize>,
    pub assumptions: Vec<Assumption>,
}

impl Recipe {
    pub fn read(folder: &mut Folder) -> Result<Self> {
        let listing = modules::list(folder)?;
        let path = listing.as_ref().map(|listing| listing.transformer.clone()).unwrap_or_default();
        let config_name = join(&path, "config.json");
        let Some(mut config) = folder.settings(&config_name)? else {
            bail!(
                Format,
                "there is no {config_name}, so this is not a sentence-transformers model; \
                 give the folder that its save() wrote, or the path of a model file"
            );
        };
        let (module, model) = match listing {
            Some(_) => (
                transformer_settings(folder, &path, &config)?,
                folder.settings_or_none("config_sentence_transformers.json")?,
            ),
            None => (Settings::new("", json!({}))?, Settings::new("", json!({}))?),
        };
        model.only("model_type", "SentenceTransformer")?;
        config.overlay(module.section("config_args")?);
        config.overlay(module.section("config_kwargs")?);
        let architecture = Architecture::read(&config)?;

        let (mut head, mut assumptions) = (Vec::new(), Vec::new());
        let (modes, pools_prompt) = match listing {
            Some(listing) => {
                for (class, path) in listing.head {
                    head.push(Module::read(folder, &class, path)?);
                }
                modules::pooling(folder, &listing.pooling)?
            }
            None => {
                let pooling = "mean pooling and no normalisation, as there is no modules.json";
                assumptions.push(Assumption::Default(pooling.to_owned()));
                (vec![PoolingMode::Mean], true)
            }
        };

        let mut tokenizer = folder.settings_or_none(&join(&path, "tokenizer_config.json"))?;
        let mut arguments = module.section("tokenizer_args")?;
        arguments.overlay(module.section("processor_kwargs")?);
        let lengths = [
            text_length(&module)?,
            arguments.count("model_max_length")?,
            module.count("max_seq_length")?,
            tokenizer.count("model_max_length")?,
        ];
        tokenizer.overlay(arguments);
        Ok(Self {
            path,
            architecture,
            tokenizer,
            lowers_case: module.flag("do_lower_case")?.unwrap_or(false),
            longest: lengths.into_iter().flatten().next(),
            prompt: default_prompt(&model)?,
            modes,
            pools_prompt,
            head,
            kept_dimension: model.count("truncate_dim")?,
            assumptions,
        })
    }
}

/// `sentence_bert_config.json`, which the earliest models named after their architecture.
fn transformer_settings(folder: &mut Folder, path: &str, config: &Settings) -> Result<Settings> {
    let is_early = |name: &&str| matches!(*name, "roberta" | "distilbert" | "camembert" | "xlm-roberta");
    let early = config.text("model_type")?.filter(is_early).unwrap_or("bert");
    let module = match folder.settings(&join(path, "sentence_bert_config.json"))? {
        Some(module) => module,
        None => folder.settings_or_none(&join(path, &format!("sentence_{early}_config.json")))?,
    };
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

/// The maximum length among the arguments that the tokenizer is called with. Any other would change the tokens.
fn text_length(module: &Settings) -> Result<Option<usize>> {
    let arguments = module.section("processing_kwargs")?;
    let text = arguments.section("text")?;
    if arguments.entries().any(|(key, _)| key != "text") || text.entries().any(|(key, _)| key != "max_length")
    {
        return Err(module.unsupported("processing_kwargs", "only the text's max_length is"));
    }
    text.count("max_length")
}

fn default_prompt(model: &Settings) -> Result<String> {
    let Some(name) = model.text("default_prompt_name")? else { return Ok(String::new()) };
    match model.section("prompts")?.text(name)? {
        Some(prompt) => Ok(prompt.to_owned()),
        // Every model has these two, if only as empty ones.
        None if matches!(name, "query" | "document") => Ok(String::new()),
        None => Err(model.lacks(&format!("prompt '{name}', which is its default_prompt_name"))),
    }
}
