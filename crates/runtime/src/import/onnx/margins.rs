//! Finds a model's scores before its link function, which exporters spell in many ways.

use super::algebra::{ADD, DIV, SUB};
use super::builder::Builder;
use super::ranking::{are_opposite, is_shared, is_shifted, joined_sigmoids, negated, number};
use super::result::Chosen;
use crate::base::{Result, bail};
use crate::ir::{Activation, Graph, Meaning, Node, Op, UnaryOp, ValueId};

/// The graph of the raw scores behind the `chosen` result. Two opposite scores of two classes become the second alone.
pub(super) fn of(builder: &Builder, chosen: &Chosen, model: &Graph) -> Result<Graph> {
    let (mut graph, nodes) = (model.clone(), &model.nodes);
    let (mut id, mut is_linked) = (chosen.id, false);
    graph.output = loop {
        let is_of_row = |other: ValueId| is_shared(nodes, other) && nodes[other].constant().is_none();
        if let Some(margin) = below_spelled_sigmoid(nodes, id) {
            is_linked = true;
            break margin;
        }
        id = match (&nodes[id].op, &nodes[id].inputs[..]) {
            (Op::Activation(Activation::Exp), &[x]) if is_shifted(nodes, x) => {
                is_linked = true;
                break nodes[x].inputs[0];
            }
            (Op::Activation(Activation::Sigmoid | Activation::Exp) | Op::Softmax { .. }, &[x]) => {
                is_linked = true;
                break x;
            }
            (Op::Select(columns), &[x]) if nodes[x].op == Op::Activation(Activation::Sigmoid) => {
                is_linked = true;
                break graph.push(Op::Select(columns.clone()), &nodes[x].inputs)?;
            }
            // The probabilities of two classes, from that of the second.
            (Op::Concat, &[first, second])
                if nodes[first].op == Op::Binary(SUB)
                    && number(nodes, nodes[first].inputs[0]) == Some(1.0)
                    && nodes[first].inputs[1] == second =>
            {
                second
            }
            (Op::Concat, &[x]) => x,
            (Op::Reshape | Op::Cast | Op::Unary(UnaryOp::ToBf16 | UnaryOp::ToF16), &[x]) => x,
            // Probabilities that are scaled to add up to 1, or their logarithms. The sum keeps a row of zeros from being divided.
            (&Op::Binary(ADD | DIV | SUB), &[x, total])
                if is_of_row(total) && chosen.meaning != Meaning::Values =>
            {
                x
            }
            _ => match joined_sigmoids(nodes, id) {
                Some(parts) => {
                    is_linked = true;
                    let columns = parts
                        .into_iter()
                        .map(|(id, column)| graph.push(Op::Select([column as u32].into()), &[id]));
                    let columns = columns.collect::<Result<Vec<_>>>()?;
                    break graph.push(Op::Concat, &columns)?;
                }
                None => break chosen.id,
            },
        };
    };
    // One operator's own probabilities, such as a forest's shares of votes, have no link and are their own margins.
    if !is_linked && chosen.meaning == Meaning::Probabilities && !builder.meanings.contains_key(&chosen.id) {
        bail!(
            Options,
            "its probabilities do not come from one sigmoid or softmax, so it has no score before such a link"
        );
    }
    if chosen.meaning != Meaning::Values && are_opposite(&graph.nodes, graph.output) {
        graph.then(Op::Select([1].into()))?;
    }
    graph.prune();
    Ok(graph)
}

/// `z`, if node `id` is `1 / (exp(-z) + 1)`.
fn below_spelled_sigmoid(nodes: &[Node], id: ValueId) -> Option<ValueId> {
    let beside_one = |id: ValueId, op, one: usize| {
        let node = Some(&nodes[id]).filter(|node| node.op == Op::Binary(op))?;
        (number(nodes, node.inputs[one]) == Some(1.0)).then(|| node.inputs[1 - one])
    };
    let power = &nodes[beside_one(beside_one(id, DIV, 0)?, ADD, 1)?];
    (power.op == Op::Activation(Activation::Exp)).then(|| negated(nodes, power.inputs[0]))?
}
