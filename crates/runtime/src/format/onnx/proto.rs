//! The messages of `onnx.proto`, with the fields that running a model needs. Subgraphs are never entered.

use super::tensor::Tensor;
use super::wire::{self, Field, each_field};
use crate::Result;
use crate::error::bail;

/// The most nodes, weights or inputs in a graph.
const MAX_ITEMS: usize = 1 << 16;
const MAX_GRAPH_OUTPUTS: usize = 1024;
const MAX_ATTRIBUTES: usize = 64;
/// The most axes of a tensor.
pub(super) const MAX_RANK: usize = 16;

#[derive(Default)]
pub(super) struct Model<'a> {
    /// The version of the standard operators.
    pub opset: i64,
    pub nodes: Vec<Node<'a>>,
    pub initializers: Vec<Tensor<'a>>,
    pub inputs: Vec<Port<'a>>,
    pub outputs: Vec<Port<'a>>,
}

#[derive(Default)]
pub(super) struct Node<'a> {
    pub name: &'a str,
    pub operator: &'a str,
    pub domain: &'a str,
    /// An empty name is an operand that is left out.
    pub inputs: Vec<&'a str>,
    pub outputs: Vec<&'a str>,
    /// The name and the whole message of each. They are decoded when asked for.
    attributes: Vec<(&'a str, &'a [u8])>,
}

/// An input or an output of the graph.
pub(super) struct Port<'a> {
    pub name: &'a str,
    value_type: &'a [u8],
}

pub(super) fn push_up_to<T>(limit: usize, what: &str, list: &mut Vec<T>, item: T) -> Result<()> {
    if list.len() == limit {
        bail!(Limit, "the file has more than the limit of {limit} {what}");
    }
    list.push(item);
    Ok(())
}

fn bytes_of(message: &[u8], number: u64) -> Result<&[u8]> {
    wire::find(message, number)?.map_or(Ok(&[]), Field::bytes)
}

fn text_of(message: &[u8], number: u64) -> Result<&str> {
    Field::Bytes(bytes_of(message, number)?).text()
}

impl<'a> Model<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let (mut model, mut has_opset) = (Self::default(), false);
        each_field(file, &mut |number, field| match number {
            7 => each_field(field.bytes()?, &mut |number, field| model.add(number, field)),
            8 => {
                has_opset = true;
                if matches!(text_of(field.bytes()?, 1)?, "" | "ai.onnx") {
                    model.opset = wire::find(field.bytes()?, 2)?.map_or(Ok(0), Field::int)?;
                }
                Ok(())
            }
            _ => Ok(()),
        })?;
        let is_standard = |node: &Node| matches!(node.domain, "" | "ai.onnx");
        if model.outputs.is_empty() || !has_opset || model.opset == 0 && model.nodes.iter().any(is_standard) {
            bail!(
                Format,
                "the ONNX file is cut short: it lacks a graph with outputs, or its operators' version"
            );
        }
        Ok(model)
    }

    fn add(&mut self, number: u64, field: Field<'a>) -> Result<()> {
        match number {
            1 => push_up_to(MAX_ITEMS, "nodes", &mut self.nodes, Node::parse(field.bytes()?)?),
            5 => push_up_to(MAX_ITEMS, "weights", &mut self.initializers, Tensor::parse(field.bytes()?)?),
            11 => push_up_to(MAX_ITEMS, "inputs", &mut self.inputs, Port::parse(field.bytes()?)?),
            12 => push_up_to(MAX_GRAPH_OUTPUTS, "outputs", &mut self.outputs, Port::parse(field.bytes()?)?),
            15 => bail!(Format, "sparse weights are not supported"),
            _ => Ok(()),
        }
    }
}

impl<'a> Port<'a> {
    fn parse(message: &'a [u8]) -> Result<Self> {
        Ok(Self { name: text_of(message, 1)?, value_type: bytes_of(message, 2)? })
    }

    /// The element type and the axes, with `None` for an axis of any length.
    pub fn tensor_type(&self) -> Result<(i64, Vec<Option<usize>>)> {
        let tensor = bytes_of(self.value_type, 1)?;
        let (Some(element), Some(shape)) = (wire::find(tensor, 1)?, wire::find(tensor, 2)?) else {
            bail!(Format, "it is not a tensor of a known shape");
        };
        let mut axes = Vec::new();
        each_field(shape.bytes()?, &mut |_, axis| {
            let length = wire::find(axis.bytes()?, 1)?.map_or(Ok(0), Field::int)?;
            push_up_to(MAX_RANK, "axes", &mut axes, usize::try_from(length).ok().filter(|&length| length > 0))
        })?;
        Ok((element.int()?, axes))
    }
}

impl<'a> Node<'a> {
    fn parse(message: &'a [u8]) -> Result<Self> {
        let mut node = Self::default();
        each_field(message, &mut |number, field| {
            match number {
                1 => push_up_to(MAX_ITEMS, "operands", &mut node.inputs, field.text()?)?,
                2 => push_up_to(MAX_ITEMS, "results", &mut node.outputs, field.text()?)?,
                3 => node.name = field.text()?,
                4 => node.operator = field.text()?,
                5 => {
                    let attribute = (text_of(field.bytes()?, 1)?, field.bytes()?);
                    push_up_to(MAX_ATTRIBUTES, "attributes", &mut node.attributes, attribute)?;
                }
                7 => node.domain = field.text()?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(node)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.0 == name)
    }

    /// The message of an attribute, which is empty if there is none.
    fn attribute(&self, name: &str) -> &'a [u8] {
        self.attributes.iter().find(|attribute| attribute.0 == name).map_or(&[], |attribute| attribute.1)
    }

    /// An attribute that is one integer or a list. Like the other lists, it is empty if the node lacks it.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let mut list = Vec::new();
        each_field(self.attribute(name), &mut |number, field| match number {
            3 | 8 => field.add_ints(&mut list),
            _ => Ok(()),
        })?;
        Ok(list)
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        let mut list = Vec::new();
        each_field(self.attribute(name), &mut |number, field| {
            if matches!(number, 2 | 7) {
                list.extend(field.fixed()?.map(f32::from_le_bytes));
            }
            Ok(())
        })?;
        Ok(list)
    }

    pub fn texts(&self, name: &str) -> Result<Vec<&'a str>> {
        let mut list = Vec::new();
        each_field(self.attribute(name), &mut |number, field| {
            if matches!(number, 4 | 9) {
                list.push(field.text()?);
            }
            Ok(())
        })?;
        Ok(list)
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor<'a>>> {
        wire::find(self.attribute(name), 5)?.map(|field| Tensor::parse(field.bytes()?)).transpose()
    }

    /// A writer may leave out a value that is zero or empty, so `default` is only for an absent attribute.
    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(if self.has(name) { self.ints(name)?.pop().unwrap_or_default() } else { default })
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f32> {
        Ok(if self.has(name) { self.floats(name)?.pop().unwrap_or_default() } else { default })
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        Ok(if self.has(name) { self.texts(name)?.pop().unwrap_or_default() } else { default })
    }
}
