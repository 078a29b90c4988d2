//! The functions that turn raw scores into predictions.

use crate::base::Result;
use crate::ir::{Activation, BinaryOp, ElementType, Graph, Op, UnaryOp, ValueId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::import) enum Link {
    Identity,
    /// The logistic function of this multiple of the score.
    Sigmoid(f64),
    Softmax,
    Exp,
    /// `ln(1 + exp(score))`.
    Softplus,
    /// The square, with the score's sign.
    SignedSquare,
    /// 1 for a positive score, else 0.
    Step,
    /// The row's scores in ascending order, so that quantiles do not cross.
    Sorted,
    /// The first score, and then each output is the one before plus this margin and the softplus of its score.
    Increasing(f64),
}

impl Link {
    /// Applies it to the graph's output, and returns the result.
    pub fn add_to(self, graph: &mut Graph) -> Result<ValueId> {
        let (scores, outputs) = (graph.output(), graph.output_width());
        match self {
            Self::Sigmoid(slope) => {
                if slope != 1.0 {
                    graph.then_with(BinaryOp::Mul, vec![slope; outputs])?;
                }
                graph.then(Op::Activation(Activation::Sigmoid))
            }
            Self::Softmax => graph.then(Op::Softmax { log: false }),
            Self::Exp => graph.then(Op::Activation(Activation::Exp)),
            Self::Softplus => graph.then(Op::Activation(Activation::Softplus)),
            Self::SignedSquare => {
                let size = graph.then(Op::Unary(UnaryOp::Abs))?;
                graph.push(Op::Binary(BinaryOp::Mul), &[scores, size])
            }
            Self::Step => {
                let zeros = graph.push_as(ElementType::F64, Op::constant(vec![0.0; outputs]), &[])?;
                graph.push(Op::Binary(BinaryOp::Less), &[zeros, scores])?;
                graph.then(Op::Cast)
            }
            Self::Sorted => graph.then(Op::Sort { descending: false }),
            Self::Increasing(margin) if outputs > 1 => {
                let first = graph.then(Op::Select([0].into()))?;
                graph.push(Op::Select((1..outputs as u32).collect()), &[scores])?;
                graph.then(Op::Activation(Activation::Softplus))?;
                let rises = graph.then_with(BinaryOp::Add, vec![margin; outputs - 1])?;
                graph.push(Op::Concat, &[first, rises])?;
                graph.then(Op::CumSum)
            }
            Self::Identity | Self::Increasing(_) => Ok(scores),
        }
    }
}
