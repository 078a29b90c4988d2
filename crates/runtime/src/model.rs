//! One loaded version of a model.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::bail;
use crate::format::{Body, Files, Imported};
use crate::graph::{Graph, Section};
use crate::model_part::{CpuNeeds, ModelPart, Parts};
use crate::script::Script;
use crate::specialize::Specializations;
use crate::{InputSpec, Layout, ModelSpec, Result, Signature, Specialized, Usage, ValueType, Values};

/// A model that is ready to run. It never changes, so whoever holds one keeps that version.
pub struct Model {
    name: String,
    version: String,
    format: &'static str,
    parameters: usize,
    signature: Arc<Signature>,
    parts: Parts,
    needs: CpuNeeds,
    /// Shared by all the versions of this model.
    rows_scored: Arc<AtomicU64>,
    specializations: Specializations,
    specialized_to: Option<String>,
    usages: Vec<Usage>,
}

impl Model {
    /// Imports the `files` that `spec` names.
    pub(crate) fn load(
        spec: &ModelSpec,
        version: String,
        files: Files,
        rows_scored: Arc<AtomicU64>,
    ) -> Result<Self> {
        let Imported { format, body, signature, parameters } = files.import(&spec.options)?;
        let parts = match body {
            Body::Graph(graph) => Parts::of_graph(graph.optimize()),
            Body::Program(program) => Parts::of_program(program, signature.row_width()),
        };
        let needs = parts.whole().cpu_needs()?;
        let (name, signature) = (spec.name().to_owned(), Arc::new(signature));
        Ok(Self {
            name,
            version,
            format,
            parameters,
            signature,
            parts,
            needs,
            rows_scored,
            specializations: Specializations::default(),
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
        self.specializations.get(self, usage)
    }

    pub(crate) fn reduced(
        &self,
        signature: Signature,
        parts: Parts,
        summary: String,
        usage: &Usage,
    ) -> Result<Self> {
        Ok(Self {
            name: self.name.clone(),
            version: self.version.clone(),
            signature: Arc::new(signature),
            needs: parts.whole().cpu_needs()?,
            parts,
            rows_scored: Arc::clone(&self.rows_scored),
            specializations: Specializations::default(),
            specialized_to: Some(summary),
            usages: [&self.usages[..], std::slice::from_ref(usage)].concat(),
            ..*self
        })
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
    /// `output` has room for [`row_width`](Signature::row_width) values a row.
    pub fn run(&self, inputs: &[Values], output: &mut [f32]) -> Result<()> {
        self.whole().run(inputs, output)
    }

    /// The model's signature, with the inputs of `part`: a later part reads what the one before it gives.
    pub fn signature_of(&self, part: &ModelPart) -> Cow<'_, Signature> {
        let Some(graph) = part.graph().filter(|_| part.sections().start > 0) else {
            return Cow::Borrowed(&self.signature);
        };
        let input = InputSpec {
            name: "hidden".to_owned(),
            value_type: ValueType::F32,
            width: graph.input_width(),
            layout: Layout::Rows,
            accepts_missing: false,
        };
        Cow::Owned(Signature {
            inputs: vec![input],
            feature_names: Vec::new(),
            ..Signature::clone(&self.signature)
        })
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

    /// Its steps after the passes, if it is a network that any backend can run.
    pub fn graph(&self) -> Option<&Arc<Graph>> {
        self.whole().graph()
    }

    /// Its steps for a GPU, if it is neither a network nor an encoder, and a GPU can run them all.
    pub fn script(&self) -> Option<&Arc<Script>> {
        self.whole().script(&self.signature)
    }

    /// The [sections](Graph::sections) of its graph, if it has one.
    pub fn sections(&self) -> &[Section] {
        self.parts.sections()
    }

    /// All of its [`sections`](Self::sections), as one part.
    pub fn whole(&self) -> &Arc<ModelPart> {
        self.parts.whole()
    }

    /// A run of its [`sections`](Self::sections). All of them give the model's own graph and CPU weights; fewer
    /// hold a copy of theirs, which [`bytes`](Self::bytes) does not count.
    ///
    /// A GPU knows weights by the identity of their graph, so a range gives the same graph for as long as anyone
    /// holds it. The model itself holds the parts last asked for, up to twice its own weights.
    pub fn part(&self, sections: Range<usize>) -> Result<Arc<ModelPart>> {
        self.parts.get(sections).map_err(|error| error.about(&self.name))
    }

    /// The working memory of one call of [`run`](Self::run), however many rows it scores.
    pub fn arena_bytes(&self) -> usize {
        self.needs.arena_bytes
    }

    /// The host memory that it takes.
    pub fn bytes(&self) -> usize {
        self.needs.bytes
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({}, version {})", self.name, self.version)
    }
}
