//! Writes operations on tensors as the nodes of a graph.
//!
//! The graph is read as it would run on a batch of one row. Every shape is then known, a tensor is one row of a
//! node's result, and no row can affect another. Nodes on constants are computed here.

use std::collections::HashMap;

use super::proto::Model;
use super::tensor::{Tensor, count};
use crate::base::limits::MAX_WIDTH;
use crate::base::{Result, bail};
use crate::import::SideFiles;
use crate::ir::{
    Axis, Data, ElementType, Evaluator, Fact, Labels, Meaning, Node, Op, Operand, Slice, Vocabulary, Words,
};

/// The values that the nodes of any model may hold and compute, and the further ones for each byte of its files.
const ROOM: usize = 1 << 24;
const ROOM_PER_BYTE: usize = 4;
/// What a node takes from the room, apart from its values.
const NODE_ROOM: usize = 32;

/// A tensor of the graph.
#[derive(Clone, Debug)]
pub(super) struct Value {
    /// The node that computes it.
    pub id: usize,
    pub kind: ElementType,
    pub shape: Vec<usize>,
    /// The axis that stands for the rows of a batch, where that is certain.
    pub row_axis: Option<usize>,
}

impl Value {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same values under a shape of the same size. Rows that were the first axis stay so.
    pub fn with_shape(&self, shape: Vec<usize>) -> Result<Self> {
        if count(&shape)? != self.len() {
            bail!(Format, "the shape {:?} of one row cannot become {shape:?}", self.shape);
        }
        let row_axis = self.row_axis.filter(|&axis| axis == 0 && shape.first() == Some(&1));
        Ok(Self { shape, row_axis, ..*self })
    }
}

pub(super) struct Builder<'a> {
    pub nodes: Vec<Node>,
    pub vocabulary: Vocabulary,
    /// The version of the standard operators.
    pub opset: i64,
    pub is_from_skl2onnx: bool,
    pub is_from_onnxmltools: bool,
    /// The number of rows that the inputs are fixed at, if they are.
    pub batch: Option<usize>,
    /// What operators have said of the results of nodes.
    pub meanings: HashMap<usize, Meaning>,
    pub labels: HashMap<usize, Labels>,
    pub parameters: usize,
    files: &'a SideFiles,
    evaluate: Evaluator,
    room: usize,
}

impl<'a> Builder<'a> {
    pub fn new(model: &Model, file_bytes: usize, files: &'a SideFiles, evaluate: Evaluator) -> Self {
        let bytes = file_bytes + files.values().map(Vec::len).sum::<usize>();
        Self {
            nodes: Vec::new(),
            vocabulary: Vocabulary::default(),
            opset: model.opset,
            is_from_skl2onnx: model.producer == "skl2onnx",
            is_from_onnxmltools: model.producer == "OnnxMLTools",
            batch: None,
            meanings: HashMap::new(),
            labels: HashMap::new(),
            parameters: 0,
            files,
            evaluate,
            room: ROOM + ROOM_PER_BYTE * bytes,
        }
    }

    /// Accounts for `values` before they are allocated or computed.
    pub fn spend(&mut self, values: usize) -> Result<()> {
        let Some(left) = self.room.checked_sub(values) else {
            bail!(Limit, "the graph's tensors are out of all proportion to the size of the file");
        };
        self.room = left;
        Ok(())
    }

    /// Adds a node, or its result if its operands are constants.
    pub fn push(
        &mut self,
        op: Op,
        operands: &[&Value],
        kind: ElementType,
        shape: Vec<usize>,
    ) -> Result<Value> {
        let width = count(&shape)?;
        self.spend(width + NODE_ROOM)?;
        // The shape of one row leaves out the leading axis that stands for the batch.
        let axis = (!matches!(op, Op::Constant(_))).then_some(Axis::Rows);
        let fact = Fact {
            element: kind,
            axis,
            shape: axis.and(shape.strip_prefix(&[1])).unwrap_or(&shape).to_vec(),
        };
        let mut node = Node { op, inputs: operands.iter().map(|value| value.id).collect(), fact };
        let constant = |value: &&Value| Some(self.nodes[value.id].operand(self.data(value)?));
        let constants: Option<Vec<Operand>> = operands.iter().map(constant).collect();
        let folded = match constants {
            _ if matches!(node.op, Op::Constant(_)) => None,
            _ if width == 0 => Some(Data::of_floats(kind, Vec::new())),
            _ if operands.iter().any(|value| value.len() == 0) => bail!(Format, "an operand is empty"),
            Some(all) if !all.is_empty() => {
                Some((self.evaluate)(&node, &all, 1, &Words::new(&self.vocabulary))?)
            }
            _ if width > MAX_WIDTH => bail!(Limit, "one row has {width} values; the limit is {MAX_WIDTH}"),
            _ => None,
        };
        if let Some(data) = folded {
            (node.op, node.inputs, node.fact.axis) = (Op::Constant(data.into()), Vec::new(), None);
        }
        self.nodes.push(node);
        let from_end = |value: &&Value| Some(value.shape.len() - value.row_axis?);
        let row_axis = operands.iter().find_map(from_end).and_then(|back| shape.len().checked_sub(back));
        let row_axis = row_axis.filter(|&axis| shape[axis] == 1);
        Ok(Value { id: self.nodes.len() - 1, kind, shape, row_axis })
    }

