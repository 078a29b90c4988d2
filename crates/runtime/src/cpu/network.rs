//! Runs a graph one tile of rows at a time, so that the tile stays in cache through all the layers.

use parking_lot::Mutex;

use super::aligned::{Aligned, LINE};
use super::elementwise::OneNan;
use super::isa::Isa;
use super::linear::{Lookahead, ROW_MULTIPLE, Residence};
use super::step::{Place, Step, copy_rows, stride};
use crate::arena::Request;
use crate::backend::count_rows;
use crate::error::bail;
use crate::graph::Graph;
use crate::{Executable, Result};

/// The arena size to aim for when the weights stay in the level 1 cache beside it.
const SMALL_ARENA: usize = 20 << 10;
/// The arena size to aim for otherwise: enough rows to pay for reading the weights, while the operand of
/// a layer, about half of it, stays in the level 2 cache.
const LARGE_ARENA: usize = 800 << 10;
const MAX_TILE_ROWS: usize = 8 * ROW_MULTIPLE;

pub(super) struct Network {
    isa: Isa,
    steps: Vec<Step>,
    input_width: usize,
    output: Place,
    tile_rows: usize,
    arena_len: usize,
    /// Arenas that no call is using. There are as many as there have been calls at one time.
    idle: Mutex<Vec<Aligned>>,
}

impl Network {
    pub fn new(isa: Isa, graph: &Graph) -> Result<Self> {
        if graph.mixes_rows() {
            bail!(Input, "a graph with attention runs on sequences, not on separate rows");
        }
        let plan_for = |rows: usize| {
            let alignment = LINE * size_of::<f32>();
            graph.plan_arena(&Request { bounds: &[rows], alignment, include_inputs: false }, stride)
        };
        let budget = if graph.bytes() <= SMALL_ARENA { SMALL_ARENA } else { LARGE_ARENA };
        let multiples = budget / plan_for(ROW_MULTIPLE)?.peak_bytes.max(1);
        let tile_rows = (multiples * ROW_MULTIPLE).clamp(ROW_MULTIPLE, MAX_TILE_ROWS);
        let plan = plan_for(tile_rows)?;

        let steps = (0..graph.nodes().len())
            .filter_map(|value| Step::of(isa, graph, &plan, value, Residence::Cached));
        Ok(Self {
            isa,
            steps: steps.collect(),
            input_width: graph.input_width(),
            output: Place::of(graph, &plan, graph.output()),
            tile_rows,
            arena_len: plan.peak_bytes / size_of::<f32>(),
            idle: Mutex::default(),
        })
    }
}

impl Executable for Network {
    fn run(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let width = self.output.width;
        count_rows((self.input_width, width), input, output)?;
        let reused = self.idle.lock().pop();
        let mut arena = reused.unwrap_or_else(|| Aligned::zeroed(self.arena_len));

        let mut tiles = input.chunks(self.tile_rows * self.input_width).peekable();
        for results in output.chunks_mut(self.tile_rows * width) {
            let (input, rows) = (tiles.next().unwrap_or_default(), results.len() / width);
            let mut next_rows = Lookahead::of(tiles.peek().copied().unwrap_or_default());
            for step in &self.steps {
                step.run(self.isa, input, 0..rows, &mut arena, 1, &mut next_rows);
            }
            copy_rows(self.output.tile(input, &arena, rows), width, results, width);
            self.isa.run(OneNan(results));
        }
        self.idle.lock().push(arena);
        Ok(())
    }

    fn arena_bytes(&self) -> usize {
        self.arena_len * size_of::<f32>()
    }

    fn tile_rows(&self) -> usize {
        self.tile_rows
    }

    fn weight_bytes(&self) -> usize {
        self.steps.iter().map(Step::weight_bytes).sum()
    }
}
