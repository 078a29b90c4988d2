//! Runs a graph one tile of rows at a time, so that the tile stays in cache through all the layers.

use parking_lot::Mutex;

use super::Tile;
use super::aligned::{Aligned, LINE};
use super::elementwise::{Activate, Combine, OneNan, ScaleAndShift};
use super::isa::Isa;
use super::linear::{Lookahead, MatrixProduct, PackedLinear, ROW_MULTIPLE};
use super::narrow::{self, DotProducts, NarrowLinear};
use super::rowwise::{LayerNorm, Softmax};
use crate::arena::Request;
use crate::backend::count_rows;
use crate::graph::{Activation, BinaryOp, Graph, Op};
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

struct Step {
    kernel: Kernel,
    activation: Activation,
    operands: Vec<Place>,
    result: Place,
}

enum Kernel {
    Fill(Vec<f32>),
    Linear(PackedLinear),
    Narrow(NarrowLinear),
    Copy,
    Affine { scale: Vec<f32>, shift: Vec<f32> },
    Binary(BinaryOp),
    LayerNorm { epsilon: f32 },
    Softmax { log: bool },
}

/// Where a value's rows are.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    /// In the arena, or `None` for the caller's input.
    offset: Option<usize>,
    width: usize,
    stride: usize,
}

/// The distance between rows in the arena: whole vectors, and never a large power of two, which would put the
/// rows of a block in the same cache set.
fn stride(width: usize) -> usize {
    match width.next_multiple_of(LINE) {
        _ if width <= narrow::MAX_OUTPUTS => width,
        padded if padded.is_multiple_of(256) => padded + LINE,
        padded => padded,
    }
}

impl Network {
    pub fn new(isa: Isa, graph: &Graph) -> Result<Self> {
        let plan_for = |rows: usize| {
            let alignment = LINE * size_of::<f32>();
            graph.plan_arena(&Request { bounds: &[rows], alignment, include_inputs: false }, stride)
        };
        let budget = if graph.bytes() <= SMALL_ARENA { SMALL_ARENA } else { LARGE_ARENA };
        let multiples = budget / plan_for(ROW_MULTIPLE)?.peak_bytes.max(1);
        let tile_rows = (multiples * ROW_MULTIPLE).clamp(ROW_MULTIPLE, MAX_TILE_ROWS);
        let plan = plan_for(tile_rows)?;

        let place = |value: usize| {
            let offset = plan.offsets[value].map(|bytes| bytes / size_of::<f32>());
            let width = graph.nodes()[value].width;
            Place { offset, width, stride: if offset.is_some() { stride(width) } else { width } }
        };
        let steps = graph.nodes().iter().enumerate().filter_map(|(value, node)| {
            let (kernel, activation) = Kernel::of(isa, &node.op)?;
            let operands = node.inputs.iter().map(|&input| place(input)).collect();
            Some(Step { kernel, activation, operands, result: place(value) })
        });
        Ok(Self {
            isa,
            steps: steps.collect(),
            input_width: graph.input_width(),
            output: place(graph.output()),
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
                step.run(self.isa, input, rows, &mut arena, &mut next_rows);
            }
            let values = self.output.offset.map_or(input, |offset| &arena[offset..]);
            copy_rows(Tile { values, rows, stride: self.output.stride }, width, results, width);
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
        let bytes = |step: &Step| match &step.kernel {
            Kernel::Fill(values) => size_of_val(&values[..]),
            Kernel::Linear(layer) => layer.bytes(),
            Kernel::Narrow(layer) => layer.bytes(),
            Kernel::Affine { scale, .. } => 2 * size_of_val(&scale[..]),
            _ => 0,
        };
        self.steps.iter().map(bytes).sum()
    }
}

impl Kernel {
    /// The kernel for `op` and the activation that follows it, unless `op` is no work.
    fn of(isa: Isa, op: &Op) -> Option<(Self, Activation)> {
        let to_f32 = |values: &[f64]| values.iter().map(|&value| value as f32).collect();
        Some(match *op {
            Op::Input | Op::View => return None,
            Op::Constant(ref values) => (Self::Fill(to_f32(values)), Activation::Identity),
            Op::Linear(ref linear) if linear.outputs() <= narrow::MAX_OUTPUTS => {
                (Self::Narrow(NarrowLinear::new(linear)), linear.activation)
            }
            Op::Linear(ref linear) => (Self::Linear(PackedLinear::new(isa, linear)), linear.activation),
            Op::Affine(ref affine) => (
                Self::Affine { scale: to_f32(&affine.scale), shift: to_f32(&affine.shift) },
                affine.activation,
            ),
            Op::Activation(activation) => (Self::Copy, activation),
            Op::Binary(op) => (Self::Binary(op), Activation::Identity),
            Op::LayerNorm { epsilon } => (Self::LayerNorm { epsilon }, Activation::Identity),
            Op::Softmax { log } => (Self::Softmax { log }, Activation::Identity),
        })
    }
}

impl Step {
    fn run(&self, isa: Isa, input: &[f32], rows: usize, arena: &mut [f32], next_rows: &mut Lookahead) {
        let Place { offset, width, stride } = self.result;
        let (before, rest) = arena.split_at_mut(offset.unwrap_or(0));
        let (values, after) = rest.split_at_mut(rows * stride);
        let (before, after) = (&*before, &*after);
        let operand = |position: usize| {
            let Place { offset, stride: operand_stride, .. } = self.operands[position];
            let values = match offset {
                None => input,
                Some(offset) if offset < before.len() => &before[offset..],
                Some(offset) => &after[offset - before.len() - rows * stride..],
            };
            Tile { values, rows, stride: operand_stride }
        };

        let in_place = !matches!(self.kernel, Kernel::Fill(_) | Kernel::Linear(_) | Kernel::Narrow(_));
        if in_place && self.operands[0] != self.result {
            copy_rows(operand(0), width, values, stride);
        }
        let mut activation = self.activation;
        match &self.kernel {
            Kernel::Fill(row) => {
                values.chunks_exact_mut(stride).for_each(|to| to[..width].copy_from_slice(row))
            }
            Kernel::Linear(layer) => {
                let (input, relu) = (operand(0), activation == Activation::Relu);
                isa.run(MatrixProduct {
                    layer,
                    input,
                    output: values,
                    output_stride: stride,
                    relu,
                    next_rows,
                });
                if relu {
                    activation = Activation::Identity;
                }
            }
            Kernel::Narrow(layer) => isa.run(DotProducts { layer, input: operand(0), output: values }),
            Kernel::Copy => {}
            Kernel::Affine { scale, shift } => isa.run(ScaleAndShift { scale, shift, values, stride }),
            &Kernel::Binary(op) => isa.run(Combine { op, left: values, stride, right: operand(1), width }),
            &Kernel::LayerNorm { epsilon } => isa.run(LayerNorm { epsilon, values, width, stride }),
            &Kernel::Softmax { log } => isa.run(Softmax { log, values, width, stride }),
        }
        if activation != Activation::Identity {
            isa.run(Activate { activation, values });
        }
    }
}

fn copy_rows(from: Tile, width: usize, to: &mut [f32], stride: usize) {
    if from.stride == stride {
        return to.copy_from_slice(&from.values[..from.rows * stride]);
    }
    for (to, from) in to.chunks_exact_mut(stride).zip(from.values.chunks(from.stride)) {
        to[..width].copy_from_slice(&from[..width]);
    }
}
