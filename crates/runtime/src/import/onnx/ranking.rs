//! Traces scores back to the margins that they rank alike.
//!
//! A sigmoid rounds all large margins to 1, so the largest probability need not be that of the largest margin, which
//! is the class that the training library chooses.

use super::algebra::{ADD, DIV, MUL, SUB};
use super::builder::{Builder, Value};
use crate::base::Result;
use crate::ir::Activation::{Exp, Sigmoid, Sqrt, Tanh};
use crate::ir::{BinaryOp, ElementType, Node, Op, UnaryOp};

/// How the values of a node rank the classes.
#[derive(Clone, Copy)]
pub(super) struct Ranking {
    /// The earliest node whose values are in the same order, or in the reverse.
    pub margins: usize,
    pub is_reversed: bool,
    /// Whether a function on the way can round margins that are far apart to one largest value.
    saturates: bool,
}

impl Ranking {
    pub fn of(nodes: &[Node], id: usize) -> Self {
        let is_non_negative = non_negative(&nodes[..=id]);
        // The number that a node adds or multiplies by, or for one that varies by row, a number with its sign.
        let factor = |id: usize| match number(nodes, id) {
            Some(number) => (number != 0.0).then_some(number),
            None => (is_shared(nodes, id) && is_non_negative[id]).then_some(1.0),
        };
        let mut ranking = Self { margins: id, is_reversed: false, saturates: false };
        loop {
            let node = &nodes[ranking.margins];
            let (earlier, reverses, saturates) = match (&node.op, &node.inputs[..]) {
                (Op::Softmax { .. }, &[x]) if node.fact.run() == node.width() => {
                    (x, false, ranking.is_reversed)
                }
                (Op::Activation(Exp), &[x]) => (x, false, ranking.is_reversed || !is_shifted(nodes, x)),
                (Op::Activation(Sigmoid | Tanh) | Op::Unary(UnaryOp::ToBf16 | UnaryOp::ToF16), &[x]) => {
                    (x, false, true)
                }
                (Op::Activation(Sqrt) | Op::Unary(UnaryOp::Log), &[x]) => (x, false, false),
                (Op::Cast, &[x]) if node.element().is_float() && nodes[x].element() != ElementType::Bool => {
                    (x, false, false)
                }
                (&Op::Binary(op), &[a, b]) if node.element().is_float() => match (op, factor(a), factor(b)) {
                    (ADD | SUB, ..) if is_shared(nodes, b) => (a, false, false),
                    (ADD | SUB, ..) if is_shared(nodes, a) => (b, op == SUB, false),
                    (MUL | DIV, _, Some(factor)) => (a, factor < 0.0, false),
                    (MUL, Some(factor), _) => (b, factor < 0.0, false),
                    (DIV, Some(factor), _) if is_non_negative[b] => (b, factor > 0.0, true),
                    _ => return ranking,
                },
                _ => return ranking,
            };
            ranking.margins = earlier;
            ranking.is_reversed ^= reverses;
            ranking.saturates |= saturates;
        }
    }

    pub fn is_like(self, other: Self) -> bool {
        (self.margins, self.is_reversed) == (other.margins, other.is_reversed)
    }

    /// Whether rounding can tie the largest value with another, although their margins are far apart.
    pub fn may_tie(self, nodes: &[Node]) -> bool {
        self.saturates && !are_opposite(nodes, self.margins) || joined_sigmoids(nodes, self.margins).is_some()
    }

    /// Adds the nodes that find the position of the winning class.
    pub fn winner(self, b: &mut Builder) -> Result<Value> {
        let mut margins = b.row(self.margins);
        if let Some(parts) = joined_sigmoids(&b.nodes, self.margins) {
            let mut columns = Vec::new();
            for (id, column) in parts {
                columns.push(b.pick(&b.row(id), 0, vec![column])?);
            }
            margins = b.concat(&Vec::from_iter(&columns), 0)?;
        }
        let margins = b.scale(&margins, if self.is_reversed { -1.0 } else { 1.0 })?;
        b.reduce(&margins, &[0], &|run| Op::ArgMax { run })
    }
}

/// The value of a constant that is one finite number throughout.
pub(super) fn number(nodes: &[Node], id: usize) -> Option<f64> {
    let values = nodes[id].constant()?.floats();
    values.first().copied().filter(|&first| first.is_finite() && values.iter().all(|&value| value == first))
}

