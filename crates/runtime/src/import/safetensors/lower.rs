//! Writes a sequence of layers as a graph, in plain arithmetic. The passes make it fast.

use super::declared::Function;
use super::layer::{Kind, Layer};
use super::sequence::{Item, Sequence};
use super::tensors::Tensor;
use crate::base::Result;
use crate::ir::{Activation, Affine, BinaryOp, Graph, Linear, Op};

pub(super) fn lower(sequence: &Sequence, file: &[u8]) -> Result<Graph> {
    let mut graph = Graph::new(sequence.layers().next().map_or(0, |layer| layer.inputs));
    let mut epsilons = sequence.epsilons.iter().copied();
    for item in sequence.items() {
        match item {
            Item::Layer(layer) => {
                let epsilon = if layer.is_linear() { None } else { epsilons.next() };
                lower_layer(&mut graph, layer, file, epsilon.unwrap_or_default())?;
            }
            Item::Function(Function::Each(activation)) => _ = graph.then(Op::Activation(activation))?,
            Item::Function(Function::Softmax { log }) => _ = graph.then(Op::Softmax { log })?,
        }
    }
    Ok(graph)
}

pub(super) fn without_last_function(mut graph: Graph) -> Graph {
    let last = &graph.nodes[graph.output];
    if matches!(last.op, Op::Activation(_) | Op::Softmax { .. }) {
        graph.output = last.inputs[0];
        graph.prune();
    }
    graph
}

fn lower_layer(graph: &mut Graph, layer: &Layer, file: &[u8], epsilon: f32) -> Result<()> {
    let constant =
        |tensor: &Tensor| tensor.values(file).map(|values| Vec::from_iter(values.into_iter().map(f64::from)));
    match &layer.kind {
        Kind::Linear => {
            let weights =
                layer.weight.as_ref().map(|weight| weight.values(file)).transpose()?.unwrap_or_default();
            graph.then(Op::Linear(Linear::new(weights, layer.outputs).into()))?
        }
        Kind::BatchNorm { mean, variance } => {
            let affine =
                |scale, shift| Op::Affine(Affine { scale, shift, activation: Activation::Identity }.into());
            let (mean, variance) = (constant(mean)?, constant(variance)?);
            graph.then(affine(vec![1.0; layer.outputs], mean.iter().map(|mean| -mean).collect()))?;
            let scale = variance.iter().map(|variance| (variance + f64::from(epsilon)).sqrt().recip());
            graph.then(affine(scale.collect(), vec![0.0; layer.outputs]))?
        }
        Kind::LayerNorm => graph.then(Op::LayerNorm { epsilon })?,
    };
    if let Some(scale) = layer.weight.as_ref().filter(|_| !layer.is_linear()) {
        graph.then_with(BinaryOp::Mul, constant(scale)?)?;
    }
    if let Some(bias) = &layer.bias {
        graph.then_with(BinaryOp::Add, constant(bias)?)?;
    }
    Ok(())
}
