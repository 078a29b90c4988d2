//! Reads `modules.json`, and the settings of the modules that follow the transformer.

use serde_json::Value;

use super::folder::{Folder, join};
use super::ignored;
use super::settings::Settings;
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Result, bail, error};
use crate::ir::{Activation, PoolingMode};

const SUPPORTED: &str =
    "a model must be a Transformer, then Pooling, then any of Dense, LayerNorm, Dropout and Normalize";
/// Each module may cost requests, and real models have up to four.
const MAX_MODULES: usize = 16;

/// The older way to name the pooling: a flag for each of [`PoolingMode::ALL`].
const POOLING_FLAGS: [&str; 6] = [
    "pooling_mode_cls_token",
    "pooling_mode_max_tokens",
    "pooling_mode_mean_tokens",
    "pooling_mode_mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens",
    "pooling_mode_lasttoken",
];

/// The modules of a model, by their paths.
pub(super) struct Listing {
    pub transformer: String,
    pub pooling: String,
    /// The class and the path of each later one.
    pub later: Vec<(String, String)>,
}

/// A module after pooling.
pub(super) enum Module {
    Dense { path: String, outputs: usize, has_bias: bool, activation: Activation, is_residual: bool },
    LayerNorm { path: String },
    Normalize,
}

/// Reads the content of `modules.json`.
pub(super) fn list(entries: Value) -> Result<Listing> {
    let entries = match entries {
        Value::Array(entries) if entries.len() <= MAX_MODULES => entries,
        _ => bail!(Format, "modules.json must be a list of at most {MAX_MODULES} modules"),
    };
    let (mut modules, mut names) = (Vec::new(), Vec::new());
    for (index, entry) in entries.into_iter().enumerate() {
        let entry = Settings::new("modules.json", entry)?;
        let name = entry.text("type")?.ok_or_else(|| entry.lacks("type for one of its modules"))?;
        let path = entry.text("path")?.unwrap_or("");
        if let Some(own_name) = entry.get("name") {
            // sentence-transformers would run only the last module of that name.
            if names.contains(own_name) {
                return Err(entry.unsupported("name", "give each module a name of its own"));
            }
            names.push(own_name.clone());
        }
        entry.refuse_unread(ignored::LISTING)?;
        // The package has moved its classes about, but has kept their names.
        let class = name.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
        match (index, class) {
            (0, Some(class @ "Transformer"))
            | (1, Some(class @ "Pooling"))
            | (2.., Some(class @ ("Dense" | "LayerNorm" | "Normalize"))) => {
                modules.push((class.to_owned(), inner_path(path)?));
            }
            (2.., Some("Dropout")) => {}
            _ => bail!(Format, "the module '{name}' is not supported as module {index}; {SUPPORTED}"),
        }
    }
    let mut modules = modules.into_iter();
    let (Some((_, transformer)), Some((_, pooling))) = (modules.next(), modules.next()) else {
        bail!(Format, "modules.json has no Pooling module; {SUPPORTED}");
    };
    Ok(Listing { transformer, pooling, later: modules.collect() })
}

/// The file chooses these paths, so none may lead out of the model's folder, on any system or in a URL.
fn inner_path(path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ' ');
    let is_name = |part: &&str| part.chars().all(is_plain) && !part.ends_with(['.', ' ']);
    if path.starts_with('/') || !parts.iter().all(is_name) {
        bail!(Format, "modules.json: the path '{path}' is not a plain path inside the model's folder");
    }
    Ok(parts.join("/"))
}

fn required_config(folder: &mut Folder, path: &str) -> Result<Settings> {
    let name = join(path, "config.json");
    folder
        .settings(&name)?
        .ok_or_else(|| error!(Format, "{name} is missing; save or download the model again"))
}

/// The modes, and whether the prompt's tokens are pooled.
pub(super) fn pooling(folder: &mut Folder, path: &str) -> Result<(Vec<PoolingMode>, bool)> {
    let config = required_config(folder, path)?;
    let named = |name: &Value| {
        let mode = PoolingMode::ALL.into_iter().find(|mode| name == <&str>::from(mode));
        let known = || format!("the modes are {}", PoolingMode::ALL.map(<&str>::from).join(", "));
        mode.ok_or_else(|| config.unsupported("pooling_mode", &known()))
    };
    let mut modes = Vec::new();
    match config.get("pooling_mode") {
        Some(Value::Array(names)) if !names.is_empty() => {
            modes = names.iter().map(named).collect::<Result<_>>()?
        }
        Some(name) => modes.push(named(name)?),
        None => {
            for (flag, mode) in POOLING_FLAGS.into_iter().zip(PoolingMode::ALL) {
                modes.extend(config.flag(flag)?.unwrap_or(false).then_some(mode));
            }
        }
    }
    if modes.is_empty() {
        modes.push(PoolingMode::Mean);
    }
    let pools_prompt = config.switch("include_prompt", true)?;
    // Beside `pooling_mode`, the flags are overruled.
    POOLING_FLAGS.iter().for_each(|flag| config.mark_read(flag));
    config.refuse_unread(ignored::MODULE)?;
    Ok((modes, pools_prompt))
}

/// The activation that a class of PyTorch computes, given the class's full name.
pub(super) fn torch_activation(class: &str) -> Option<Activation> {
    Some(match class.strip_prefix("torch.")?.rsplit('.').next()? {
        "Identity" => Activation::Identity,
        "Tanh" => Activation::Tanh,
        "ReLU" => Activation::Relu,
        "GELU" => Activation::Gelu,
        "SiLU" => Activation::Silu,
        "Sigmoid" => Activation::Sigmoid,
        _ => return None,
    })
}

impl Module {
    pub fn read(folder: &mut Folder, class: &str, path: String) -> Result<Self> {
        let config = match class {
            "Dense" => required_config(folder, &path)?,
            _ => folder.settings_or_none(&join(&path, "config.json"))?,
        };
        config.only("module_input_name", "sentence_embedding")?;
        config.only("module_output_name", "sentence_embedding")?;
        let module = match class {
            "Dense" => Self::dense(&config, path)?,
            "LayerNorm" => Self::LayerNorm { path },
            _ => Self::Normalize,
        };
        config.refuse_unread(ignored::MODULE)?;
        Ok(module)
    }

    fn dense(config: &Settings, path: String) -> Result<Self> {
        let function = config.text("activation_function")?.unwrap_or("torch.nn.Tanh");
        let known = "PyTorch's Identity, Tanh, ReLU, GELU, SiLU and Sigmoid are";
        let activation =
            torch_activation(function).ok_or_else(|| config.unsupported("activation_function", known))?;
        Ok(Self::Dense {
            path,
            outputs: config.size("out_features", MAX_OUTPUTS)?,
            has_bias: config.switch("bias", true)?,
            activation,
            is_residual: config.switch("use_residual", false)?,
        })
    }

    pub fn weights_path(&self) -> Option<&str> {
        match self {
            Self::Dense { path, .. } | Self::LayerNorm { path } => Some(path),
            Self::Normalize => None,
        }
    }
}
