//! Compiles a graph for the CPU.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Add;
use std::sync::Arc;

use super::encoder::CpuEncoder;
use super::fused::Features;
use super::interpreter::Interpreter;
use super::some_outputs::SomeOutputs;
use super::switch::CpuSwitch;
use super::trees::CpuForest;
use super::{Cpu, FeatureSource, Network};
use crate::base::{Result, bail};
use crate::ir::forest::Forest;
use crate::ir::{AnyLinear, Graph, Values};
use crate::lowered::Encoder;
use crate::passes::regions;

/// A graph that is ready to run on the CPU, from any number of threads. `Display` names its kernels.
pub struct Executable {
    graph: Arc<Graph>,
    engine: Engine,
    prepared: Prepared,
    needs: CpuNeeds,
}

enum Engine {
    Network(Arc<Network>),
    SomeOutputs(Box<SomeOutputs>),
    Encoder(Box<CpuEncoder>),
    Switch(CpuSwitch),
    Interpreter(Interpreter),
}

/// The memory and the work of an [`Executable`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuNeeds {
    /// The memory that it holds. Unless they are a text model's, weights count twice: in the graph, and as the kernels
    /// read them.
    pub bytes: usize,
    /// The working memory of one call, however many rows that scores.
    pub arena_bytes: usize,
    /// What that would be if no activations shared space.
    pub unshared_bytes: usize,
    /// The rows that it works on at a time.
    pub tile_rows: usize,
    /// The multiply-adds for one row, or as many as would take as long.
    pub work_per_row: usize,
}

impl CpuNeeds {
    /// Working memory that no arena plans.
    pub(super) fn buffers(bytes: usize) -> Self {
        Self { arena_bytes: bytes, unshared_bytes: bytes, ..Self::default() }
    }

    /// The whole tiles of rows that take about `work`, and at least one.
    pub fn rows_within(&self, work: usize) -> usize {
        (work / self.work_per_row.max(1) / self.tile_rows).max(1) * self.tile_rows
    }
}

/// The needs of both, with the tiles of the first.
impl Add for CpuNeeds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            arena_bytes: self.arena_bytes + other.arena_bytes,
            unshared_bytes: self.unshared_bytes + other.unshared_bytes,
            tile_rows: self.tile_rows,
            work_per_row: self.work_per_row + other.work_per_row,
        }
    }
}

/// What a run met that a user may want to know of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The values that were none of their feature's categories.
    pub unknown_categories: usize,
    /// The rows whose text was too long for the model, and was cut short.
    pub truncated_texts: usize,
}

/// Kernels by the address of their weights. A specialised graph shares those weights, and so can share the kernels.
#[derive(Clone)]
pub(super) struct Prepared {
    pub cpu: Cpu,
    networks: HashMap<usize, Arc<Network>>,
    forests: HashMap<usize, Arc<CpuForest>>,
}

impl Prepared {
    fn new(cpu: Cpu) -> Self {
        Self { cpu, networks: HashMap::new(), forests: HashMap::new() }
    }

    pub fn network(&mut self, graph: &Arc<Graph>) -> Result<Arc<Network>> {
        self.network_with(graph, Network::new)
    }

    /// The network for `graph`, which `prepare` makes if it is not known yet.
    pub fn network_with(
        &mut self,
        graph: &Arc<Graph>,
        prepare: impl FnOnce(Cpu, &Arc<Graph>) -> Result<Network>,
    ) -> Result<Arc<Network>> {
        let address = match graph.nodes.iter().rev().find_map(|node| node.op.linear()) {
            Some(AnyLinear::Plain(layer)) => std::ptr::from_ref(layer).addr(),
            Some(AnyLinear::Packed(layer)) => Arc::as_ptr(layer).addr(),
            None => 0,
        };
        if let Some(known) = self.networks.get(&address).filter(|known| known.computes(graph)) {
            return Ok(Arc::clone(known));
        }
        let network = Arc::new(prepare(self.cpu, graph)?);
        self.networks.insert(address, Arc::clone(&network));
        Ok(network)
    }

    pub fn forest(&mut self, forest: &Arc<Forest>) -> Arc<CpuForest> {
        let known = self.forests.entry(Arc::as_ptr(forest).addr());
        Arc::clone(known.or_insert_with(|| CpuForest::new(self.cpu, forest).into()))
    }
}

impl Cpu {
    /// Prepares the kernels for `graph`, and plans their arenas.
    pub fn compile(self, graph: &Arc<Graph>) -> Result<Executable> {
        Executable::new(graph, Prepared::new(self))
    }

    /// Runs every operator on its own, with no tuned kernel. The kernels are tested against this.
    pub fn compile_plain(self, graph: &Arc<Graph>) -> Executable {
        Executable::with(graph, Engine::Interpreter(Interpreter::plain(graph)), Prepared::new(self))
    }
}

impl Executable {
    fn new(graph: &Arc<Graph>, mut prepared: Prepared) -> Result<Self> {
        let engine = if let Some(switch) = graph.switch() {
            Engine::Switch(CpuSwitch::new(prepared.cpu, graph, switch)?)
        } else if regions::is_network(graph) {
            Engine::Network(prepared.network(graph)?)
        } else if let Some(encoder) = Encoder::of(graph)? {
            Engine::Encoder(CpuEncoder::new(&mut prepared, encoder)?.into())
        } else if let Some(network) = SomeOutputs::of(graph, &mut prepared)? {
            Engine::SomeOutputs(network.into())
        } else {
            Engine::Interpreter(Interpreter::tuned(graph, &mut prepared)?)
        };
        Ok(Self::with(graph, engine, prepared))
    }

