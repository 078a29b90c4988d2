//! Importers: one for each model format, which is told from a file's content. Each gives a [`Graph`], and knows no backend.

mod booster;
mod catboost;
pub(crate) mod encoder;
mod family;
mod files;
mod foreign;
mod lightgbm;
pub(crate) mod mlflow;
mod onnx;
mod safetensors;
mod sklearn;
mod xgboost;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::encoder::gather as gather_encoder;
pub(crate) use self::files::Files;
use crate::base::{Options, Result};
use crate::ir::{Evaluator, Graph, Signature, TextModel};

/// The number of leading bytes that [`check_start`] wants.
pub(crate) const START_BYTES: u64 = 512;

/// The formats, as errors list them.
const SUPPORTED: &str = "the supported formats are safetensors, ONNX, scikit-learn (skops), XGBoost (JSON or UBJSON), \
                         LightGBM (text) and CatBoost (cbm)";

/// The content of the files that a model keeps its weights in, by the names that it gives them.
pub(crate) type SideFiles = BTreeMap<String, Vec<u8>>;

pub(crate) struct Imported {
    pub format: &'static str,
    pub graph: Graph,
    /// The same model as far as its scores before the link function, or why it has none.
    pub margins: Result<Graph>,
    pub signature: Signature,
    pub parameters: usize,
    /// For a transformer, the parts that give the graphs for its other tasks and prompts.
    pub text_model: Option<TextModel>,
}

impl Imported {
    /// Applies the option `output=none`.
    fn with_output(self, options: &Options) -> Result<Self> {
        if !options.drops_link()? {
            return Ok(self);
        }
        let graph = self.margins.clone()?;
        Ok(Self { signature: self.signature.unlinked(graph.output_width()), graph, ..self })
    }
}

#[derive(Clone, Copy)]
enum Format {
    Safetensors,
    XGBoost,
    LightGbm,
    CatBoost,
    Onnx,
    Skops,
}

impl Format {
    /// Looks at no more than [`START_BYTES`], so that a file's start and the whole file get the same answer.
    fn of(bytes: &[u8]) -> Result<Self> {
        match &bytes[..bytes.len().min(START_BYTES as usize)] {
            start if sklearn::recognises(start) => Ok(Self::Skops),
            start if catboost::recognises(start) => Ok(Self::CatBoost),
            start if safetensors::recognises(start) => Ok(Self::Safetensors),
            start if xgboost::recognises(start) => Ok(Self::XGBoost),
            start if lightgbm::recognises(start) => Ok(Self::LightGbm),
            start if onnx::recognises(start) => Ok(Self::Onnx),
            start => Err(foreign::describe(start)),
        }
    }
}

/// Refuses a file that cannot be a model, from its first bytes and its length. Returns the number of leading
/// bytes that [`check_header`] wants.
pub(crate) fn check_start(start: &[u8], file_bytes: u64) -> Result<usize> {
    match Format::of(start)? {
        Format::Safetensors => safetensors::header_end(start, file_bytes),
        _ => Ok(0),
    }
}

/// Refuses a model that is past a limit or cannot be built, before its weights are read, if its format has a
/// header.
pub(crate) fn check_header(start: &[u8], file_bytes: u64, options: &Options) -> Result<()> {
    match Format::of(start)? {
        Format::Safetensors => safetensors::check_header(start, file_bytes, options),
        _ => Ok(()),
    }
}

/// The names of the [`SideFiles`] that a model file needs, as paths from the model's folder.
pub(crate) fn side_files(bytes: &[u8]) -> Result<BTreeSet<&str>> {
    match Format::of(bytes)? {
        Format::Onnx => onnx::side_files(bytes),
        _ => Ok(BTreeSet::new()),
    }
}

fn import(bytes: &[u8], side_files: &SideFiles, options: &Options, evaluate: Evaluator) -> Result<Imported> {
    check_start(bytes, bytes.len() as u64)?;
    match Format::of(bytes)? {
        Format::Safetensors => safetensors::import(bytes, options),
        Format::XGBoost => xgboost::import(bytes, options)?.with_output(options),
        Format::LightGbm => lightgbm::import(bytes, options)?.with_output(options),
        Format::CatBoost => catboost::import(bytes, options)?.with_output(options),
        Format::Skops => sklearn::import(bytes, options)?.with_output(options),
        Format::Onnx => onnx::import(bytes, side_files, options, evaluate)?.with_output(options),
    }
}
