//! The steps of a typed program.

use std::fmt;
use std::sync::Arc;

use super::{Binary, Data, Kind, Positions, Unary};
use crate::Executable;
use crate::graph::{Graph, Linear};
use crate::trees::Forest;

/// One step and the value that it defines: `width` values of one type for each row.
pub(crate) struct Node {
    pub op: Op,
    /// The positions of its operands, all of them earlier nodes.
    pub inputs: Vec<usize>,
    pub kind: Kind,
    pub width: usize,
}

/// What a node computes for each row. A `run` cuts the row into pieces of that length, each treated alone.
pub(crate) enum Op {
    /// The model's input at this position.
    Input(usize),
    Constant(Data),
    /// These columns of its operand.
    Select(Vec<u32>),
    /// The columns of all its operands.
    Concat,
    /// Converts to the node's type.
    Cast,
    /// Keeps the low bits of integers.
    Wrap {
        bits: u32,
        signed: bool,
    },
    /// Integers as they are, or an error if one is outside this range.
    Within {
        low: i64,
        high: i64,
    },
    Unary(Unary),
    Binary(Binary),
    /// The second operand where the first is true, else the third.
    Where,
    /// A product of each run of f32 with constant weights.
    Linear(Linear),
    /// Products of `m` by `k` matrices with as many `k` by `n` ones.
    MatMul {
        m: usize,
        k: usize,
        n: usize,
    },
    Reduce {
        with: Binary,
        run: usize,
    },
    ArgMax {
        run: usize,
    },
    Softmax {
        log: bool,
        run: usize,
    },
    LayerNorm {
        epsilon: f32,
        run: usize,
    },
    /// From each table of `count` entries of `run` values in the first operand, those that the second names.
    Take {
        count: usize,
        run: usize,
    },
    /// The position of each value in a list, else `absent`, else an error.
    Find {
        positions: Positions,
        absent: Option<i64>,
    },
    /// For each position, `count` zeros with a one there.
    OneHot {
        count: usize,
    },
    Trees(Box<Forest>),
    /// The first operand, with NaN in each row where the second has a NaN.
    NanIfMissing,
    /// A graph, which is ready for the CPU backend.
    Network {
        graph: Arc<Graph>,
        executable: Box<dyn Executable>,
        multiply_adds: usize,
    },
}

impl Node {
    pub fn constant(&self) -> Option<&Data> {
        match &self.op {
            Op::Constant(data) => Some(data),
            _ => None,
        }
    }

    /// About how many multiply-adds of a network take as long as one row of this step.
    pub(super) fn work(&self) -> usize {
        /// A value that is computed without vector instructions.
        const SCALAR: usize = 32;
        match &self.op {
            Op::Constant(_) => 0,
            Op::MatMul { k: run, .. } | Op::Reduce { run, .. } | Op::ArgMax { run } => {
                SCALAR * self.width * run
            }
            Op::Trees(trees) => trees.work_per_row(),
            Op::Network { multiply_adds, .. } => *multiply_adds,
            _ => SCALAR * self.width,
        }
    }
}

impl Op {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Constant(data) => data.bytes(),
            Self::Select(columns) => size_of_val(&columns[..]),
            Self::Linear(linear) => size_of_val(&linear.weights[..]),
            Self::Find { positions, .. } => positions.bytes(),
            Self::Trees(trees) => trees.bytes(),
            Self::Network { graph, executable, .. } => graph.bytes() + executable.weight_bytes(),
            _ => 0,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lower = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase();
        f.write_str(match self {
            Self::Unary(Unary::Activation(activation)) => return activation.fmt(f),
            Self::Unary(function) => return f.write_str(&lower(function)),
            Self::Binary(Binary::Arithmetic(op)) => return f.write_str(&lower(op)),
            Self::Binary(function) => return f.write_str(&lower(function)),
            Self::Trees(trees) => return trees.fmt(f),
            Self::Network { graph, .. } => return write!(f, "network[{graph}]"),
            Self::Input(_) => "input",
            Self::Constant(_) => "constant",
            Self::Select(_) => "select",
            Self::Concat => "concat",
            Self::Cast | Self::Wrap { .. } | Self::Within { .. } => "cast",
            Self::NanIfMissing => "nan_if_missing",
            Self::Where => "where",
            Self::Linear(_) | Self::MatMul { .. } => "matmul",
            Self::Reduce { .. } => "reduce",
            Self::ArgMax { .. } => "argmax",
            Self::Softmax { log: false, .. } => "softmax",
            Self::Softmax { log: true, .. } => "log_softmax",
            Self::LayerNorm { .. } => "layer_norm",
            Self::Take { .. } => "lookup",
            Self::Find { .. } => "encode",
            Self::OneHot { .. } => "one_hot",
        })
    }
}
