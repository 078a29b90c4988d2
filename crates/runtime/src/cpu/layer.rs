//! A linear layer, packed for the kernel that suits its shape, the processor and the precision.

use std::sync::Arc;

use super::isa::Isa;
use super::linear::{MatrixProduct, Residence};
use super::lookahead::Lookahead;
use super::narrow::{self, DotProducts, NarrowLinear};
#[cfg(target_arch = "x86_64")]
use super::x86::{RoundedLinear, Rounding};
use super::{Cpu, Tile};
use crate::ir::{Activation, AnyLinear, Graph, PackedLinear, ValueId};

pub(super) struct Layer {
    weights: Weights,
    /// Whether packed weights in f32 are the graph's own, and so take no further memory.
    is_shared: bool,
    relu: bool,
    residence: Residence,
}

enum Weights {
    Narrow(NarrowLinear),
    Packed(Arc<PackedLinear>),
    #[cfg(target_arch = "x86_64")]
    Rounded(Box<RoundedLinear>),
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
impl Layer {
    /// For `linear`, which is the operator of node `id`.
    pub fn new(cpu: Cpu, graph: &Graph, id: ValueId, linear: AnyLinear, residence: Residence) -> Self {
        let (registers, relu) = (cpu.registers(), linear.activation() == Activation::Relu);
        let with = |weights| Self { weights, is_shared: linear.shared(registers).is_some(), relu, residence };
        #[cfg(target_arch = "x86_64")]
        if let Some(rounding) = rounding(cpu, graph, id, linear) {
            // An encoder's input is not features, but its own embeddings.
            let reads_features = residence == Residence::Cached && reads_input(graph, id);
            return with(Weights::Rounded(
                RoundedLinear::new(cpu.isa, rounding, linear, reads_features).into(),
            ));
        }
        match linear.outputs() {
            ..=narrow::MAX_OUTPUTS => with(Weights::Narrow(NarrowLinear::new(&linear.plain()))),
            _ => with(Weights::Packed(linear.packed(registers))),
        }
    }

    /// The working values that the layer needs for each row, if it needs any.
    pub fn scratch_per_row(cpu: Cpu, graph: &Graph, id: ValueId, linear: AnyLinear) -> Option<usize> {
        #[cfg(target_arch = "x86_64")]
        if let Some(rounding) = rounding(cpu, graph, id, linear) {
            return Some(rounding.scratch_per_row(linear.inputs()));
        }
        None
    }

    /// Whether the layer is computed below f32.
    pub fn rounds(cpu: Cpu, graph: &Graph, id: ValueId, linear: AnyLinear) -> bool {
        Self::scratch_per_row(cpu, graph, id, linear).is_some()
    }

    /// The instruction set and the type of its arithmetic.
    pub fn kernel(&self, isa: Isa) -> String {
        match &self.weights {
            #[cfg(target_arch = "x86_64")]
            Weights::Rounded(layer) => layer.kernel().to_owned(),
            _ => format!("{} f32", isa.name()),
        }
    }

    /// Whether [`run`](Self::run) applies the layer's activation, which is so if that is cheap enough for registers.
    pub fn activates(&self) -> bool {
        self.relu && !matches!(self.weights, Weights::Narrow(_))
    }

    /// The memory that it takes beside the graph.
    pub fn bytes(&self) -> usize {
        let (own, packed) = match &self.weights {
            Weights::Narrow(layer) => (layer.bytes(), 0),
            Weights::Packed(layer) => (0, layer.bytes()),
            #[cfg(target_arch = "x86_64")]
            Weights::Rounded(layer) => layer.bytes(),
        };
        own + if self.is_shared { 0 } else { packed }
    }

    /// Writes rows of results `output_stride` apart.
    pub fn run(
        &self,
        isa: Isa,
        input: Tile,
        (output, output_stride): (&mut [f32], usize),
        scratch: &mut [f32],
        next_rows: &mut Lookahead,
    ) {
        let (relu, residence) = (self.relu, self.residence);
        match &self.weights {
            Weights::Narrow(layer) => isa.run(DotProducts { layer, input, output, next_rows }),
            Weights::Packed(layer) => {
                MatrixProduct { layer: &**layer, input, output, output_stride, relu, residence, next_rows }
                    .run(isa);
            }
            #[cfg(target_arch = "x86_64")]
            Weights::Rounded(layer) => {
                MatrixProduct { layer: &**layer, input, output, output_stride, relu, residence, next_rows }
                    .run(isa, scratch)
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn rounding(cpu: Cpu, graph: &Graph, id: ValueId, linear: AnyLinear) -> Option<Rounding> {
    let operand = &graph.nodes[graph.nodes[id].inputs[0]];
    let follows_relu = operand.op.linear().is_some_and(|earlier| earlier.activation() == Activation::Relu);
    Rounding::choose(cpu, linear, follows_relu)
}

/// Whether the network's input reaches node `id` through no linear layer.
#[cfg(target_arch = "x86_64")]
fn reads_input(graph: &Graph, id: ValueId) -> bool {
    let mut is_raw = vec![true];
    for node in &graph.nodes[1..id] {
        is_raw.push(node.op.linear().is_none() && node.inputs.iter().any(|&input| is_raw[input]));
    }
    is_raw[graph.nodes[id].inputs[0]]
}
