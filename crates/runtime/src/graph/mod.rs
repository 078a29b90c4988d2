//! The graph that every model format is lowered to, and that every backend runs.
//!
//! Each node defines one value: a matrix of f32 with a fixed width and a symbolic number of rows. Only
//! [`Attention`] mixes rows, and only within a sequence. So a backend may cut a batch between any two sequences,
//! and anywhere at all in a graph without it.

mod activation;
mod attention;
mod layout;
mod op;
mod outputs;
mod passes;
mod sections;

pub use activation::Activation;
pub use attention::{Attention, RelativeBias};
pub use layout::{LENGTH, ROWS};
pub use op::{Affine, BinaryOp, Linear, Op};
pub use sections::Section;

use crate::Result;
use crate::error::bail;

/// A node's position in its graph, which also names the value that it defines.
pub type ValueId = usize;

/// One operation and the value that it defines.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands, all of them earlier nodes.
    pub inputs: Vec<ValueId>,
    /// The number of values in each row of its result.
    pub width: usize,
}

/// A computation from one matrix of features to one matrix of outputs. Shapes are checked as it is built.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    nodes: Vec<Node>,
    output: ValueId,
}

impl Graph {
    /// The features: the first node of every graph.
    pub const INPUT: ValueId = 0;

    /// A graph that returns its `width` features unchanged.
    pub fn new(width: usize) -> Self {
        let input = Node { op: Op::Input, inputs: Vec::new(), width };
        Self { nodes: vec![input], output: Self::INPUT }
    }

    /// Adds a node and makes it the output.
    pub fn push(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let widths: Option<Vec<usize>> =
            inputs.iter().map(|&input| self.nodes.get(input).map(|node| node.width)).collect();
        let Some(width) = widths.as_deref().and_then(|widths| op.output_width(widths)) else {
            bail!(Format, "{op} cannot take operands of widths {:?}", widths.unwrap_or_default());
        };
        self.output = self.nodes.len();
        self.nodes.push(Node { op, inputs: inputs.to_vec(), width });
        Ok(self.output)
    }

    /// Applies `op` to the current output.
    pub fn then(&mut self, op: Op) -> Result<ValueId> {
        self.push(op, &[self.output])
    }

    /// Combines the current output with a constant row.
    pub fn then_with(&mut self, op: BinaryOp, constant: Vec<f64>) -> Result<ValueId> {
        let left = self.output;
        let right = self.push(Op::Constant(constant), &[])?;
        self.push(Op::Binary(op), &[left, right])
    }

    /// The nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The value that the graph returns.
    pub fn output(&self) -> ValueId {
        self.output
    }

    /// The number of features in a row.
    pub fn input_width(&self) -> usize {
        self.nodes[Self::INPUT].width
    }

    /// The number of outputs for a row.
    pub fn output_width(&self) -> usize {
        self.nodes[self.output].width
    }

    /// The memory that the graph's weights take.
    pub fn bytes(&self) -> usize {
        self.nodes.iter().map(|node| node.op.bytes()).sum()
    }

    /// Whether it must be told where each sequence of rows ends.
    pub fn mixes_rows(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Attention(_)))
    }

    /// The multiply-adds in the matrix products for one row.
    pub fn multiply_adds(&self) -> usize {
        let of = |node: &Node| match &node.op {
            Op::Linear(linear) => linear.weights.len(),
            _ => 0,
        };
        self.nodes.iter().map(of).sum()
    }
}

impl std::fmt::Display for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let steps: Vec<String> = self.nodes[1..].iter().map(|node| node.op.to_string()).collect();
        f.write_str(&steps.join(", "))
    }
}
