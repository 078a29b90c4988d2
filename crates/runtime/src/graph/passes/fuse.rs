//! Merges a step into the one before it: biases and normalisation into weights, activations into their layer.

use std::mem;

use crate::graph::{Activation, Affine, Graph, Linear, Op};

/// The largest shift that is folded into the weights *after* it. A larger one means features far from zero
/// relative to their spread, and centring them inside the sum would cancel most of an f32's digits.
const MAX_FORWARD_SHIFT: f64 = 8.0;

pub(super) fn run(graph: &mut Graph) {
    let mut readers = vec![0usize; graph.nodes.len()];
    readers[graph.output] += 1;
    for &input in graph.nodes.iter().flat_map(|node| &node.inputs) {
        readers[input] += 1;
    }
    for index in 0..graph.nodes.len() {
        let (earlier, [node, ..]) = graph.nodes.split_at_mut(index) else {
            break;
        };
        let [input] = node.inputs[..] else { continue };
        let producer = &mut earlier[input];
        if readers[input] == 1 && merge(&mut producer.op, &mut node.op) {
            node.inputs = mem::take(&mut producer.inputs);
        }
    }
}

/// If one step can do the work of both, leaves it in `second`. `first` is then dead.
fn merge(first: &mut Op, second: &mut Op) -> bool {
    let (Op::Linear(Linear { activation, .. }) | Op::Affine(Affine { activation, .. })) = first else {
        return false;
    };
    if *activation != Activation::Identity {
        return false;
    }
    match (&mut *first, &mut *second) {
        (
            Op::Linear(Linear { activation, .. }) | Op::Affine(Affine { activation, .. }),
            Op::Activation(function),
        ) => *activation = *function,
        (Op::Linear(linear), Op::Affine(affine)) if is_finite(affine) => scale_outputs(linear, affine),
        (Op::Affine(inner), Op::Affine(outer)) if is_finite(inner) && is_finite(outer) => {
            for column in 0..inner.scale.len() {
                inner.scale[column] *= outer.scale[column];
                inner.shift[column] = inner.shift[column] * outer.scale[column] + outer.shift[column];
            }
            inner.activation = outer.activation;
        }
        (Op::Affine(affine), Op::Linear(linear))
            if is_finite(affine) && affine.shift.iter().all(|shift| shift.abs() <= MAX_FORWARD_SHIFT) =>
        {
            scale_inputs(affine, linear);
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
