//! The operators, each as a function that writes its steps.

mod constants;
mod elementwise;
mod encoders;
mod layers;
mod linear_models;
mod reduce;
mod shape;
mod slices;
mod trees;

use super::builder::{Builder, Value};
use super::layout::axis;
use super::proto::Node;
use crate::Result;
use crate::error::{bail, error};

/// Gives an operator's first result, and leaves any others in [`Call::more`].
pub(super) type Lower = fn(&mut Builder, &mut Call) -> Result<Value>;

pub(super) fn find(node: &Node) -> Option<Lower> {
    let tables: &[fn(&str) -> Option<Lower>] = match node.domain {
        "" | "ai.onnx" => {
            &[constants::find, elementwise::find, layers::find, reduce::find, shape::find, slices::find]
        }
        "ai.onnx.ml" => &[encoders::find, linear_models::find, trees::find],
        _ => &[],
    };
    tables.iter().find_map(|table| table(node.operator))
}

/// A node with its operands.
pub(super) struct Call<'a> {
    pub node: &'a Node<'a>,
    pub operands: Vec<Option<Value>>,
    pub more: Vec<Value>,
}

impl Call<'_> {
    fn optional(&self, position: usize) -> Option<&Value> {
        self.operands.get(position)?.as_ref()
    }

    fn at(&self, position: usize) -> Result<&Value> {
        self.optional(position).ok_or_else(|| error!(Format, "operand {position} is missing"))
    }

    /// All the operands, of which there is one or more.
    fn all(&self) -> Result<Vec<&Value>> {
        (0..self.operands.len().max(1)).map(|position| self.at(position)).collect()
    }

    /// The axis of the first operand that the attribute `axis` names.
    fn axis(&self, default: i64) -> Result<usize> {
        axis(self.node.int("axis", default)?, self.at(0)?.shape.len())
    }

    /// A list that is an attribute in older versions of the operator, and an operand in newer ones.
    fn ints(&self, builder: &mut Builder, name: &str, position: usize) -> Result<Vec<i64>> {
        self.optional(position).map_or_else(|| self.node.ints(name), |operand| builder.known_ints(operand))
    }
}

/// Axes of a tensor of `rank` axes, in ascending order.
fn axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = list.iter().map(|&each| axis(each, rank)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        bail!(Format, "an axis is listed twice");
    }
    Ok(axes)
}

/// `x` as the matrix of one row that the ONNX-ML models read.
fn features(x: &Value) -> Result<Value> {
    match x.shape[..] {
        [1, _] => Ok(x.clone()),
        [width] => x.with_shape(vec![1, width]),
        _ => bail!(Format, "it takes rows of features, not the shape {:?}", x.shape),
    }
}

fn lengths(list: &[i64]) -> Result<Vec<usize>> {
    list.iter().map(|&n| usize::try_from(n).map_err(|_| error!(Format, "{n} is not a length"))).collect()
}
