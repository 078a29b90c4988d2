//! A model as a list of nodes.

use std::fmt;
use std::sync::Arc;

use super::{BinaryOp, ElementType, Fact, Op, Operand, Slice, Switch, Vocabulary};
use crate::base::{Result, bail};
use crate::text::Tokenizer;

/// A node's position in its graph, which also names the value that it defines.
pub type ValueId = usize;

/// One operator and the value that it defines.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands, all of them earlier nodes.
    pub inputs: Vec<ValueId>,
    /// The type and the shape of its result.
    pub fact: Fact,
}

impl Node {
    /// The type of its result.
    pub fn element(&self) -> ElementType {
        self.fact.element
    }

    /// The number of elements in a row of its result.
    pub fn width(&self) -> usize {
        self.fact.width()
    }

    /// Its one row, if it is a constant.
    pub fn constant(&self) -> Option<Slice<'_>> {
        if let Op::Constant(data) = &self.op { Some(data.slice()) } else { None }
    }

    /// Rows of its result, as an operand of a later node.
    pub(crate) fn operand<'a>(&self, data: Slice<'a>) -> Operand<'a> {
        Operand { data, element: self.element(), width: self.width(), varies: self.fact.axis.is_some() }
    }
}

/// A computation from a model's inputs to one matrix of results.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) output: ValueId,
    /// The strings that its constants stand for.
    pub(crate) vocabulary: Arc<Vocabulary>,
}

impl Graph {
    /// The first input.
    pub const INPUT: ValueId = 0;

    /// A graph that returns its one input of `width` f32 features unchanged.
    pub fn new(width: usize) -> Self {
        Self::with_inputs([Fact::rows(ElementType::F32, width)])
    }

    /// A graph that has only these inputs so far.
    pub fn with_inputs(inputs: impl IntoIterator<Item = Fact>) -> Self {
        let nodes = inputs.into_iter().map(|fact| Node { op: Op::Input, inputs: Vec::new(), fact });
        Self { nodes: nodes.collect(), ..Self::default() }
    }

    /// Adds a node, infers its fact, and makes it the output.
    pub fn push(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let facts: Option<Vec<&Fact>> =
            inputs.iter().map(|&input| Some(&self.nodes.get(input)?.fact)).collect();
        let Some(fact) = facts.as_deref().and_then(|facts| op.infer(facts)) else {
            let widths = Vec::from_iter(facts.iter().flatten().map(|fact| fact.width()));
            bail!(Format, "{op} cannot take operands of widths {widths:?}");
        };
        self.output = self.nodes.len();
        self.nodes.push(Node { op, inputs: inputs.to_vec(), fact });
        Ok(self.output)
    }

    /// As [`push`](Self::push), with the result converted to `element`.
    pub fn push_as(&mut self, element: ElementType, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.push(op, inputs).inspect(|&value| self.nodes[value].fact.element = element)
    }

    /// Applies `op` to the current output.
    pub fn then(&mut self, op: Op) -> Result<ValueId> {
        self.push(op, &[self.output])
    }

    /// Applies a graph of one input, which has no constants and no reshapes, to the current output.
    pub(crate) fn then_graph(&mut self, other: &Self) -> Result<ValueId> {
        let mut values = vec![self.output];
        for node in &other.nodes[1..] {
            let inputs = Vec::from_iter(node.inputs.iter().map(|&input| values[input]));
            values.push(self.push(node.op.clone(), &inputs)?);
        }
        self.output = values[other.output];
        Ok(self.output)
    }

    /// Combines the current output with a constant row.
    pub fn then_with(&mut self, op: BinaryOp, constant: Vec<f64>) -> Result<ValueId> {
        let left = self.output;
        let right = self.push_as(self.nodes[left].element(), Op::constant(constant), &[])?;
        self.push(Op::Binary(op), &[left, right])
    }

    /// The nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes that are its inputs.
    pub fn inputs(&self) -> &[Node] {
        &self.nodes[..self.nodes.partition_point(|node| matches!(node.op, Op::Input))]
    }

    /// The value that the graph returns.
    pub fn output(&self) -> ValueId {
        self.output
    }

    /// The number of splits in its forests.
    pub(crate) fn splits(&self) -> usize {
        self.nodes.iter().map(|node| if let Op::Trees(forest) = &node.op { forest.splits() } else { 0 }).sum()
    }

    /// Whether it can tell that a value is none of a feature's categories.
    pub fn lists_categories(&self) -> bool {
        self.nodes.iter().any(|node| match &node.op {
            Op::Find { positions, .. } => positions.are_categories,
            Op::Switch(switch) => switch.branches.iter().any(|branch| branch.graph.lists_categories()),
            _ => false,
        })
    }

    /// Whether it reads texts as tokens, of which it may take only the first.
    pub fn tokenizes(&self) -> bool {
        self.tokenizer().is_some()
            || self.switch().is_some_and(|own| own.branches.iter().any(|own| own.graph.tokenizes()))
    }

    pub(crate) fn tokenizer(&self) -> Option<&Arc<Tokenizer>> {
        if let Op::Tokenize(tokenizer) = &self.nodes.get(self.inputs().len())?.op {
            Some(tokenizer)
        } else {
            None
        }
    }

    /// Its models, if it chooses one for each row.
    pub fn switch(&self) -> Option<&Arc<Switch>> {
        if let Op::Switch(switch) = &self.nodes[self.output].op { Some(switch) } else { None }
    }

    /// The number of features in a row of its first input.
    pub fn input_width(&self) -> usize {
        self.nodes[Self::INPUT].width()
    }

    /// The number of results for a row.
    pub fn output_width(&self) -> usize {
        self.nodes[self.output].width()
    }

    /// Whether its results are f64. Otherwise they are rounded to f32.
    pub fn gives_f64(&self) -> bool {
        self.nodes[self.output].element() == ElementType::F64
    }

    /// The memory that its weights take.
    pub fn bytes(&self) -> usize {
        self.vocabulary.bytes() + self.nodes.iter().map(|node| node.op.bytes()).sum::<usize>()
    }

    /// The multiply-adds in its linear layers, for one row or token.
    pub fn multiply_adds(&self) -> usize {
        let of = |node: &Node| node.op.linear().map_or(0, |linear| node.width() * linear.inputs());
        self.nodes.iter().map(of).sum()
    }

    /// Removes the nodes that the output does not depend on. The inputs stay.
    pub(crate) fn prune(&mut self) {
        let mut needed = Vec::from_iter(self.nodes.iter().map(|node| matches!(node.op, Op::Input)));
        needed[self.output] = true;
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        let mut numbers = vec![0; self.nodes.len()];
        for (id, mut node) in
            std::mem::take(&mut self.nodes).into_iter().enumerate().filter(|&(id, _)| needed[id])
        {
            node.inputs.iter_mut().for_each(|input| *input = numbers[*input]);
            numbers[id] = self.nodes.len();
            self.nodes.push(node);
        }
        self.output = numbers[self.output];
    }

    /// For each value, how many times it is read. Being the output counts as one.
    pub(crate) fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        self.nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .chain([&self.output])
            .for_each(|&input| readers[input] += 1);
        readers
    }
}

/// Lists the operators. One that is applied to several values side by side is listed once.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut names, mut previous) = (Vec::new(), 0);
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.inputs.is_empty()) {
            let name = node.op.to_string();
            if node.inputs.contains(&previous) || names.last() != Some(&name) {
                names.push(name);
            }
            previous = id;
        }
        f.write_str(&names.join(", "))
    }
}
