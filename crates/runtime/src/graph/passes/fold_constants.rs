//! Computes what does not depend on the features, and turns arithmetic with a constant into an affine step.

use crate::graph::{Activation, Affine, BinaryOp, Graph, Op};

pub(super) fn run(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let constant = |position: usize| match &graph.nodes[*node.inputs.get(position)?].op {
            Op::Constant(values) => Some(values.as_slice()),
            _ => None,
        };
        let (op, operand) = match (&node.op, constant(0), constant(1)) {
            (Op::View, Some(values), _) => (Op::Constant(values.to_vec()), None),
            (Op::Activation(Activation::Sqrt), Some(values), _) => {
                (Op::Constant(values.iter().map(|value| value.sqrt()).collect()), None)
            }
            (&Op::Binary(op), Some(left), Some(right)) => {
                let values = left.iter().zip(right).map(|(&a, &b)| op.apply(a, b));
                (Op::Constant(values.collect()), None)
            }
            (&Op::Binary(op), None, Some(right)) => {
                let terms = |c: f64| match op {
                    BinaryOp::Add => (1.0, c),
                    BinaryOp::Sub => (1.0, -c),
                    BinaryOp::Mul => (c, 0.0),
                    BinaryOp::Div => (c.recip(), 0.0),
                };
                (affine(right, terms), Some(node.inputs[0]))
            }
            (Op::Binary(BinaryOp::Add), Some(left), None) => {
                (affine(left, |c| (1.0, c)), Some(node.inputs[1]))
            }
            (Op::Binary(BinaryOp::Sub), Some(left), None) => {
                (affine(left, |c| (-1.0, c)), Some(node.inputs[1]))
            }
            (Op::Binary(BinaryOp::Mul), Some(left), None) => {
                (affine(left, |c| (c, 0.0)), Some(node.inputs[1]))
            }
            _ => continue,
        };
        graph.nodes[index].op = op;
        graph.nodes[index].inputs = Vec::from_iter(operand);
    }
}

/// `terms` gives the scale and the shift that one constant stands for.
fn affine(constants: &[f64], terms: impl Fn(f64) -> (f64, f64)) -> Op {
    let (scale, shift) = constants.iter().map(|&constant| terms(constant)).unzip();
    Op::Affine(Affine { scale, shift, activation: Activation::Identity })
}
