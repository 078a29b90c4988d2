//! The `predict.*` settings.

use std::any::Any;
use std::fmt;
use std::str::FromStr;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{config_datafusion_err, config_err};
use datafusion::error::Result;
use datafusion_predict_runtime::{Device, Precision};

pub(crate) const DEFAULT_MODEL_CACHE_BYTES: usize = 4 << 30;

/// The `predict.*` settings of a session.
///
/// [`Engine::register`](crate::Engine::register) adds them, and `SET` changes them. To choose values before
/// that, add them to the configuration yourself:
///
/// ```
/// use datafusion::prelude::{SessionConfig, SessionContext};
/// use datafusion_predict::PredictOptions;
///
/// let mut config = SessionConfig::new().with_option_extension(PredictOptions::default());
/// config.options_mut().set("predict.gpu_fallback", "false")?;
/// datafusion_predict::register(&SessionContext::new_with_config(config))?;
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Clone, Debug)]
pub struct PredictOptions {
    pub(crate) device: Device,
    pub(crate) gpu_fallback: bool,
    pub(crate) gpu_memory_limit: Size,
    pub(crate) model_cache_size: Size,
    pub(crate) optimize: bool,
    pub(crate) assume_relu: bool,
    pub(crate) precision: Precision,
    pub(crate) recall: f64,
    fixed: FixedSizes,
}

/// The sizes that the program has set on the engine's builder.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FixedSizes {
    pub model_cache: Option<usize>,
    pub gpu_memory: Option<usize>,
}

impl Default for PredictOptions {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            gpu_fallback: true,
            gpu_memory_limit: Size(None),
            model_cache_size: Size(Some(DEFAULT_MODEL_CACHE_BYTES)),
            optimize: true,
            assume_relu: false,
            precision: Precision::F32,
            recall: 1.0,
            fixed: FixedSizes::default(),
        }
    }
}

impl PredictOptions {
    /// The session's settings, or the defaults if it has none.
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    /// Makes `SHOW` give these sizes, and `SET` refuse others.
    pub(crate) fn with_fixed(self, fixed: FixedSizes) -> Self {
        let model_cache_size = Size(fixed.model_cache.or(self.model_cache_size.0));
        Self {
            model_cache_size,
            gpu_memory_limit: Size(fixed.gpu_memory.or(self.gpu_memory_limit.0)),
            fixed,
            ..self
        }
    }
}

impl ConfigExtension for PredictOptions {
    const PREFIX: &'static str = "predict";
}

/// Written out because `extensions_options!` lists its keys without the prefix, which breaks `SHOW`.
impl ExtensionOptions for PredictOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        fn parse<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T> {
            let parsed = value.trim().to_ascii_lowercase().parse();
            parsed.map_err(|_| config_datafusion_err!("predict.{key} must be {expected}, not '{value}'"))
        }
        let flag = || parse(key, value, "true or false");
        let size = |fixed: Option<usize>| match parse(
            key,
            value,
            "a size such as '512M' or '4G', or 'unlimited'",
        )? {
            Size(size) if fixed.is_some() && size != fixed => {
                config_err!("the program has fixed predict.{key} at {}", Size(fixed))
            }
            size => Ok(size),
        };
        match key {
            "device" => self.device = parse(key, value, "auto, cpu, cuda or cuda:N")?,
            "gpu_fallback" => self.gpu_fallback = flag()?,
            "gpu_memory_limit" => self.gpu_memory_limit = size(self.fixed.gpu_memory)?,
            "model_cache_size" => self.model_cache_size = size(self.fixed.model_cache)?,
            "optimize" => self.optimize = flag()?,
            "assume_relu" => self.assume_relu = flag()?,
            "precision" => self.precision = parse(key, value, "f32, bf16 or int8")?,
            "recall" => {
                let expected = "a number above 0 and at most 1";
                self.recall = match parse(key, value, expected)? {
                    recall if recall > 0.0 && recall <= 1.0 => recall,
                    _ => return config_err!("predict.{key} must be {expected}, not '{value}'"),
                }
            }
            _ => {
                let known: Vec<String> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!("unknown setting predict.{key}; the settings are {}", known.join(", "));
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key: &str, value: &dyn fmt::Display, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.to_string()),
            description,
        };
        vec![
            entry(
                "device",
                &self.device,
                "Where models and distances run: `auto` (by measured cost), `cpu`, `cuda` or `cuda:N`. \
                 `cuda` moves every operator that can move.",
            ),
            entry(
                "gpu_fallback",
                &self.gpu_fallback,
                "Whether work meant for a missing, full or failing GPU runs on the CPU. If `false`, it is an error.",
            ),
            entry(
                "gpu_memory_limit",
                &self.gpu_memory_limit,
                "The most memory that the engine takes on each GPU, cached weights and tables included.",
            ),
            entry(
                "model_cache_size",
                &self.model_cache_size,
                "The most memory that the engine's idle models take. A running query keeps its models regardless.",
            ),
            entry(
                "optimize",
                &self.optimize,
                "Whether queries and models are rewritten together, and searches get their own operators.",
            ),
            entry(
                "assume_relu",
                &self.assume_relu,
                "Whether a safetensors network has ReLU between its layers and nothing after the last, where its file \
                 and options do not say. If `false`, such a network is refused.",
            ),
            entry(
                "precision",
                &self.precision,
                "The most that the matrix products of networks and encoders may round: `f32`, `bf16` or `int8`.",
            ),
            entry(
                "recall",
                &self.recall,
                "Below 1, a search may use an index, and aims to find this share of the true neighbours.",
            ),
        ]
    }
}

/// The bytes in a size such as `512M`, `1.5G` or `1000`, if `text` is one and is not zero. Units are powers of 1024.
pub fn parse_size(text: &str) -> Option<usize> {
    text.trim().to_ascii_lowercase().parse::<Size>().ok()?.0.filter(|bytes| (1..usize::MAX).contains(bytes))
}

/// A number of bytes, or no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub Option<usize>);

const UNITS: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

impl FromStr for Size {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if text == "unlimited" {
            return Ok(Self(None));
        }
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
        let (_, shift) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).ok_or(())?;
        let number: f64 = number.trim().parse().map_err(drop)?;
        if number.is_sign_negative() {
            return Err(());
        }
        Ok(Self(Some((number * (1u64 << shift) as f64) as usize)))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(bytes) = self.0.map(|bytes| bytes as u64) else {
            return f.write_str("unlimited");
        };
        let exact = UNITS.iter().find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift);
        let (unit, shift) = exact.unwrap_or(&("", 0));
        write!(f, "{}{unit}", bytes >> shift)
    }
}
