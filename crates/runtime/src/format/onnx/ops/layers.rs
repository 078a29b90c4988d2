//! The layers of networks: matrix products, normalisation and softmax.

use super::{Builder, Call, Lower, Value};
use crate::Result;
use crate::error::bail;
use crate::format::onnx::algebra::{ADD, DIV, MUL, SUB};
use crate::graph::Activation;
use crate::typed::Op;

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "MatMul" => |b, c| b.matmul(c.at(0)?, c.at(1)?),
        "Gemm" => gemm,
        "BatchNormalization" => batch_norm,
        "LayerNormalization" => layer_norm,
        "Softmax" => |b, c| softmax(b, c, false),
        "LogSoftmax" => |b, c| softmax(b, c, true),
        "Dropout" => |b, c| match c.optional(2) {
            Some(training) if b.known_ints(training)? != [0] => Err(in_training()),
            _ => c.at(0).cloned(),
        },
        _ => return None,
    })
}

fn in_training() -> crate::Error {
    crate::error::error!(Format, "it is in training mode; call model.eval() before exporting")
}

fn gemm(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let x = if c.node.flag("transA", false)? { &b.transpose(c.at(0)?, &[1, 0])? } else { c.at(0)? };
    let product = if c.node.flag("transB", false)? { b.linear(x, c.at(1)?)? } else { b.matmul(x, c.at(1)?)? };
    let product = b.scale(&product, c.node.float("alpha", 1.0)?)?;
    let Some(bias) = c.optional(2) else { return Ok(product) };
    let bias = b.scale(bias, c.node.float("beta", 1.0)?)?;
    b.binary(ADD, &product, &bias)
}

fn batch_norm(b: &mut Builder, c: &mut Call) -> Result<Value> {
    if c.node.flag("training_mode", false)? || c.node.outputs.len() > 1 {
        return Err(in_training());
    }
    let x = c.at(0)?;
    let [_, channels, inner @ ..] = &x.shape[..] else {
        bail!(Format, "the shape {:?} has no axis of channels", x.shape);
    };
    let shape = [vec![*channels], vec![1; inner.len()]].concat();
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|at| c.at(at)?.with_shape(shape.clone()));
    let variance = b.with_number(ADD, &variance?, c.node.float("epsilon", 1e-5)?.into())?;
    let deviation = b.activate(Activation::Sqrt, &variance)?;
    let steps = [(SUB, mean?), (DIV, deviation), (MUL, scale?), (ADD, shift?)];
    steps.iter().try_fold(x.clone(), |x, (function, operand)| b.binary(*function, &x, operand))
}

fn layer_norm(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, epsilon) = (c.at(0)?, c.node.float("epsilon", 1e-5)?);
    let axes: Vec<usize> = (c.axis(-1)?..x.shape.len()).collect();
    let normal = b.along(x, &axes, &|run| Op::LayerNorm { epsilon, run })?;
    let scaled = b.binary(MUL, &normal, c.at(1)?)?;
    c.optional(2).map_or(Ok(scaled.clone()), |shift| b.binary(ADD, &scaled, shift))
}

fn softmax(b: &mut Builder, c: &Call, log: bool) -> Result<Value> {
    let x = c.at(0)?;
    // Before version 13, it worked on all the axes from the one named.
    let axes = if b.opset < 13 { (c.axis(1)?..x.shape.len()).collect() } else { vec![c.axis(-1)?] };
    b.along(x, &axes, &|run| Op::Softmax { log, run })
}
