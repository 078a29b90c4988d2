//! Cuts a graph into runs of nodes that can each be on a different device.

use std::ops::Range;

use super::{Graph, Node, Op, ValueId};

/// A run of nodes that reads one earlier value and hands on one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// Its nodes. The value that it reads is the one just before them.
    pub nodes: Range<ValueId>,
    /// The width of the value that it reads.
    pub input_width: usize,
    /// The width of the value that it hands on.
    pub output_width: usize,
    /// The memory that its weights take in the graph.
    pub bytes: usize,
}

impl Graph {
    /// The graph, cut where exactly one value is alive. There is always at least one section.
    ///
    /// Only a matrix product is worth a copy between devices, so other steps stay with the product before them,
    /// or with the first one.
    pub fn sections(&self) -> Vec<Section> {
        let mut bounds = vec![Self::INPUT + 1];
        let (mut latest_cut, mut seen_product) = (None, false);
        for (value, alone) in self.alive_alone().into_iter().enumerate() {
            if matches!(self.nodes[value].op, Op::Linear(_)) {
                bounds.extend(latest_cut.take());
                seen_product = true;
            }
            if alone && seen_product {
                latest_cut = Some(value + 1);
            }
        }
        bounds.push(self.nodes.len());
        bounds.windows(2).map(|pair| self.section(pair[0]..pair[1])).collect()
    }

    /// A copy of `nodes`, which must span whole sections, as a graph of its own.
    pub(crate) fn extract(&self, nodes: Range<ValueId>) -> Self {
        let input = nodes.start - 1;
        let mut part = Self::new(self.nodes[input].width);
        part.output = self.result_of(&nodes) - input;
        part.nodes.extend(self.nodes[nodes].iter().map(|node| Node {
            op: node.op.clone(),
            inputs: node.inputs.iter().map(|operand| operand - input).collect(),
            width: node.width,
        }));
        part
    }

    fn section(&self, nodes: Range<ValueId>) -> Section {
        Section {
            input_width: self.nodes[nodes.start - 1].width,
            output_width: self.nodes[self.result_of(&nodes)].width,
            bytes: self.nodes[nodes.clone()].iter().map(|node| node.op.bytes()).sum(),
            nodes,
        }
    }

    fn result_of(&self, nodes: &Range<ValueId>) -> ValueId {
        if nodes.end == self.nodes.len() { self.output } else { nodes.end - 1 }
    }

    /// For each value, whether nothing after it needs a value from before it.
    fn alive_alone(&self) -> Vec<bool> {
        let mut alone = vec![false; self.nodes.len()];
        let mut earliest_needed = self.output;
        for (value, node) in self.nodes.iter().enumerate().rev() {
            alone[value] = earliest_needed == value;
            earliest_needed = node.inputs.iter().copied().fold(earliest_needed, usize::min);
        }
        alone
    }
}
