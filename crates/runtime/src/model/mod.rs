//! One loaded version of a model, and the cache that holds such versions.

mod cache;
mod explain;
mod part;
mod specialize;
mod text;

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use self::cache::{CachedModel, ModelCache, Outline};
use self::explain::Explanations;
pub use self::part::ModelPart;
use self::part::Parts;
use self::specialize::Specializations;
pub use self::specialize::{Specialized, Usage};
use self::text::Variants;
use crate::base::{ModelSpec, Precision, Result, bail, error};
use crate::cpu::{self, Cpu, CpuNeeds, Executable};
use crate::cuda::GpuModel;
use crate::import::{Files, Imported};
use crate::ir::{Graph, InputSpec, Meaning, Signature, ValueType, Values};
use crate::lowered::{Section, sections};
use crate::passes;

/// A model that is ready to run. It never changes, so whoever holds one keeps that version.
pub struct Model {
    name: String,
    permanent_location: Option<String>,
    version: String,
    format: &'static str,
    parameters: usize,
    signature: Arc<Signature>,
    sections: Vec<Section>,
    whole: Arc<ModelPart>,
    parts: Mutex<Parts>,
    needs: CpuNeeds,
    /// Shared by all the versions of this model.
    rows_scored: Arc<AtomicU64>,
    specializations: Specializations,
    /// Itself in bf16 and in int8, once asked for.
    rounded: [OnceLock<Result<Arc<Self>>>; 2],
    explanations: Explanations,
    variants: Variants,
    specialized_to: Option<String>,
    usages: Vec<Usage>,
}

impl Model {
    /// Imports the `files` that `spec` names.
    pub(crate) fn load(
        spec: &ModelSpec,
        permanent_location: Option<String>,
        version: String,
        files: Files,
        rows_scored: Arc<AtomicU64>,
    ) -> Result<Self> {
        let Imported { format, graph, margins, signature, parameters, text_model } =
            files.import(&spec.options, cpu::evaluate, Cpu::detect().registers())?;
        let explanations = Explanations::new(margins);
        let graph = Arc::new(passes::optimize(graph, cpu::evaluate));
        let executable = Cpu::detect().compile(&graph)?;
        log::debug!("{} runs on the CPU as: {executable}", spec.name());
        let (needs, (sections, whole)) = (executable.needs(), divide(graph, executable, Precision::F32));
        let (name, signature) = (spec.name().to_owned(), Arc::new(signature));
        Ok(Self {
            name,
            permanent_location,
            version,
            format,
            parameters,
            signature,
            sections,
            whole,
            parts: Mutex::default(),
            needs,
            rows_scored,
            specializations: Specializations::default(),
            rounded: Default::default(),
            explanations,
            variants: Variants::of(text_model.map(Arc::new)),
            specialized_to: None,
            usages: Vec::new(),
        })
    }

    /// A model that does less for a query that uses this one so; `None` if nothing can be left out.
    pub fn specialize(&self, usage: Usage) -> Result<Option<Specialized>> {
        let (features, outputs) = (self.signature.features(), usage.outputs.as_deref().unwrap_or(&[0]));
        let has_outputs = outputs.is_sorted_by(|a, b| a < b)
            && outputs.last().is_some_and(|&last| last < self.signature.outputs);
        if [usage.domains.len(), usage.droppable.len()] != [features; 2] || !has_outputs {
            bail!(Internal, "the usage does not fit the model");
        }
        // Contributions compare a row with all the training data, whatever the query's conditions. The models of a
        // switch are closed to the passes that would cut them.
        if self.signature.meaning == Meaning::Contributions || self.whole.graph().switch().is_some() {
            return Ok(None);
        }
        self.specializations.get(self, usage)
    }

    fn reduced(
        &self,
        signature: Signature,
        graph: Arc<Graph>,
        summary: String,
        usage: &Usage,
    ) -> Result<Self> {
        let executable = self.whole.on_cpu()?.recompile(&graph)?;
        Ok(Self {
            signature: Arc::new(signature),
            specialized_to: Some(summary),
            usages: [&self.usages[..], std::slice::from_ref(usage)].concat(),
            ..self.running(graph, executable, self.whole.precision())
        })
    }

    /// The same version of the model, with matrix products that may round this much. Its weights are packed the first
    /// time. A model with trees stays exact, because rounding ahead of a threshold would choose other leaves.
    pub fn at_precision(self: &Arc<Self>, precision: Precision) -> Result<Arc<Self>> {
        let graph = self.whole.graph();
        if precision == Precision::F32 || graph.multiply_adds() == 0 || graph.splits() > 0 {
            return Ok(Arc::clone(self));
        }
        let compile = || {
            let executable = Cpu::detect().with_precision(precision).compile(graph)?;
            let name = ModelSpec::with_option(&self.name, &format!("precision={precision}"));
            Ok(Arc::new(Self { name, ..self.running(Arc::clone(graph), executable, precision) }))
        };
        self.rounded[usize::from(precision == Precision::Int8)].get_or_init(compile).clone()
    }

