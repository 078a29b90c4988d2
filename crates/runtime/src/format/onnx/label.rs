//! Recognises an output that is a class, and whether a result ranks the classes as it does.

use super::algebra::{ADD, DIV, MUL, SUB};
use super::builder::Builder;
use super::meaning::is_margin;
use crate::graph::Activation::{Exp, Sigmoid, Sqrt, Tanh};
use crate::typed::{Kind, Node, Op, Unary};

/// An output that names the class with the largest score.
pub(super) struct Label {
    /// The step that computes the scores.
    pub scores: usize,
    /// The step that lists the classes.
    pub classes: Option<usize>,
}

/// Whether the largest value of a result is that of the label's class.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Agrees,
    Differs,
    /// The result is the scores over their sum, which may be negative. skl2onnx writes this as the probabilities of a
    /// one-vs-rest classifier that has none.
    Garbled,
    Unknown,
}

impl Label {
    pub fn relation(&self, builder: &Builder, result: usize) -> Relation {
        let nodes = &builder.nodes;
        let [ours, labels] = [result, self.scores].map(|id| origin(nodes, id));
        if ours.0 == labels.0 {
            if ours.1 == labels.1 { Relation::Agrees } else { Relation::Differs }
        } else if depends(nodes, result, self.scores) {
            match (&nodes[ours.0].op, &nodes[ours.0].inputs[..]) {
                (&Op::Binary(DIV), &[_, divisor]) if is_margin(builder, divisor) => Relation::Garbled,
                _ if is_margin(builder, ours.0) => Relation::Differs,
                // As when margins are turned into probabilities.
                _ => Relation::Agrees,
            }
        } else if depends(nodes, self.scores, result) {
            Relation::Differs
        } else {
            Relation::Unknown
        }
    }
}

pub(super) fn find(builder: &Builder, id: usize) -> Option<Label> {
    let nodes = &builder.nodes;
    if nodes[id].kind.is_float() {
        return None;
    }
    let uncast = |mut id: usize| {
        while matches!(nodes[id].op, Op::Cast | Op::Wrap { .. }) && nodes[id].kind != Kind::Bool {
            id = nodes[id].inputs[0];
        }
        &nodes[id]
    };
    let (winner, classes) = match uncast(id) {
        Node { op: Op::Take { run: 1, .. }, inputs, .. } => (uncast(inputs[1]), Some(inputs[0])),
        other => (other, None),
    };
    let Node { op: Op::ArgMax { run }, width: 1, inputs, .. } = winner else { return None };
    let lists_classes =
        |table: &Node| table.width == *run && table.constant().is_some() && !table.kind.is_float();
    classes.is_none_or(|table| lists_classes(&nodes[table])).then_some(Label { scores: inputs[0], classes })
}

/// Whether step `id` is `source` or is computed from it.
fn depends(nodes: &[Node], id: usize, source: usize) -> bool {
    let mut reached = vec![false; nodes.len()];
    reached[source] = true;
    for later in source + 1..=id {
        reached[later] = nodes[later].inputs.iter().any(|&input| reached[input]);
    }
    reached[id]
}

/// The earliest step whose values are in the same order as those of `id`, or, if it says so, in the reverse.
fn origin(nodes: &[Node], mut id: usize) -> (usize, bool) {
    let number = |id: usize| {
        let values = nodes[id].constant()?.floats();
        values.first().copied().filter(|&first| values.iter().all(|&value| value == first))
    };
    let mut is_reversed = false;
    loop {
        let node = &nodes[id];
        let (earlier, reverses) = match (&node.op, &node.inputs[..]) {
            (&Op::Softmax { run, .. }, &[x]) if run == node.width => (x, false),
            (Op::Unary(Unary::Activation(Exp | Sigmoid | Sqrt | Tanh) | Unary::Log), &[x]) => (x, false),
            (Op::Cast, &[x]) if node.kind.is_float() => (x, false),
            (&Op::Binary(op), &[a, b]) => match (op, number(a), number(b)) {
                (ADD | SUB, _, Some(_)) => (a, false),
                (ADD | SUB, Some(_), _) => (b, op == SUB),
                (MUL | DIV, _, Some(factor)) => (a, factor < 0.0),
                (MUL, Some(factor), _) => (b, factor < 0.0),
                _ => return (id, is_reversed),
            },
            _ => return (id, is_reversed),
        };
        (id, is_reversed) = (earlier, is_reversed != reverses);
    }
}
