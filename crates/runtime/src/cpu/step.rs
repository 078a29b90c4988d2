//! One node of a graph, with its kernel and the places of its operands in the arena.

use std::ops::Range;
use std::sync::Arc;

use super::attention::{Attend, scratch_per_row};
use super::elementwise::{Activate, Combine, ScaleAndShift};
use super::isa::Isa;
use super::layer::Layer;
use super::linear::Residence;
use super::lookahead::Lookahead;
use super::narrow;
use super::rotate::Rotate;
use super::rowwise::{LayerNorm, Softmax};
use super::{Cpu, Tile};
use crate::base::aligned::LINE;
use crate::ir::{Activation, Attention, BinaryOp, Graph, Node, Op, Rotation, ValueId};
use crate::lowered::arena::ArenaPlan;

/// An arena has scratch space for a multiple of this many rows.
pub(super) const SCRATCH_ROWS: usize = 6;

pub(super) struct NodeKernel {
    kernel: Kernel,
    activation: Activation,
    operands: Vec<Place>,
    result: Place,
    scratch: Option<Place>,
}

enum Kernel {
    Fill(Vec<f32>),
    Linear(Layer),
    Copy,
    Affine { scale: Vec<f32>, shift: Vec<f32> },
    Binary(BinaryOp),
    LayerNorm { centres: bool, epsilon: f32 },
    Rotate(Arc<Rotation>),
    Softmax { log: bool },
    Attention(Attention),
}

/// Where a value's rows are.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    /// In the arena, or `None` for the caller's input.
    pub offset: Option<usize>,
    pub width: usize,
    pub stride: usize,
}

/// The distance between rows in the arena: whole vectors, and never a large power of two, which would put the
/// rows of a block in the same cache set.
pub(super) fn stride(width: usize) -> usize {
    match width.next_multiple_of(LINE) {
        _ if width <= narrow::MAX_OUTPUTS => width,
        padded if padded.is_multiple_of(256) => padded + LINE,
        padded => padded,
    }
}

/// The working values that a node needs for each row.
pub(super) fn scratch_of(cpu: Cpu, graph: &Graph, id: ValueId) -> Option<usize> {
    match &graph.nodes[id].op {
        Op::Attention(attention) => Some(scratch_per_row(graph.nodes[id].width() / attention.heads)),
        op => Layer::scratch_per_row(cpu, graph, id, op.linear()?),
    }
}

impl Place {
    pub fn of(graph: &Graph, plan: &ArenaPlan, value: ValueId) -> Self {
        let offset = plan.offsets[value].map(|bytes| bytes / size_of::<f32>());
        let width = graph.nodes()[value].width();
        Self { offset, width, stride: if offset.is_some() { stride(width) } else { width } }
    }

    /// The same place in an arena that holds `scale` times the rows that were planned for.
    pub fn scaled(self, scale: usize) -> Self {
        Self { offset: self.offset.map(|offset| offset * scale), ..self }
    }

    pub fn tile<'a>(self, input: &'a [f32], arena: &'a [f32], rows: usize) -> Tile<'a> {
        Tile { values: self.offset.map_or(input, |offset| &arena[offset..]), rows, stride: self.stride }
    }
}