    /// The same model with other kernels.
    fn running(&self, graph: Arc<Graph>, executable: Executable, precision: Precision) -> Self {
        let (needs, (sections, whole)) = (executable.needs(), divide(graph, executable, precision));
        Self {
            name: self.name.clone(),
            permanent_location: self.permanent_location.clone(),
            version: self.version.clone(),
            signature: Arc::clone(&self.signature),
            needs,
            sections,
            whole,
            parts: Mutex::default(),
            rows_scored: Arc::clone(&self.rows_scored),
            specializations: Specializations::default(),
            rounded: Default::default(),
            explanations: Explanations::new(Err(error!(Internal, "it is not the file's own model"))),
            variants: self.variants.for_other_kernels(),
            specialized_to: None,
            usages: Vec::new(),
            ..*self
        }
    }

    /// If it came from [`specialize`](Self::specialize), what it has kept, as in `3 of 20 features`.
    pub fn specialized_to(&self) -> Option<&str> {
        self.specialized_to.as_deref()
    }

    /// What to [`specialize`](Self::specialize) the file's model by, in turn, to get this one.
    pub fn usages(&self) -> &[Usage] {
        &self.usages
    }

    /// Scores rows on the CPU. `inputs` has the runs of values that the [`Signature`] asks for, in order.
    /// `output` has room for [`output_width`](ModelPart::output_width) values a row.
    pub fn run(&self, inputs: &[Values], output: &mut [f32]) -> Result<()> {
        self.whole().on_cpu()?.run(inputs, output).map(drop)
    }

    /// The model's signature, with the inputs of `part`: a later part reads what the one before it gives.
    pub fn signature_of(&self, part: &ModelPart) -> Cow<'_, Signature> {
        if part.sections().start == 0 {
            return Cow::Borrowed(&self.signature);
        }
        let inputs = vec![InputSpec::new("hidden", ValueType::F32, part.graph().input_width())];
        Cow::Owned(Signature { inputs, feature_names: Vec::new(), ..Signature::clone(&self.signature) })
    }

    /// Whether `part` gives the model's outputs.
    pub fn ends_with(&self, part: &ModelPart) -> bool {
        part.sections().end == self.sections().len()
    }

    /// Counts rows that this model has scored, on any device.
    pub fn count_rows_scored(&self, rows: usize) {
        self.rows_scored.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// The location and options that it was loaded with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its [name](Self::name), but if that has an alias that may move, with the location that the alias stood for.
    pub fn permanent_name(&self) -> String {
        let options = self.name.find('#').map_or("", |start| &self.name[start..]);
        self.permanent_location
            .as_ref()
            .map_or_else(|| self.name.clone(), |location| format!("{location}{options}"))
    }

    /// A hash of the content of its files, and of any files that hold its weights.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The name of the file's format.
    pub fn format(&self) -> &'static str {
        self.format
    }

    /// The number of trained values in the file.
    pub fn parameters(&self) -> usize {
        self.parameters
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Arc<Signature> {
        &self.signature
    }

    /// The GPU's form of `part`, or `None` if a GPU cannot run it. It gives the outputs, without any class after them.
    pub fn on_gpu<'a>(&self, part: &'a ModelPart) -> Option<&'a GpuModel> {
        part.on_gpu(&self.signature)
    }

    /// The shares of a network that can each run on a different device. Other models have none.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// All of its [`sections`](Self::sections), as one part.
    pub fn whole(&self) -> &Arc<ModelPart> {
        &self.whole
    }

    /// What it takes to [`run`](Self::run).
    pub fn cpu_needs(&self) -> CpuNeeds {
        self.needs
    }

    /// The host memory that it takes, at all the precisions that it has been asked for.
    pub fn bytes(&self) -> usize {
        let rounded = self.rounded.iter().filter_map(OnceLock::get).flatten();
        self.needs.bytes
            + self.explanations.bytes()
            + rounded.map(|model| model.needs.bytes - model.whole.graph().bytes()).sum::<usize>()
    }
}

/// Only a network has sections. Any other model runs whole.
fn divide(graph: Arc<Graph>, executable: Executable, precision: Precision) -> (Vec<Section>, Arc<ModelPart>) {
    let sections = if passes::regions::is_network(&graph) { sections(&graph) } else { Vec::new() };
    let whole = ModelPart::new(0..sections.len(), graph, precision, Ok(executable).into());
    (sections, whole.into())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({}, version {})", self.name, self.version)
    }
}