    /// Adds a node that keeps the type and the shape of `x`.
    pub fn map(&mut self, op: Op, x: &Value) -> Result<Value> {
        self.push(op, &[x], x.kind, x.shape.clone())
    }

    pub fn constant(&mut self, kind: ElementType, data: Data, shape: Vec<usize>) -> Result<Value> {
        if count(&shape)? != data.slice().len() {
            bail!(Format, "{} values do not fill the shape {shape:?}", data.slice().len());
        }
        self.push(Op::Constant(data.into()), &[], kind, shape)
    }

    pub fn vector(&mut self, kind: ElementType, data: Data) -> Result<Value> {
        let shape = vec![data.slice().len()];
        self.constant(kind, data, shape)
    }

    pub fn texts(&mut self, words: &[&str]) -> Result<Value> {
        let codes = words.iter().map(|word| self.vocabulary.add(word)).collect();
        self.vector(ElementType::Text, Data::I64(codes))
    }

    pub fn scalar(&mut self, kind: ElementType, value: f64) -> Result<Value> {
        self.constant(kind, Data::of_floats(kind, vec![value]), Vec::new())
    }

    pub fn decode(&mut self, tensor: &Tensor) -> Result<(ElementType, Data)> {
        let (kind, data) = tensor.decode(self.files, &mut self.vocabulary)?;
        // Any number of tensors may name the same bytes of another file.
        self.spend(if tensor.location.is_some() { data.slice().len() } else { 0 })?;
        Ok((kind, data))
    }

    pub fn tensor(&mut self, tensor: &Tensor) -> Result<Value> {
        let (kind, data) = self.decode(tensor)?;
        self.parameters += if kind.is_float() { data.slice().len() } else { 0 };
        self.constant(kind, data, tensor.shape.clone())
    }

    /// The result of node `id`, as one vector.
    pub fn row(&self, id: usize) -> Value {
        Value { id, kind: self.nodes[id].element(), shape: vec![self.nodes[id].width()], row_axis: None }
    }

    /// The values of `x`, if it is a constant.
    pub fn data(&self, x: &Value) -> Option<Slice<'_>> {
        self.nodes[x.id].constant()
    }

    /// The constant that node `id` holds, as the names of classes.
    pub fn labels_in(&self, id: usize) -> Option<Labels> {
        let codes = self.nodes[id].constant()?.ints();
        let word = |&code: &i64| self.vocabulary.word(code).map(str::to_owned);
        match self.nodes[id].element() {
            ElementType::Text => codes.iter().map(word).collect::<Option<_>>().map(Labels::Text),
            ElementType::Int | ElementType::Bool => Some(Labels::Integers(codes.into_owned())),
            ElementType::F32 | ElementType::F64 => None,
        }
    }

    /// The values of an operand that decides a shape.
    pub fn known_ints(&mut self, x: &Value) -> Result<Vec<i64>> {
        self.spend(x.len())?;
        match self.data(x) {
            Some(data) => Ok(data.ints().into_owned()),
            None => bail!(Format, "a shape, an axis or a bound depends on the values of a row"),
        }
    }

    pub fn cast(&mut self, x: &Value, kind: ElementType) -> Result<Value> {
        match (x.kind, kind) {
            _ if x.kind == kind => Ok(x.clone()),
            (ElementType::Text, _) | (_, ElementType::Text) => {
                bail!(Format, "text and numbers cannot be converted or mixed")
            }
            _ => self.push(Op::Cast, &[x], kind, x.shape.clone()),
        }
    }
}
