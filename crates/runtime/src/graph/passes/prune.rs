//! Removes the nodes that the output does not depend on.

use crate::graph::Graph;

pub(super) fn run(graph: &mut Graph) {
    let mut needed = vec![false; graph.nodes.len()];
    needed[Graph::INPUT] = true;
    needed[graph.output] = true;
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if needed[index] {
            node.inputs.iter().for_each(|&input| needed[input] = true);
        }
    }
    let mut renumbered = vec![0; graph.nodes.len()];
    for (index, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        if needed[index] {
            node.inputs.iter_mut().for_each(|input| *input = renumbered[*input]);
            renumbered[index] = graph.nodes.len();
            graph.nodes.push(node);
        }
    }
    graph.output = renumbered[graph.output];
}
