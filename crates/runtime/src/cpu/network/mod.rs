//! Runs a network in its arena.
//!
//! Separate rows go a tile at a time, so that the tile stays in cache through all the layers.

mod texts;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use self::texts::TokensRead;
use super::elementwise::OneNan;
use super::fused::{Features, FusedLayers};
use super::isa::Isa;
use super::linear::{ROW_MULTIPLE, Residence};
use super::lookahead::Lookahead;
use super::one_query::OneQuery;
use super::step::{NodeKernel, Place, SCRATCH_ROWS, copy_rows, scratch_of, stride};
use super::transpose::transpose_on;
use super::{Cpu, CpuNeeds, FeatureSource};
use crate::base::aligned::{Aligned, LINE};
use crate::base::limits::MAX_ENCODER_ARENA_BYTES;
use crate::base::{Result, bail};
use crate::ir::{Graph, Op};
use crate::lowered::arena::{ArenaPlan, Request};
use crate::lowered::plan_arena;

/// The arena size to aim for when the weights stay in the level 1 cache beside it.
const SMALL_ARENA: usize = 20 << 10;
/// The arena size to aim for otherwise: enough rows to pay for reading the weights, while the operand of
/// a layer, about half of it, stays in the level 2 cache.
const LARGE_ARENA: usize = 800 << 10;
const MAX_TILE_ROWS: usize = 8 * ROW_MULTIPLE;

/// The tokens in a block, unless one text is longer. The sixteen usual texts of one call nearly always fit, so that
/// the weights are not read again for a few left over.
pub(super) const BLOCK_TOKENS: usize = 30 * ROW_MULTIPLE;
/// An arena for texts is planned for this many tokens. Every value grows with them, so a block multiplies the plan's offsets.
const PLANNED_TOKENS: usize = 16;

/// A graph of dense operators that is ready to run, from any number of threads.
pub struct Network {
    isa: Isa,
    graph: Arc<Graph>,
    steps: Vec<NodeKernel>,
    /// The first steps as one kernel, and the place of its result.
    fused: Option<(FusedLayers, Place)>,
    /// A quicker form of the last attention, once it has been asked for, if the graph allows one.
    one_query: OnceLock<Option<OneQuery>>,
    output: Place,
    /// The rows of a tile that is not fused. `plan` is for as many, or with fused layers for [`MAX_TILE_ROWS`].
    tile_rows: usize,
    plan: ArenaPlan,
    /// Arenas of the usual size that no call is using. There are as many as there have been calls at one time.
    idle: Mutex<Vec<Aligned>>,
}

fn plan(cpu: Cpu, graph: &Graph, rows: usize) -> Result<ArenaPlan> {
    let request = Request { bounds: &[rows; 2], alignment: LINE * size_of::<f32>(), include_inputs: false };
    plan_arena(graph, &request, stride, |id| scratch_of(cpu, graph, id))
}

impl Network {
    /// For [`run`](Self::run).
    pub(crate) fn new(cpu: Cpu, graph: &Arc<Graph>) -> Result<Self> {
        if graph.nodes.iter().any(|node| matches!(node.op, Op::Attention(_) | Op::Rotate(_))) {
            bail!(Internal, "attention runs on texts, not on separate rows");
        }
        let budget = if graph.bytes() <= SMALL_ARENA { SMALL_ARENA } else { LARGE_ARENA };
        let multiples = budget / plan(cpu, graph, ROW_MULTIPLE)?.peak_bytes.max(1);
        let tile_rows = (multiples * ROW_MULTIPLE).clamp(ROW_MULTIPLE, MAX_TILE_ROWS);
        let Some(layers) = FusedLayers::of(cpu, graph) else {
            return Self::planned(cpu, graph, tile_rows, Residence::Cached);
        };
        let network = Self::planned(cpu, graph, MAX_TILE_ROWS, Residence::Cached)?;
        let result = Place::of(graph, &network.plan, layers.operators());
        Ok(Self { fused: Some((layers, result)), tile_rows, ..network })
    }

