//! A network that computes only some of its outputs.

use super::{Activation, Graph, Linear, Op};

impl Graph {
    /// If it ends in a linear layer: a graph that gives the `wanted` outputs first, and then at least one whose weights
    /// are zero. That one is NaN if the layer's input is not finite, which is when any output left out can be NaN.
    ///
    /// There may be several of those, because a layer narrower than `wide` would get a kernel that adds in another order.
    pub(crate) fn with_outputs(&self, wanted: &[usize], wide: usize) -> Option<Self> {
        let Op::Linear(last) = &self.nodes[self.output].op else { return None };
        let width = (wanted.len() + 1).max(if last.outputs() < wide { 0 } else { wide });
        let is_finite = || last.weights.iter().chain(&last.bias).all(|value| value.is_finite());
        let makes_nan = last.activation == Activation::Sqrt;
        if width >= last.outputs() || self.output + 1 != self.nodes.len() || makes_nan || !is_finite() {
            return None;
        }
        let rows = wanted.iter().flat_map(|&output| &last.weights[output * last.inputs()..][..last.inputs()]);
        let mut weights: Vec<f32> = rows.copied().collect();
        let mut bias: Vec<f32> = wanted.iter().map(|&output| last.bias[output]).collect();
        weights.resize(width * last.inputs(), 0.0);
        bias.resize(width, 0.0);
        let mut graph = Self { nodes: self.nodes[..self.output].to_vec(), output: Self::INPUT };
        let op = Op::Linear(Linear { weights, bias, activation: last.activation });
        graph.push(op, &self.nodes[self.output].inputs).ok()?;
        Some(graph)
    }
}
