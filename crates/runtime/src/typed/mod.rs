//! A program of steps over typed columns, for models that are more than a network: pipelines of encoders,
//! imputers and trees, and networks with embeddings.
//!
//! Every value is a matrix with a fixed width and one row for each row scored, and no step mixes rows.

mod arithmetic;
mod data;
mod kernels;
mod math;
pub(crate) mod missing;
mod moves;
pub(crate) mod network;
mod op;
mod script;
mod specialize;
mod trees;
mod words;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::data::{Data, Kind, Positions};
pub(crate) use self::kernels::{Operand, evaluate};
pub(crate) use self::math::{Binary, Unary};
pub(crate) use self::op::{Node, Op};
pub(crate) use self::words::{Vocabulary, Words};
use crate::error::bail;
use crate::outputs::Outputs;
use crate::program::Program;
use crate::script::{Builder, Value};
use crate::trees::Forest;
use crate::{Domain, Result, Values};

/// The memory to aim for in the values of one tile.
const TILE_BYTES: usize = 4 << 20;
/// The rows of a tile, memory allowing, unless a forest asks for more.
const TILE_ROWS: usize = 1024;

pub(crate) struct TypedProgram {
    /// The inputs come first, and the result is last.
    nodes: Arc<[Node]>,
    /// What runs instead of the forests at these nodes.
    cut: HashMap<usize, Forest>,
    inputs: usize,
    /// For each node, the last one that reads it.
    last_readers: Vec<usize>,
    vocabulary: Arc<Vocabulary>,
    row_bytes: usize,
}

/// Keeps the inputs and what `result` needs. The result is then the last node, if it is not an input.
pub(crate) fn prune(mut nodes: Vec<Node>, result: usize) -> Vec<Node> {
    let mut needed: Vec<bool> = nodes.iter().map(|node| matches!(node.op, Op::Input(_))).collect();
    needed[result] = true;
    for id in (0..=result).rev() {
        if needed[id] {
            nodes[id].inputs.iter().for_each(|&input| needed[input] = true);
        }
    }
    let mut positions = vec![0; nodes.len()];
    (1..nodes.len()).for_each(|id| positions[id] = positions[id - 1] + usize::from(needed[id - 1]));
    nodes.iter_mut().flat_map(|node| &mut node.inputs).for_each(|input| *input = positions[*input]);
    nodes.into_iter().zip(needed).filter_map(|(node, needed)| needed.then_some(node)).collect()
}

impl TypedProgram {
    /// `nodes` are [pruned](prune).
    pub fn new(mut nodes: Vec<Node>, vocabulary: Vocabulary) -> Result<Self> {
        network::extract(&mut nodes)?;
        let result = nodes.len() - 1;
        let nodes = prune(nodes, result);
        let mut last_readers = vec![0; nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&input| last_readers[input] = id);
        }
        let inputs = nodes.iter().filter(|node| matches!(node.op, Op::Input(_))).count();
        let widths = nodes.iter().filter(|node| node.constant().is_none()).map(|node| node.width);
        // A step may also hold its operands and its result as f64.
        let row_bytes = size_of::<f64>() * (widths.clone().sum::<usize>() + 3 * widths.max().unwrap_or(1));
        Ok(Self {
            nodes: nodes.into(),
            cut: HashMap::new(),
            inputs,
            last_readers,
            vocabulary: vocabulary.into(),
            row_bytes,
        })
    }

    fn forest(&self, id: usize) -> Option<&Forest> {
        let Op::Trees(whole) = &self.nodes[id].op else { return None };
        Some(self.cut.get(&id).unwrap_or(whole))
    }

    fn check(&self, inputs: &[Values], rows: usize) -> Result<()> {
        if inputs.len() != self.inputs {
            bail!(Input, "the model has {} inputs, but {} were given", self.inputs, inputs.len());
        }
        for (position, (node, input)) in self.nodes.iter().zip(inputs).enumerate() {
            let (kind, len) = match input {
                Values::F32(values) => (Kind::F32, values.len()),
                Values::F64(values) => (Kind::F64, values.len()),
                Values::I64(values) => (Kind::Int, values.len()),
                Values::Text(values) => (Kind::Text, values.len()),
            };
            let (wanted, width) = (node.kind, node.width);
            if (kind, len) != (wanted, rows * width) {
                bail!(
                    Input,
                    "input {position} has {len} {kind:?} values, not {rows} rows of {width} {wanted:?}"
                );
            }
        }
        Ok(())
    }

    fn run_tile(&self, inputs: &[Values], rows: Range<usize>, output: &mut Outputs) -> Result<()> {
        let mut words = Words::new(&self.vocabulary);
        let mut values: Vec<Data> = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let range = rows.start * node.width..rows.end * node.width;
            let value = match node.op {
                Op::Constant(_) => Data::EMPTY,
                Op::Input(position) => match inputs[position] {
                    Values::F32(all) => Data::F32(all[range].to_vec()),
                    Values::F64(all) => Data::F64(all[range].to_vec()),
                    Values::I64(all) => Data::I64(all[range].to_vec()),
                    Values::Text(all) => Data::I64(all[range].iter().map(|&word| words.code(word)).collect()),
                },
                _ => {
                    let operands: Vec<_> = node.inputs.iter().map(|&id| self.operand(&values, id)).collect();
                    match self.cut.get(&id) {
                        Some(forest) => trees::score(forest, operands[0], rows.len(), node.kind)?,
                        None => evaluate(node, &operands, rows.len(), &words)?,
                    }
                }
            };
            values.push(value);
            for &input in node.inputs.iter().filter(|&&input| self.last_readers[input] == id) {
                values[input] = Data::EMPTY;
            }
        }
        let Operand { data: result, width, .. } = self.operand(&values, self.nodes.len() - 1);
        if let Data::I64(integers) = result
            && let Some(integer) = integers.iter().find(|&&n| n as f32 as i128 != i128::from(n))
        {
            bail!(Input, "the result {integer} is an integer that a 32-bit float cannot hold");
        }
        // A constant has one row, which is repeated.
        let results = result.floats();
        for _ in 0..rows.len() * width / results.len() {
            output.extend(results.iter().copied());
        }
        Ok(())
    }

    fn operand<'a>(&'a self, values: &'a [Data], id: usize) -> Operand<'a> {
        let node = &self.nodes[id];
        Operand { data: node.constant().unwrap_or(&values[id]), kind: node.kind, width: node.width }
    }
}

