//! Finds the steps that form a [`Graph`], so that they get the tuned kernels.
//!
//! A graph's passes change the rounding of arithmetic, which could carry a value across a tree's threshold. So
//! within a larger program a graph starts only at a matrix product, whose rounding nobody can rely on.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::{Binary, Data, Kind, Node, Op, Unary};
use crate::cpu::Cpu;
use crate::error::bail;
use crate::graph::{self, BinaryOp, Graph};
use crate::{Backend, Result};

/// The most nodes in a graph, whose arena takes quadratic time to plan.
const MAX_NODES: usize = 4096;
/// How many of its standard deviations from zero a feature may be centred within a graph.
const MAX_CENTRE: f32 = 32.0;

/// The graph that does the work of all `nodes`, if there is one. The first node must be the only input.
pub(crate) fn whole(nodes: &mut [Node]) -> Result<Option<Graph>> {
    let members: Vec<usize> = (1..nodes.len()).filter(|&id| nodes[id].constant().is_none()).collect();
    let is_network = nodes[0].kind == Kind::F32
        && nodes.last().is_some_and(|last| last.constant().is_none())
        && members.len() <= MAX_NODES
        && members.iter().all(|&id| fits(nodes, id, 1))
        && !members
            .iter()
            .take_while(|&&id| !matches!(nodes[id].op, Op::Linear(_)))
            .any(|&id| scales_far_centre(nodes, id));
    is_network.then(|| build(nodes, 0, &members, 1)).transpose()
}

/// Whether step `id` ends `(x - mean) * scale` for a feature far from zero, such as a year. A graph would compute
/// `x * scale - mean * scale`, which cancels most of the digits of an f32.
fn scales_far_centre(nodes: &[Node], id: usize) -> bool {
    let with_constant = |id: usize| match (&nodes[id].op, &nodes[id].inputs[..]) {
        (&Op::Binary(Binary::Arithmetic(op)), &[a, b]) => [(a, b), (b, a)]
            .into_iter()
            .find_map(|(x, other)| Some((op, x, nodes[other].constant()?.singles()))),
        _ => None,
    };
    let Some((op @ (BinaryOp::Mul | BinaryOp::Div), centred, scales)) = with_constant(id) else {
        return false;
    };
    let Some((BinaryOp::Add | BinaryOp::Sub, _, means)) = with_constant(centred) else { return false };
    let centre = |(mean, scale): (&f32, &f32)| if op == BinaryOp::Mul { mean * scale } else { mean / scale };
    means.iter().zip(scales.iter()).map(centre).any(|centre| centre.abs() > MAX_CENTRE)
}

/// Replaces each run of steps that starts with a matrix product by one network. The rest of the run is left unread.
pub(super) fn extract(nodes: &mut [Node]) -> Result<()> {
    let mut readers = vec![0usize; nodes.len()];
    nodes.iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);
    for first in 0..nodes.len() {
        let Op::Linear(linear) = &nodes[first].op else { continue };
        let (source, pieces) = (nodes[first].inputs[0], nodes[first].width / linear.outputs());
        let members = grow(nodes, &readers, first, pieces);
        let graph = Arc::new(build(nodes, source, &members, pieces)?.optimize());
        let last = &mut nodes[members[members.len() - 1]];
        last.inputs = vec![source];
        last.op = Op::Network {
            executable: Cpu::detect().prepare(&graph)?,
            multiply_adds: pieces * graph.multiply_adds(),
            graph,
        };
    }
    Ok(())
}

/// The longest run from `first` that reads only that node's operand, and of which only the last is read elsewhere.
fn grow(nodes: &[Node], readers: &[usize], first: usize, pieces: usize) -> Vec<usize> {
    let source = nodes[first].inputs[0];
    let (mut members, mut closed, mut pending_reads) = (vec![first], 1, readers[first]);
    for (id, node) in nodes.iter().enumerate().skip(first + 1).take(MAX_NODES) {
        let is_member = |input: &usize| members.binary_search(input).is_ok();
        let reads = node.inputs.iter().filter(|input| is_member(input)).count();
        if reads == 0 {
            continue;
        }
        let is_inside =
            |input: &usize| is_member(input) || *input == source || nodes[*input].constant().is_some();
        if !node.inputs.iter().all(is_inside) || !fits(nodes, id, pieces) {
            break;
        }
        members.push(id);
        pending_reads -= reads;
        if pending_reads == 0 {
            closed = members.len();
        }
        pending_reads += readers[id];
    }
    members.truncate(closed);
    members
}

/// Whether a graph can do this step, when each row is cut into `pieces` rows of the graph.
fn fits(nodes: &[Node], id: usize, pieces: usize) -> bool {
    let node = &nodes[id];
    let width = node.width / pieces;
    let repeats = |data: &Data| {
        let values = data.singles();
        pieces == 1 || values.chunks(width).all(|piece| *piece == values[..width])
    };
    node.kind == Kind::F32
        && match &node.op {
            Op::Linear(linear) => node.width == pieces * linear.outputs(),
            Op::Softmax { run, .. } | Op::LayerNorm { run, .. } => node.width == pieces * run,
            Op::Unary(Unary::Activation(_)) => true,
            Op::Binary(Binary::Arithmetic(_)) => {
                node.inputs.iter().all(|&input| nodes[input].constant().is_none_or(repeats))
            }
            _ => false,
        }
}

/// Moves `members` into a graph.
fn build(nodes: &mut [Node], source: usize, members: &[usize], pieces: usize) -> Result<Graph> {
    let mut graph = Graph::new(nodes[source].width / pieces);
    let mut values = HashMap::from([(source, Graph::INPUT)]);
    for &id in members {
        let mut inputs = Vec::new();
        for &input in &nodes[id].inputs {
            inputs.push(match nodes[input].constant() {
                Some(data) => {
                    graph.push(graph::Op::Constant(data.floats()[..data.len() / pieces].to_vec()), &[])?
                }
                None => values[&input],
            });
        }
        let op = match mem::replace(&mut nodes[id].op, Op::Cast) {
            Op::Linear(linear) => graph::Op::Linear(linear),
            Op::Softmax { log, .. } => graph::Op::Softmax { log },
            Op::LayerNorm { epsilon, .. } => graph::Op::LayerNorm { epsilon },
            Op::Unary(Unary::Activation(activation)) => graph::Op::Activation(activation),
            Op::Binary(Binary::Arithmetic(op)) => graph::Op::Binary(op),
            other => bail!(Internal, "{other} is not a step of a network"),
        };
        values.insert(id, graph.push(op, &inputs)?);
    }
    Ok(graph)
}
