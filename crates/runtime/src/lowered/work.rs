//! The kinds of work that are timed.

use crate::ir::forest::Forest;
use crate::ir::{Activation, Graph, Node, Op};

/// What is done to each row. A `width` is the number of values in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Work {
    /// A matrix product, with its bias and any cheap activation.
    MatrixProduct { inputs: usize, outputs: usize },
    /// A few arithmetic operations on each value, or a conversion.
    ElementWise { width: usize },
    /// An exponential or the like of each value. A `fused` one shares the kernel of the work before it.
    Transcendental { width: usize, fused: bool },
    /// Several passes over each row, as in a softmax or a layer norm.
    RowWise { width: usize },
    /// A distance between vectors of f32, or of f64 if `double`.
    Distance { width: usize, double: bool },
    /// A comparison, and the selection of the rows that pass it.
    Filter,
    /// The selection of the first few rows in the order of a column.
    TopK,
    /// Trees in which a row meets `steps` nodes in all. The CPU has a kernel of its own for `small` ones.
    Trees { steps: usize, small: bool },
    /// Finding a key in a join's table, and listing the pairs.
    Join,
    /// Finding a row's group, and adding `values` values to it.
    Aggregate { values: usize },
    /// Anything else. It is taken to cost nothing anywhere.
    Unmeasured,
}

impl Work {
    /// The work in a graph, in order.
    pub fn of_graph(graph: &Graph) -> Vec<Self> {
        graph.nodes().iter().flat_map(Self::of_node).collect()
    }

    /// The work in a forest's small trees, and in the others.
    pub(crate) fn of_forest(forest: &Forest) -> [Self; 2] {
        [true, false].map(|small| {
            let trees = forest.trees.iter().filter(|tree| tree.is_small() == small);
            Self::Trees { steps: trees.map(|tree| tree.mean_depth() + 1).sum(), small }
        })
    }

    pub(super) fn of_node(node: &Node) -> impl Iterator<Item = Self> {
        let width = node.width();
        let expensive = |activation, fused| {
            is_transcendental(activation).then_some(Self::Transcendental { width, fused })
        };
        let cheap = Some(Self::ElementWise { width });
        if let Some(linear) = node.op.linear() {
            let product = Self::MatrixProduct { inputs: linear.inputs(), outputs: width };
            return [Some(product), expensive(linear.activation(), true)].into_iter().flatten();
        }
        let works = match &node.op {
            Op::Input | Op::Reshape => [None, None],
            Op::Affine(affine) => [cheap, expensive(affine.activation, true)],
            Op::Activation(activation) => [expensive(*activation, false).or(cheap), None],
            Op::Constant(_) | Op::Binary(_) => [cheap, None],
            Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::Rotate(_) | Op::Softmax { .. } => {
                [Some(Self::RowWise { width }), None]
            }
            _ => [Some(Self::Unmeasured), None],
        };
        works.into_iter().flatten()
    }

    /// The kernels that a GPU launches for one batch.
    pub(crate) fn launches(self) -> f64 {
        match self {
            Self::Unmeasured | Self::Trees { steps: 0, .. } | Self::Transcendental { fused: true, .. } => 0.0,
            // One marks the rows, and two compact them.
            Self::Filter => 3.0,
            // In each of two rounds, one marks the rows and one compacts them.
            Self::TopK => 4.0,
            // One finds the matches, and two list the pairs.
            Self::Join => 3.0,
            // Four make the groups, and two compact them.
            Self::Aggregate { .. } => 6.0,
            _ => 1.0,
        }
    }
}

fn is_transcendental(activation: Activation) -> bool {
    use Activation::{Identity, LeakyRelu, Relu, Sqrt};
    !matches!(activation, Identity | Relu | LeakyRelu(_) | Sqrt)
}
