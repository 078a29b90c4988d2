//! Runs of a model's sections, for a model that is divided between devices.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::cpu::Cpu;
use crate::encoder::Encoder;
use crate::error::bail;
use crate::graph::{Graph, Section};
use crate::outputs::Outputs;
use crate::program::Program;
use crate::script::{Builder, Script};
use crate::{Backend, Executable, Result, Signature, Values};

/// How many times over a model keeps its weights in parts that nobody is using. Two copies hold any one way of
/// dividing it, or two that queries alternate between.
const RETAINED_COPIES: usize = 2;

/// All of a [`Model`](crate::Model), or consecutive sections of a network, which run as a graph of their own.
pub struct ModelPart {
    sections: Range<usize>,
    output_width: usize,
    body: Body,
}

enum Body {
    /// Prepared for the CPU on first use, because a part that runs on a GPU never needs that.
    Graph(Arc<Graph>, OnceLock<Result<Box<dyn Executable>>>),
    /// With its script, which is written when a GPU first asks for it.
    Program(Arc<dyn Program>, OnceLock<Option<Arc<Script>>>),
}

impl ModelPart {
    fn of_graph(sections: Range<usize>, graph: Arc<Graph>) -> Self {
        Self { sections, output_width: graph.output_width(), body: Body::Graph(graph, OnceLock::new()) }
    }

    /// Which of the model's sections it spans.
    pub fn sections(&self) -> Range<usize> {
        self.sections.clone()
    }

    /// Its steps, if it is a network that any backend can run.
    pub fn graph(&self) -> Option<&Arc<Graph>> {
        match &self.body {
            Body::Graph(graph, _) => Some(graph),
            Body::Program(..) => None,
        }
    }

    pub(crate) fn program(&self) -> Option<&Arc<dyn Program>> {
        match &self.body {
            Body::Graph(..) => None,
            Body::Program(program, _) => Some(program),
        }
    }

    /// Itself, if it is a text encoder.
    pub fn encoder(&self) -> Option<Arc<Encoder>> {
        Arc::clone(self.program()?).encoder()
    }

    /// `signature` is the same each time. The script gives the outputs, without any class after them.
    pub(crate) fn script(&self, signature: &Signature) -> Option<&Arc<Script>> {
        let Body::Program(program, script) = &self.body else { return None };
        let write = || {
            let (mut builder, features) = Builder::new(&signature.inputs);
            let outputs = program.script(&mut builder, &features)?;
            builder.finish(&outputs[..signature.outputs], program.gives_f64()).map(Arc::new)
        };
        script.get_or_init(write).as_ref()
    }

    /// The number of values that it gives for a row.
    pub fn output_width(&self) -> usize {
        self.output_width
    }

    /// Scores rows on the CPU, from the inputs that [`Model::signature_of`](crate::Model::signature_of) asks for.
    pub fn run(&self, inputs: &[Values], output: &mut [f32]) -> Result<()> {
        match (&self.body, inputs) {
            (Body::Program(program, _), _) => program.run(inputs, Outputs::F32(output)),
            (Body::Graph(graph, prepared), [Values::F32(rows)]) => on_cpu(graph, prepared)?.run(rows, output),
            _ => bail!(Input, "a network takes one input of f32 rows"),
        }
    }

    /// Whether the training library computes its results in f64, which [`run_f64`](Self::run_f64) keeps.
    pub fn gives_f64(&self) -> bool {
        self.program().is_some_and(|program| program.gives_f64())
    }

    /// As [`run`](Self::run), for a part that [gives f64](Self::gives_f64).
    pub fn run_f64(&self, inputs: &[Values], output: &mut [f64]) -> Result<()> {
        match self.program().filter(|program| program.gives_f64()) {
            Some(program) => program.run(inputs, Outputs::F64(output)),
            None => bail!(Internal, "the model's results are f32"),
        }
    }

    /// The size of one row's results.
    pub fn output_bytes(&self) -> usize {
        self.output_width * if self.gives_f64() { size_of::<f64>() } else { size_of::<f32>() }
    }

    /// The multiply-adds for one row, or as many as would take as long.
    pub fn work_per_row(&self) -> usize {
        match &self.body {
            Body::Program(program, _) => program.work_per_row(),
            Body::Graph(graph, _) => graph.multiply_adds(),
        }
    }