    /// For [`run_texts`](Self::run_texts), on texts of up to `longest` tokens.
    pub fn for_texts(cpu: Cpu, graph: &Arc<Graph>, longest: usize) -> Result<Self> {
        let (limit, bytes) =
            (MAX_ENCODER_ARENA_BYTES, plan(cpu, graph, PLANNED_TOKENS)?.peak_bytes * scale_for(longest));
        if bytes > limit {
            bail!(
                Limit,
                "{} tokens need {bytes} bytes of working memory; the limit is {limit}",
                longest.max(BLOCK_TOKENS)
            );
        }
        Self::planned(cpu, graph, PLANNED_TOKENS, Residence::Streamed)
    }

    fn planned(cpu: Cpu, graph: &Arc<Graph>, tile_rows: usize, residence: Residence) -> Result<Self> {
        let plan = plan(cpu, graph, tile_rows)?;
        let (steps, output) =
            (NodeKernel::all(cpu, graph, &plan, residence), Place::of(graph, &plan, graph.output()));
        Ok(Self {
            isa: cpu.isa,
            graph: Arc::clone(graph),
            steps,
            fused: None,
            one_query: OnceLock::new(),
            output,
            tile_rows,
            plan,
            idle: Mutex::default(),
        })
    }

    /// Whether `graph` has the same operators, whatever the shapes of their values.
    pub(super) fn computes(&self, graph: &Graph) -> bool {
        let (own, other) = (&self.graph.nodes, &graph.nodes);
        own.len() == other.len()
            && own
                .iter()
                .zip(other)
                .all(|(a, b)| (&a.op, &a.inputs, a.width()) == (&b.op, &b.inputs, b.width()))
    }

    /// Reads whole rows of features, and fills `output` with as many rows of results.
    ///
    /// A result that is not a number is always [`f32::NAN`]. Processors differ in the sign that they give a NaN, and
    /// DataFusion sorts the two signs to opposite ends.
    pub(crate) fn run(&self, input: &[f32], output: &mut [f32]) {
        self.run_sources(&[FeatureSource::F32(input)], output);
    }

    /// As [`run`](Self::run). Features are converted, and columns become rows, a tile at a time, in cache.
    pub(super) fn run_sources(&self, sources: &[FeatureSource], output: &mut [f32]) {
        let (width, features, mut arena) = (self.output.width, self.graph.input_width(), self.arena(1, true));
        let (rows, per_row) = (output.len() / width, features / sources.len());
        let layout = if sources.len() > 1 { Features::Columns(&[]) } else { Features::Rows(&[]) };
        let tile_rows = self.tile_rows.max(self.fused_rows(layout, MAX_TILE_ROWS));
        let values_of =
            |tile: usize| rows.min(tile * tile_rows) * per_row..rows.min((tile + 1) * tile_rows) * per_row;
        let (tiles, tile_values) = (output.chunks_mut(tile_rows * width).enumerate(), values_of(0).len());
        if let [source] = sources {
            let mut room = source.room(tile_values);
            for (tile, results) in tiles {
                let (input, next) =
                    (source.read(values_of(tile), &mut room), source.memory(values_of(tile + 1)));
                self.run_tile((input, Features::Rows(input)), results, &mut arena, Lookahead::of(next));
            }
        } else {
            let mut rooms: Vec<_> = sources.iter().map(|source| source.room(tile_values)).collect();
            let mut input = Aligned::zeroed(tile_values * features);
            for (tile, results) in tiles {
                let columns =
                    sources.iter().zip(&mut rooms).map(|(own, room)| own.read(values_of(tile), room));
                let columns: Vec<_> = columns.collect();
                let fused = self.fused_rows(Features::Columns(&columns), results.len() / width);
                let rest: Vec<_> = columns.iter().map(|column| &column[fused..]).collect();
                transpose_on(self.isa, &rest, &mut input[fused * features..], features);
                let next: Vec<_> = sources.iter().map(|source| source.memory(values_of(tile + 1))).collect();
                self.run_tile(
                    (&input, Features::Columns(&columns)),
                    results,
                    &mut arena,
                    Lookahead::of_each(&next),
                );
            }
        }
        self.idle.lock().push(arena);
    }