impl Kernel {
    /// The kernel for node `id` and the activation that follows it, or `None` for an input or a reshape.
    fn of(cpu: Cpu, graph: &Graph, id: ValueId, residence: Residence) -> Option<(Self, Activation)> {
        let to_f32 = |values: &[f64]| values.iter().map(|&value| value as f32).collect();
        Some(match graph.nodes[id].op {
            Op::Constant(ref values) => {
                (Self::Fill(values.slice().singles().into_owned()), Activation::Identity)
            }
            ref op @ (Op::Linear(_) | Op::PackedLinear(_)) => {
                let linear = op.linear()?;
                let layer = Layer::new(cpu, graph, id, linear, residence);
                let activation = if layer.activates() { Activation::Identity } else { linear.activation() };
                (Self::Linear(layer), activation)
            }
            Op::Affine(ref affine) => (
                Self::Affine { scale: to_f32(&affine.scale), shift: to_f32(&affine.shift) },
                affine.activation,
            ),
            Op::Activation(activation) => (Self::Copy, activation),
            Op::Binary(op) => (Self::Binary(op), Activation::Identity),
            Op::LayerNorm { epsilon } => (Self::LayerNorm { centres: true, epsilon }, Activation::Identity),
            Op::RmsNorm { epsilon } => (Self::LayerNorm { centres: false, epsilon }, Activation::Identity),
            Op::Rotate(ref rotation) => (Self::Rotate(Arc::clone(rotation)), Activation::Identity),
            Op::Softmax { log } => (Self::Softmax { log }, Activation::Identity),
            Op::Attention(ref attention) => (Self::Attention(attention.clone()), Activation::Identity),
            _ => return None,
        })
    }
}

impl NodeKernel {
    /// The steps of a network, in order.
    pub fn all(cpu: Cpu, graph: &Graph, plan: &ArenaPlan, residence: Residence) -> Vec<Self> {
        let mut scratches =
            plan.offsets[graph.nodes.len()..].iter().map(|bytes| bytes.map(|bytes| bytes / size_of::<f32>()));
        let step = |(value, node): (ValueId, &Node)| {
            let (kernel, activation) = Kernel::of(cpu, graph, value, residence)?;
            let scratch = scratch_of(cpu, graph, value).map(|width| Place {
                offset: scratches.next().flatten(),
                width,
                stride: width,
            });
            let operands = node.inputs.iter().map(|&input| Place::of(graph, plan, input)).collect();
            Some(Self { kernel, activation, operands, result: Place::of(graph, plan, value), scratch })
        };
        graph.nodes.iter().enumerate().filter_map(step).collect()
    }