impl Program for TypedProgram {
    fn run(&self, inputs: &[Values], mut output: Outputs) -> Result<()> {
        let (width, tile_rows) = (self.nodes[self.nodes.len() - 1].width, self.tile_rows());
        if !output.len().is_multiple_of(width) {
            bail!(Input, "room for {} results is not whole rows of {width}", output.len());
        }
        let rows = output.len() / width;
        self.check(inputs, rows)?;
        for start in (0..rows).step_by(tile_rows) {
            self.run_tile(inputs, start..rows.min(start + tile_rows), &mut output)?;
        }
        Ok(())
    }

    fn gives_f64(&self) -> bool {
        self.nodes[self.nodes.len() - 1].kind == Kind::F64
    }

    fn bytes(&self) -> usize {
        self.vocabulary.bytes()
            + self.nodes.iter().map(|node| size_of::<Node>() + node.op.bytes()).sum::<usize>()
    }

    fn working_bytes(&self) -> usize {
        let scratch = self.nodes.iter().map(|node| match &node.op {
            Op::Network { executable, .. } => executable.arena_bytes(),
            Op::Trees(trees) => trees.working_bytes(),
            _ => 0,
        });
        self.tile_rows() * self.row_bytes + scratch.sum::<usize>()
    }

    fn tile_rows(&self) -> usize {
        let wanted = self.nodes.iter().fold(TILE_ROWS, |rows, node| match &node.op {
            Op::Trees(trees) => rows.max(trees.tile_rows()),
            _ => rows,
        });
        1 << (TILE_BYTES / self.row_bytes).clamp(1, wanted).ilog2()
    }

    fn work_per_row(&self) -> usize {
        self.nodes.iter().map(Node::work).sum()
    }

    fn used_features(&self, _: usize) -> Vec<bool> {
        self.live_features()
    }

    fn specialize(&self, domains: &[Domain], _: Option<&[usize]>) -> Option<Box<dyn Program>> {
        let cut = (self.splits() > 0).then(|| self.cut_forests(domains)).filter(|cut| !cut.is_empty())?;
        let (nodes, vocabulary) = (Arc::clone(&self.nodes), Arc::clone(&self.vocabulary));
        Some(Box::new(Self { nodes, cut, last_readers: self.last_readers.clone(), vocabulary, ..*self }))
    }

    fn script<'a>(&'a self, script: &mut Builder<'a>, features: &[Value]) -> Option<Vec<Value>> {
        self.write_script(script, features)
    }

    fn splits(&self) -> usize {
        (0..self.nodes.len()).filter_map(|id| self.forest(id)).map(Forest::splits).sum()
    }
}

impl fmt::Display for TypedProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.nodes.iter().filter(|node| !node.inputs.is_empty());
        f.write_str(&steps.map(|node| node.op.to_string()).collect::<Vec<_>>().join(", "))
    }
}