/// Whether all the values in a row of node `id` are the same.
pub(super) fn is_shared(nodes: &[Node], id: usize) -> bool {
    number(nodes, id).is_some()
        || matches!(nodes[id].op, Op::Select(_)) && nodes[nodes[id].inputs[0]].width() == 1
}

/// Whether node `id` subtracts each row's own maximum or log-sum-exp, as a softmax that is spelled out does.
pub(super) fn is_shifted(nodes: &[Node], id: usize) -> bool {
    matches!((&nodes[id].op, &nodes[id].inputs[..]),
        (Op::Binary(SUB), &[_, shift]) if is_shared(nodes, shift) && nodes[shift].constant().is_none())
}

/// For each node, whether it is certain that none of its values is negative.
fn non_negative(nodes: &[Node]) -> Vec<bool> {
    let mut known: Vec<bool> = Vec::new();
    for node in nodes {
        let all = |inputs: &[usize]| inputs.iter().all(|&input| known[input]);
        known.push(match &node.op {
            _ if node.element() == ElementType::Bool => true,
            Op::Constant(data) => {
                node.element().is_float()
                    && data.slice().singles().iter().all(|value| value.is_sign_positive())
            }
            Op::Unary(UnaryOp::Abs)
            | Op::Activation(Exp | Sigmoid | Sqrt)
            | Op::Softmax { log: false, .. } => true,
            Op::Where => all(&node.inputs[1..]),
            Op::Binary(ADD | MUL | DIV)
            | Op::Reduce { with: ADD | BinaryOp::Max, .. }
            | Op::Select(_)
            | Op::Concat
            | Op::Cast => node.element().is_float() && all(&node.inputs),
            _ => false,
        });
    }
    known
}

/// Whether node `id` is the margins `-z` and `z` of two classes. Those are far apart only on either side of zero.
pub(super) fn are_opposite(nodes: &[Node], mut id: usize) -> bool {
    fn cancel<T: Copy + Into<f64>>(values: &[T]) -> bool {
        let (first, second) = values.split_at(values.len() / 2);
        first.iter().zip(second).all(|(&a, &b)| a.into() == -b.into())
    }
    if let (Op::Binary(ADD), &[product, bias]) = (&nodes[id].op, &nodes[id].inputs[..])
        && nodes[bias].constant().is_some_and(|bias| cancel(&bias.floats()))
    {
        id = product;
    }
    nodes[id].width() == 2
        && match (&nodes[id].op, &nodes[id].inputs[..]) {
            (Op::Linear(linear), _) => linear.outputs() == 2 && cancel(&linear.weights),
            (Op::MatMul { k: 1, n: 2, .. }, &[_, signs]) => {
                nodes[signs].constant().is_some_and(|signs| cancel(&signs.floats()))
            }
            (Op::Concat, &[first, second]) => negated(nodes, first) == Some(second),
            _ => false,
        }
}

/// `z`, if node `id` is `-z`.
pub(super) fn negated(nodes: &[Node], id: usize) -> Option<usize> {
    match (&nodes[id].op, &nodes[id].inputs[..]) {
        (Op::Binary(SUB), &[zero, z]) if number(nodes, zero) == Some(0.0) => Some(z),
        (Op::Binary(BinaryOp::Mul), &[z, factor]) if number(nodes, factor) == Some(-1.0) => Some(z),
        _ => None,
    }
}

/// If node `id` joins one sigmoid from each of several models, as one-vs-rest does: the step and the column of each
/// margin.
pub(super) fn joined_sigmoids(nodes: &[Node], id: usize) -> Option<Vec<(usize, usize)>> {
    let margin = |&part: &usize| {
        let (sigmoid, column) = match &nodes[part].op {
            Op::Select(columns) => (nodes[part].inputs[0], columns[0] as usize),
            _ => (part, 0),
        };
        let is_one = nodes[part].width() == 1 && matches!(nodes[sigmoid].op, Op::Activation(Sigmoid));
        is_one.then(|| (nodes[sigmoid].inputs[0], column))
    };
    matches!(nodes[id].op, Op::Concat).then(|| nodes[id].inputs.iter().map(margin).collect())?
}