    /// Its one operand and its result from row `first` on, and its scratch space, each for `rows` rows.
    fn buffers<'a>(
        &self,
        input: &'a [f32],
        arena: &'a mut [f32],
        scale: usize,
        Range { start: first, end }: Range<usize>,
    ) -> (Tile<'a>, &'a mut [f32], &'a mut [f32]) {
        let (operand, rows) = (self.operands[0], end - first);
        let extent = |place: Place, rows: Range<usize>| {
            place
                .scaled(scale)
                .offset
                .map_or(0..0, |at| at + rows.start * place.stride..at + rows.end * place.stride)
        };
        // A kernel may work on whole blocks of rows in its scratch space.
        let scratch =
            self.scratch.map_or(0..0, |place| extent(place, 0..rows.next_multiple_of(SCRATCH_ROWS)));
        let extents = [extent(operand, first..end), extent(self.result, first..end), scratch];
        let [operands, results, scratch] =
            arena.get_disjoint_mut(extents).expect("the arena's plan has been validated");
        let values = if operand.offset.is_some() { operands } else { &input[first * operand.stride..] };
        (Tile { values, rows, stride: operand.stride }, results, scratch)
    }

    pub fn is_attention(&self) -> bool {
        matches!(self.kernel, Kernel::Attention(_))
    }

    /// Whether it overwrites its first operand, row for row.
    pub fn is_in_place(&self) -> bool {
        self.operands.first() == Some(&self.result)
    }

    /// If it is attention, computes the `wanted` rows of the text that has these `rows` in the block.
    pub fn attend(
        &self,
        isa: Isa,
        input: &[f32],
        rows: Range<usize>,
        wanted: Range<usize>,
        arena: &mut [f32],
        scale: usize,
    ) {
        let Kernel::Attention(attention) = &self.kernel else { return };
        let Place { width, stride: output_stride, .. } = self.result;
        let (input, output, scratch) = self.buffers(input, arena, scale, rows);
        isa.run(Attend { isa, attention, input, wanted, width, output, output_stride, scratch });
    }

    /// If it is a rotation, finishes what [`run`](Self::run) began. `positions` has one for each row of the block.
    pub fn rotate(&self, isa: Isa, positions: &[u32], rows: Range<usize>, arena: &mut [f32], scale: usize) {
        let Kernel::Rotate(rotation) = &self.kernel else { return };
        let Place { offset, stride, .. } = self.result.scaled(scale);
        let values = &mut arena[offset.unwrap_or(0)..][rows.start * stride..rows.end * stride];
        isa.run(Rotate { rotation, positions: &positions[rows], values, stride });
    }

    /// The kernel of its matrix product, if it has one.
    pub fn product_kernel(&self, isa: Isa) -> Option<String> {
        if let Kernel::Linear(layer) = &self.kernel { Some(layer.kernel(isa)) } else { None }
    }

    pub fn weight_bytes(&self) -> usize {
        match &self.kernel {
            Kernel::Fill(values) => size_of_val(&values[..]),
            Kernel::Linear(layer) => layer.bytes(),
            Kernel::Affine { scale, .. } => 2 * size_of_val(&scale[..]),
            _ => 0,
        }
    }

    /// Computes `rows` of its result, of which there must be at least one. `scale` is as for [`Place::scaled`].
    pub fn run(
        &self,
        isa: Isa,
        input: &[f32],
        rows: Range<usize>,
        arena: &mut [f32],
        scale: usize,
        next_rows: &mut Lookahead,
    ) {
        if let Kernel::Linear(layer) = &self.kernel {
            let (input, values, scratch) = self.buffers(input, arena, scale, rows);
            layer.run(isa, input, (values, self.result.stride), scratch, next_rows);
            return self.activate(isa, values);
        }
        let (first, rows) = (rows.start, rows.len());
        let Place { offset, width, stride } = self.result.scaled(scale);
        let (before, rest) = arena.split_at_mut(offset.unwrap_or(0) + first * stride);
        let (values, after) = rest.split_at_mut(rows * stride);
        let (before, after) = (&*before, &*after);
        let operand = |position: usize| {
            let Place { offset, stride: operand_stride, .. } = self.operands[position].scaled(scale);
            let values = match offset.map(|offset| offset + first * operand_stride) {
                None => &input[first * operand_stride..],
                Some(offset) if offset < before.len() => &before[offset..],
                Some(offset) => &after[offset - before.len() - rows * stride..],
            };
            Tile { values, rows, stride: operand_stride }
        };

        let in_place = !matches!(self.kernel, Kernel::Fill(_));
        if in_place && self.operands[0] != self.result {
            copy_rows(operand(0), width, values, stride);
        }
        match &self.kernel {
            Kernel::Fill(row) => {
                values.chunks_exact_mut(stride).for_each(|to| to[..width].copy_from_slice(row))
            }
            Kernel::Copy | Kernel::Linear(_) | Kernel::Attention(_) | Kernel::Rotate(_) => {}
            Kernel::Affine { scale, shift } => isa.run(ScaleAndShift { scale, shift, values, stride }),
            &Kernel::Binary(op) => isa.run(Combine { op, left: values, stride, right: operand(1), width }),
            &Kernel::LayerNorm { centres, epsilon } => {
                isa.run(LayerNorm { centres, epsilon, values, width, stride })
            }
            &Kernel::Softmax { log } => isa.run(Softmax { log, values, width, stride }),
        }
        self.activate(isa, values);
    }

    fn activate(&self, isa: Isa, values: &mut [f32]) {
        if self.activation != Activation::Identity {
            isa.run(Activate { activation: self.activation, values });
        }
    }
}

pub(super) fn copy_rows(from: Tile, width: usize, to: &mut [f32], stride: usize) {
    if from.stride == stride {
        return to.copy_from_slice(&from.values[..from.rows * stride]);
    }
    for (to, from) in to.chunks_exact_mut(stride).zip(from.values.chunks(from.stride)) {
        to[..width].copy_from_slice(&from[..width]);
    }
}
