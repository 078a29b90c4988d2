//! Merges an operator into the one before it: biases and normalisation into weights, activations into their layer, and
//! one choice of columns into another.
//!
//! Merges that change rounding are done only within [networks](super::regions).

use std::mem;
use std::sync::Arc;

use super::regions;
use crate::ir::{Activation, Affine, BinaryOp, Convolution, Graph, Linear, Node, Op};

/// The largest shift that is folded into the weights *after* it. A larger one means features far from zero
/// relative to their spread, and centring them inside the sum would cancel most of an f32's digits.
const MAX_FORWARD_SHIFT: f64 = 8.0;

pub(super) fn run(graph: &mut Graph) {
    let readers = graph.readers();
    for region in regions::find(graph) {
        for &id in &region.members {
            let (earlier, [node, ..]) = graph.nodes.split_at_mut(id) else { break };
            make_affine(node, earlier, region.pieces);
            if let [input] = node.inputs[..]
                && readers[input] == 1
                && region.members.binary_search(&input).is_ok()
                && merge(&mut earlier[input].op, &mut node.op)
            {
                node.inputs = mem::take(&mut earlier[input].inputs);
            }
        }
    }
    for id in 0..graph.nodes.len() {
        let (earlier, [node, ..]) = graph.nodes.split_at_mut(id) else { break };
        if let [input] = node.inputs[..]
            && readers[input] == 1
            && earlier[input].element() == node.element()
            && let Some(op) = merge_exactly(&earlier[input].op, &node.op)
        {
            (node.op, node.inputs) = (op, mem::take(&mut earlier[input].inputs));
        }
    }
}

/// One operator that gives the same bits as `first` and then `second`.
fn merge_exactly(first: &Op, second: &Op) -> Option<Op> {
    Some(match (first, second) {
        (Op::Conv(own), Op::Activation(Activation::Relu)) => {
            Op::Conv(Convolution { relu: true, ..Convolution::clone(own) }.into())
        }
        (Op::Select(first), Op::Select(second)) => {
            Op::Select(second.iter().map(|&at| first[at as usize]).collect())
        }
        _ => return None,
    })
}

/// Turns arithmetic with a constant into a scale and a shift. The constant repeats `pieces` times.
fn make_affine(node: &mut Node, earlier: &[Node], pieces: usize) {
    let (&Op::Binary(op), &[a, b]) = (&node.op, &node.inputs[..]) else { return };
    let (operand, constants, is_second) = match (earlier[a].constant(), earlier[b].constant()) {
        (None, Some(constants)) => (a, constants, true),
        (Some(constants), None) if op != BinaryOp::Div => (b, constants, false),
        _ => return,
    };
    let terms = |&constant: &f64| match op {
        BinaryOp::Sub if is_second => (1.0, -constant),
        BinaryOp::Sub => (-1.0, constant),
        BinaryOp::Mul => (constant, 0.0),
        BinaryOp::Div => (constant.recip(), 0.0),
        _ => (1.0, constant),
    };
    let (scale, shift) = constants.floats()[..node.width() / pieces].iter().map(terms).unzip();
    node.op = Op::Affine(Affine { scale, shift, activation: Activation::Identity }.into());
    node.inputs = vec![operand];
}

/// If one operator can do the work of both, leaves it in `second`. `first` is then dead.
fn merge(first: &mut Op, second: &mut Op) -> bool {
    let activation = match first {
        Op::Linear(linear) => linear.activation,
        Op::Affine(affine) => affine.activation,
        _ => return false,
    };
    match (&mut *first, &mut *second) {
        _ if activation != Activation::Identity => return false,
        (Op::Linear(linear), Op::Activation(function)) => Arc::make_mut(linear).activation = *function,
        (Op::Affine(affine), Op::Activation(function)) => Arc::make_mut(affine).activation = *function,
        (Op::Linear(linear), Op::Affine(affine)) if is_finite(affine) => {
            scale_outputs(Arc::make_mut(linear), affine)
        }
        (Op::Affine(inner), Op::Affine(outer)) if is_finite(inner) && is_finite(outer) => {
            let inner = Arc::make_mut(inner);
            for column in 0..inner.scale.len() {
                inner.scale[column] *= outer.scale[column];
                inner.shift[column] = inner.shift[column] * outer.scale[column] + outer.shift[column];
            }
            inner.activation = outer.activation;
        }
        (Op::Affine(affine), Op::Linear(linear))
            if is_finite(affine) && affine.shift.iter().all(|shift| shift.abs() <= MAX_FORWARD_SHIFT) =>
        {
            scale_inputs(affine, Arc::make_mut(linear));
            return true;
        }
        _ => return false,
    }
    mem::swap(first, second);
    true
}

/// Distributing an infinite factor over a sum would turn an infinite result into NaN.
fn is_finite(affine: &Affine) -> bool {
    affine.scale.iter().chain(&affine.shift).all(|value| value.is_finite())
}

fn scale_outputs(linear: &mut Linear, affine: &Affine) {
    let inputs = linear.inputs();
    for (output, weights) in linear.weights.chunks_exact_mut(inputs).enumerate() {
        let (scale, bias) = (affine.scale[output], &mut linear.bias[output]);
        *bias = (f64::from(*bias) * scale + affine.shift[output]) as f32;
        if scale != 1.0 {
            weights.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * scale) as f32);
        }
    }
    linear.activation = affine.activation;
}

fn scale_inputs(affine: &Affine, linear: &mut Linear) {
    let inputs = linear.inputs();
    for (weights, bias) in linear.weights.chunks_exact_mut(inputs).zip(&mut linear.bias) {
        let mut sum = f64::from(*bias);
        for ((weight, scale), shift) in weights.iter_mut().zip(&affine.scale).zip(&affine.shift) {
            sum += f64::from(*weight) * shift;
            *weight = (f64::from(*weight) * scale) as f32;
        }
        *bias = sum as f32;
    }
}
