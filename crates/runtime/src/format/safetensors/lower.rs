//! Writes a sequence of layers as a graph, in plain arithmetic. The passes make it fast.

use super::declared::Function;
use super::layer::{Kind, Layer};
use super::sequence::Item;
use super::tensors::Tensor;
use crate::Result;
use crate::graph::{Activation, BinaryOp, Graph, Linear, Op};

/// PyTorch's default, for both BatchNorm and LayerNorm.
const DEFAULT_EPSILON: f32 = 1e-5;

pub(super) fn lower(items: &[Item], file: &[u8], epsilon: Option<f32>) -> Result<Graph> {
    let mut graph = Graph::new(items.iter().find_map(Item::layer).map_or(0, |layer| layer.inputs));
    for item in items {
        match *item {
            Item::Layer(layer) => lower_layer(&mut graph, layer, file, epsilon.unwrap_or(DEFAULT_EPSILON))?,
            Item::Function(Function::Each(activation)) => _ = graph.then(Op::Activation(activation))?,
            Item::Function(Function::Softmax { log }) => _ = graph.then(Op::Softmax { log })?,
        }
    }
    Ok(graph)
}

fn lower_layer(graph: &mut Graph, layer: &Layer, file: &[u8], epsilon: f32) -> Result<()> {
    let constant =
        |tensor: &Tensor| tensor.values(file).map(|values| values.into_iter().map(f64::from).collect());
    match &layer.kind {
        Kind::Linear => {
            let weights =
                layer.weight.as_ref().map(|weight| weight.values(file)).transpose()?.unwrap_or_default();
            graph.then(Op::Linear(Linear::new(weights, layer.outputs)))?
        }
        Kind::BatchNorm { mean, variance } => {
            let centred = graph.then_with(BinaryOp::Sub, constant(mean)?)?;
            graph.push(Op::Constant(constant(variance)?), &[])?;
            graph.then_with(BinaryOp::Add, vec![epsilon.into(); layer.outputs])?;
            let deviation = graph.then(Op::Activation(Activation::Sqrt))?;
            graph.push(Op::Binary(BinaryOp::Div), &[centred, deviation])?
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