    fn with(graph: &Arc<Graph>, engine: Engine, prepared: Prepared) -> Self {
        let mut needs = match &engine {
            Engine::Network(network) => network.needs(),
            Engine::SomeOutputs(network) => network.needs(),
            Engine::Encoder(encoder) => encoder.needs(0),
            Engine::Switch(switch) => switch.needs(),
            Engine::Interpreter(interpreter) => interpreter.needs(),
        };
        needs.bytes += graph.bytes();
        Self { graph: Arc::clone(graph), engine, prepared, needs }
    }

    /// Compiles a graph that was made from this one's. The networks and forests that are unchanged share its kernels.
    pub(crate) fn recompile(&self, graph: &Arc<Graph>) -> Result<Self> {
        Self::new(graph, self.prepared.clone())
    }

    /// Fills `output` with whole rows of results. A row's results do not depend on the other rows.
    pub fn run(&self, inputs: &[Values], output: &mut [f32]) -> Result<Tally> {
        self.check(inputs, output.len())?;
        match (&self.engine, inputs) {
            (Engine::Network(network), [Values::F32(input)]) => network.run(input, output),
            (Engine::SomeOutputs(network), [Values::F32(input)]) => network.run(input, output),
            (Engine::Encoder(encoder), _) => return encoder.run(inputs, output),
            (Engine::Switch(switch), _) => return switch.run(inputs, output, Self::run),
            (Engine::Interpreter(interpreter), _) => {
                return interpreter.run(inputs, output, |results| results.singles());
            }
            _ => bail!(Internal, "the inputs do not fit the kernels"),
        }
        Ok(Tally::default())
    }

    /// Whether it has a [`run_sources`](Self::run_sources).
    pub fn takes_sources(&self) -> bool {
        matches!(self.engine, Engine::Network(_))
    }

    /// As [`run`](Self::run), for a network, with a source for each of its features, or one of whole rows.
    pub fn run_sources(&self, sources: &[FeatureSource], output: &mut [f32]) -> Result<()> {
        let (features, rows) = (self.graph.input_width(), output.len() / self.graph.output_width());
        let fits = |source: &FeatureSource| source.values() * sources.len() == rows * features;
        match &self.engine {
            Engine::Network(network)
                if [1, features].contains(&sources.len()) && sources.iter().all(fits) =>
            {
                network.run_sources(sources, output);
                Ok(())
            }
            _ => bail!(Internal, "the features do not fit the kernels"),
        }
    }

    /// Whether it is a network whose layers run as one kernel, on features that come as columns.
    pub fn fuses_columns(&self) -> bool {
        matches!(&self.engine, Engine::Network(own) if own.fused_rows(Features::Columns(&[]), usize::MAX) > 0)
    }

    /// The kernels of its linear layers, as in `avx2 int8`, each with the number of layers that it runs.
    pub fn product_kernels(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        (self.prepared.networks.values())
            .flat_map(|network| network.product_kernels())
            .for_each(|kernel| *counts.entry(kernel).or_default() += 1);
        counts
    }

    /// As [`run`](Self::run), for a graph that [gives f64](Graph::gives_f64).
    pub fn run_f64(&self, inputs: &[Values], output: &mut [f64]) -> Result<Tally> {
        self.check(inputs, output.len())?;
        match &self.engine {
            Engine::Switch(switch) => switch.run(inputs, output, Self::run_f64),
            Engine::Interpreter(interpreter) => interpreter.run(inputs, output, |results| results.floats()),
            _ => bail!(Internal, "the results are f32"),
        }
    }

    /// Checks that the inputs and the room for `results` are the same number of rows.
    fn check(&self, inputs: &[Values], results: usize) -> Result<()> {
        let (wanted, width) = (self.graph.inputs(), self.graph.output_width());
        if inputs.len() != wanted.len() {
            bail!(Input, "the model takes {} inputs, but {} were given", wanted.len(), inputs.len());
        }
        if !results.is_multiple_of(width) {
            bail!(Input, "room for {results} results is not whole rows of {width}");
        }
        let rows = results / width;
        for (position, (node, input)) in wanted.iter().zip(inputs).enumerate() {
            let ((given, len), element, width) = (input.shape(), node.element(), node.width());
            if (given.into(), len) != (element, rows * width) {
                bail!(
                    Input,
                    "input {position} has {len} {given:?} values, not {rows} rows of {width} {element:?}"
                );
            }
        }
        Ok(())
    }

    /// What it takes to [`run`](Self::run).
    pub fn needs(&self) -> CpuNeeds {
        self.needs
    }

    /// Whether it is a text encoder, whose working memory grows with the longest text.
    pub fn reads_texts(&self) -> bool {
        matches!(self.engine, Engine::Encoder(_))
    }

    /// The working memory of a call in which no row's texts have more than `text_bytes` bytes.
    pub fn arena_bytes_for_texts(&self, text_bytes: usize) -> usize {
        if let Engine::Encoder(encoder) = &self.engine { encoder.needs(text_bytes) } else { self.needs }
            .arena_bytes
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.engine {
            Engine::Network(_) => f.write_str("network"),
            Engine::SomeOutputs(_) => f.write_str("network for some outputs"),
            Engine::Encoder(encoder) => encoder.fmt(f),
            Engine::Switch(_) => self.graph.fmt(f),
            Engine::Interpreter(interpreter) => interpreter.fmt(f),
        }
    }
}
