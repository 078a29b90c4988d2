//! A network that computes only some of its outputs.

use super::{Graph, Linear, Op};

impl Graph {
    /// If it ends in a linear layer: the graph with the `wanted` outputs, and which outputs that has.
    ///
    /// A few more may be kept, because a layer narrower than `wide` would get a kernel that adds in another order.
    pub(crate) fn with_outputs(&self, wanted: &[usize], wide: usize) -> Option<(Self, Vec<usize>)> {
        let Op::Linear(last) = &self.nodes[self.output].op else { return None };
        let fewest = if last.outputs() < wide { 0 } else { wide };
        let others = (0..last.outputs()).filter(|output| !wanted.contains(output));
        let mut kept: Vec<usize> =
            others.take(fewest.saturating_sub(wanted.len())).chain(wanted.iter().copied()).collect();
        kept.sort_unstable();
        if kept.len() == last.outputs() || self.output + 1 != self.nodes.len() {
            return None;
        }
        let weights =
            kept.iter().flat_map(|&output| &last.weights[output * last.inputs()..][..last.inputs()]);
        let bias = kept.iter().map(|&output| last.bias[output]).collect();
        let op =
            Op::Linear(Linear { weights: weights.copied().collect(), bias, activation: last.activation });
        let mut graph = Self { nodes: self.nodes[..self.output].to_vec(), output: Self::INPUT };
        graph.push(op, &self.nodes[self.output].inputs).ok()?;
        Some((graph, kept))
    }
}
