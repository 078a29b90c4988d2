//! Finds a model's scores before its link function, which exporters spell in many ways.

use super::algebra::{DIV, SUB};
use super::builder::Builder;
use super::ranking::{are_opposite, is_shared, is_shifted, joined_sigmoids};
use super::result::Chosen;
use crate::base::{Result, bail};
use crate::ir::{Activation, Graph, Meaning, Op, UnaryOp, ValueId};

/// The graph of the raw scores behind the `chosen` result. Two opposite scores of two classes become the second alone.
pub(super) fn of(builder: &Builder, chosen: &Chosen, model: &Graph) -> Result<Graph> {
    let (mut graph, nodes) = (model.clone(), &model.nodes);
    let (mut id, mut is_linked) = (chosen.id, false);
    graph.output = loop {
        let is_of_row = |other: ValueId| is_shared(nodes, other) && nodes[other].constant().is_none();
        id = match (&nodes[id].op, &nodes[id].inputs[..]) {
            (Op::Activation(Activation::Exp), &[x]) if is_shifted(nodes, x) => {
                is_linked = true;
                break nodes[x].inputs[0];
            }
            (Op::Activation(Activation::Sigmoid | Activation::Exp) | Op::Softmax { .. }, &[x]) => {
                is_linked = true;
                break x;
            }
            (Op::Reshape | Op::Cast | Op::Unary(UnaryOp::ToBf16 | UnaryOp::ToF16), &[x]) => x,
            // Probabilities that are scaled to add up to 1, or their logarithms.
            (&Op::Binary(DIV | SUB), &[x, total])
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
    // A forest's shares of votes are probabilities that have no link.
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