    /// How many of a tile's first rows go through the fused layers.
    pub(super) fn fused_rows(&self, features: Features, rows: usize) -> usize {
        self.fused.as_ref().map_or(0, |(layers, _)| layers.rows_taken(features, rows))
    }

    /// The [fused rows](Self::fused_rows) are read from `features`, and the others from `input`.
    fn run_tile(
        &self,
        (input, features): (&[f32], Features),
        results: &mut [f32],
        arena: &mut [f32],
        mut next_rows: Lookahead,
    ) {
        let (width, rows) = (self.output.width, results.len() / self.output.width);
        let (mut steps, fused) = (&self.steps[..], self.fused_rows(features, rows));
        if let Some((layers, result)) = self.fused.as_ref().filter(|_| fused > 0) {
            // The other rows go first, because their activations may lie where the fused rows' results will.
            for step in
                steps.split_off(..layers.operators()).unwrap_or_default().iter().filter(|_| fused < rows)
            {
                step.run(self.isa, input, fused..rows, arena, 1, &mut next_rows);
            }
            let (planned, scratch) = arena.split_at_mut(arena.len() - layers.scratch_len());
            let output = (&mut planned[result.offset.unwrap_or(0)..], result.stride);
            layers.run((features, fused), output, scratch, &mut next_rows);
        }
        for step in steps {
            step.run(self.isa, input, 0..rows, arena, 1, &mut next_rows);
        }
        copy_rows(self.output.tile(input, arena, rows), width, results, width);
        self.isa.run(OneNan(results));
    }

    fn arena(&self, scale: usize, is_usual: bool) -> Aligned {
        let reused = is_usual.then(|| self.idle.lock().pop()).flatten();
        reused.unwrap_or_else(|| Aligned::zeroed(self.arena_bytes() / size_of::<f32>() * scale))
    }

    /// The planned activations, and then the working values of the fused layers.
    fn arena_bytes(&self) -> usize {
        self.plan.peak_bytes + self.fused.as_ref().map_or(0, |fused| fused.0.scratch_len() * size_of::<f32>())
    }

    pub(super) fn output_width(&self) -> usize {
        self.output.width
    }

    /// The kernel of each of its matrix products.
    pub(super) fn product_kernels(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(|step| step.product_kernel(self.isa))
    }

    pub(super) fn needs(&self) -> CpuNeeds {
        CpuNeeds {
            bytes: self.steps.iter().map(NodeKernel::weight_bytes).sum::<usize>()
                + self.one_query.get().into_iter().flatten().map(OneQuery::bytes).sum::<usize>()
                + self.fused.as_ref().map_or(0, |fused| fused.0.bytes()),
            arena_bytes: self.arena_bytes(),
            unshared_bytes: self.plan.naive_bytes + self.arena_bytes() - self.plan.peak_bytes,
            tile_rows: if self.fused.is_some() { MAX_TILE_ROWS } else { self.tile_rows },
            work_per_row: self.graph.multiply_adds(),
        }
    }

    /// The packed weights, and the arena for a block of this many tokens.
    pub fn needs_for_tokens(&self, tokens: usize) -> CpuNeeds {
        let [arena_bytes, unshared_bytes] =
            [self.plan.peak_bytes, self.plan.naive_bytes].map(|bytes| bytes * scale_for(tokens));
        CpuNeeds { arena_bytes, unshared_bytes, work_per_row: 0, ..self.needs() }
    }
}

/// How many times the planned arena a block of this many tokens takes.
fn scale_for(tokens: usize) -> usize {
    tokens.max(BLOCK_TOKENS).next_multiple_of(SCRATCH_ROWS).div_ceil(PLANNED_TOKENS)
}
