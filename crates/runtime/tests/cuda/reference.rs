//! The definitions of the operations, in f64 and one value at a time. No backend shares this code.

use std::f64::consts::{PI, SQRT_2};

use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::graph::{Activation, BinaryOp, Graph, Op};

use super::data::widen;

/// The graph's outputs for whole rows of features.
pub fn network(graph: &Graph, features: &[f32]) -> Vec<f64> {
    features.chunks(graph.input_width()).flat_map(|row| network_row(graph, row)).collect()
}

fn network_row(graph: &Graph, features: &[f32]) -> Vec<f64> {
    let mut values = vec![widen(features)];
    for node in &graph.nodes()[1..] {
        let operand = |index: usize| node.inputs.get(index).map_or(&[][..], |&value| &values[value][..]);
        let result = apply(&node.op, operand(0), operand(1));
        values.push(result);
    }
    values.swap_remove(graph.output())
}

fn apply(op: &Op, x: &[f64], y: &[f64]) -> Vec<f64> {
    let each = |function: &dyn Fn(usize) -> f64| (0..x.len()).map(function).collect();
    match op {
        Op::Input | Op::View => x.to_vec(),
        Op::Constant(values) => values.clone(),
        Op::Linear(linear) => (linear.weights.chunks(x.len()).zip(&linear.bias))
            .map(|(weights, &bias)| activate(linear.activation, dot(&widen(weights), x) + f64::from(bias)))
            .collect(),
        Op::Affine(affine) => {
            each(&|i| activate(affine.activation, x[i] * affine.scale[i] + affine.shift[i]))
        }
        Op::Activation(activation) => each(&|i| activate(*activation, x[i])),
        Op::Binary(BinaryOp::Add) => each(&|i| x[i] + y[i]),
        Op::Binary(BinaryOp::Sub) => each(&|i| x[i] - y[i]),
        Op::Binary(BinaryOp::Mul) => each(&|i| x[i] * y[i]),
        Op::Binary(BinaryOp::Div) => each(&|i| x[i] / y[i]),
        Op::Attention(_) => unreachable!("attention has no value for a row on its own"),
        Op::LayerNorm { epsilon } => {
            let mean = x.iter().sum::<f64>() / x.len() as f64;
            let variance = x.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / x.len() as f64;
            each(&|i| (x[i] - mean) / (variance + f64::from(*epsilon)).sqrt())
        }
        Op::Softmax { log } => {
            let total: f64 = x.iter().map(|value| value.exp()).sum();
            each(&|i| if *log { x[i] - total.ln() } else { x[i].exp() / total })
        }
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::LeakyRelu(slope) if x < 0.0 => f64::from(slope) * x,
        Activation::Elu(alpha) if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Activation::Identity | Activation::Relu | Activation::LeakyRelu(_) | Activation::Elu(_) => x,
        Activation::Gelu => x * (1.0 + erf(x / SQRT_2)) / 2.0,
        Activation::GeluTanh => x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Softplus => x.exp().ln_1p(),
        Activation::Exp => x.exp(),
        Activation::Sqrt => x.sqrt(),
    }
}

/// By the series `2 / sqrt(pi) * exp(-x^2) * sum(2^n * x^(2n + 1) / (2n + 1)!!)`, whose terms do not cancel.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-6.0, 6.0);
    let (mut term, mut sum) = (x, x);
    for n in 1..150 {
        term *= 2.0 * x * x / f64::from(2 * n + 1);
        sum += term;
    }
    2.0 / PI.sqrt() * (-x * x).exp() * sum
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// NaN for the cosine distance to a zero vector.
pub fn distance(metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    match metric {
        Metric::L2 => a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt(),
        Metric::Cosine => 1.0 - dot(a, b) / dot(a, a).sqrt() / dot(b, b).sqrt(),
        Metric::InnerProduct => dot(a, b),
    }
}

/// Those `k` of `rows` that have the largest scores, in the order of the rows.
pub fn largest(rows: impl IntoIterator<Item = usize>, k: usize, score: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut rows: Vec<usize> = rows.into_iter().collect();
    rows.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
    rows.truncate(k);
    rows.sort();
    rows
}