    /// What it takes to [`run`](Self::run). Asking prepares a network for the CPU.
    pub fn cpu_needs(&self) -> Result<CpuNeeds> {
        Ok(match &self.body {
            Body::Program(program, _) => CpuNeeds {
                bytes: program.bytes(),
                arena_bytes: program.working_bytes(),
                tile_rows: program.tile_rows(),
                work_per_row: self.work_per_row(),
            },
            Body::Graph(graph, prepared) => {
                let executable = on_cpu(graph, prepared)?;
                CpuNeeds {
                    bytes: graph.bytes() + executable.weight_bytes(),
                    arena_bytes: executable.arena_bytes(),
                    tile_rows: executable.tile_rows(),
                    work_per_row: self.work_per_row(),
                }
            }
        })
    }

    fn graph_bytes(&self) -> usize {
        self.graph().map_or(0, |graph| graph.bytes())
    }
}

fn on_cpu<'a>(
    graph: &Arc<Graph>,
    prepared: &'a OnceLock<Result<Box<dyn Executable>>>,
) -> Result<&'a dyn Executable> {
    prepared.get_or_init(|| Cpu::detect().prepare(graph)).as_deref().map_err(Clone::clone)
}

/// The memory and the work of a [`ModelPart`] on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuNeeds {
    /// What it holds. A network has its weights twice: in the graph, and packed.
    pub bytes: usize,
    /// The working memory of one call, however many rows that scores.
    pub arena_bytes: usize,
    /// The rows that it works on at a time.
    pub tile_rows: usize,
    /// The multiply-adds for one row, or as many as would take as long.
    pub work_per_row: usize,
}

impl CpuNeeds {
    /// The whole tiles of rows that take about `work`, and at least one.
    pub fn rows_within(&self, work: usize) -> usize {
        (work / self.work_per_row.max(1) / self.tile_rows).max(1) * self.tile_rows
    }
}

/// Its steps.
impl fmt::Display for ModelPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Graph(graph, _) => graph.fmt(f),
            Body::Program(program, _) => program.fmt(f),
        }
    }
}

impl fmt::Debug for ModelPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ModelPart({:?}: {self})", self.sections)
    }
}

/// The parts of one model.
pub(crate) struct Parts {
    sections: Vec<Section>,
    whole: Arc<ModelPart>,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    /// A graph may outlive its part, in a pipeline.
    alive: HashMap<Range<usize>, (Weak<ModelPart>, Weak<Graph>)>,
    /// The least recently asked for comes first.
    retained: VecDeque<Arc<ModelPart>>,
}

impl Parts {
    pub fn of_graph(graph: Graph) -> Self {
        let sections = graph.sections();
        let whole = Arc::new(ModelPart::of_graph(0..sections.len(), Arc::new(graph)));
        Self { sections, whole, made: Mutex::default() }
    }

    /// A program has no sections: it runs whole.
    pub fn of_program(program: Box<dyn Program>, output_width: usize) -> Self {
        let whole = Arc::new(ModelPart {
            sections: 0..0,
            output_width,
            body: Body::Program(program.into(), OnceLock::new()),
        });
        Self { sections: Vec::new(), whole, made: Mutex::default() }
    }

    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    pub fn whole(&self) -> &Arc<ModelPart> {
        &self.whole
    }

    pub fn get(&self, range: Range<usize>) -> Result<Arc<ModelPart>> {
        if range == self.whole.sections {
            return Ok(Arc::clone(&self.whole));
        }
        let (nodes, whole) = match (self.sections.get(range.clone()), self.whole.graph()) {
            (Some([only]), Some(whole)) => (only.nodes.clone(), whole),
            (Some([first, .., last]), Some(whole)) => (first.nodes.start..last.nodes.end, whole),
            _ => bail!(Input, "{range:?} is not a run of the model's {} sections", self.sections.len()),
        };
        let mut made = self.made.lock();
        let (part, graph) = made.alive.get(&range).cloned().unwrap_or_default();
        let part = part.upgrade().unwrap_or_else(|| {
            let graph = graph.upgrade().unwrap_or_else(|| Arc::new(whole.extract(nodes)));
            Arc::new(ModelPart::of_graph(range, graph))
        });
        made.remember(&part, RETAINED_COPIES * whole.bytes());
        Ok(part)
    }
}

impl Made {
    fn remember(&mut self, part: &Arc<ModelPart>, most_bytes: usize) {
        self.retained.retain(|other| !Arc::ptr_eq(other, part));
        self.retained.push_back(Arc::clone(part));
        let mut bytes: usize = self.retained.iter().map(|part| part.graph_bytes()).sum();
        while bytes > most_bytes
            && let Some(oldest) = self.retained.pop_front()
        {
            bytes -= oldest.graph_bytes();
        }
        self.alive.retain(|_, (_, graph)| graph.strong_count() > 0);
        self.alive.insert(
            part.sections(),
            (Arc::downgrade(part), part.graph().map(Arc::downgrade).unwrap_or_default()),
        );
    }
}
