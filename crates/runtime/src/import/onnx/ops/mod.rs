//! The operators, each as a function that writes its nodes.

mod categories;
mod constants;
mod convolution;
mod elementwise;
mod encoders;
mod layers;
mod linear_models;
mod pad;
mod pooling;
mod reduce;
mod shape;
mod slices;
mod svm;
mod transposed_convolution;
mod trees;
mod window;

use super::builder::{Builder, Value};
use super::element::{DOUBLE, Element};
use super::layout::axis;
use super::proto::{ML_DOMAIN, Node};
use crate::base::{Result, bail, error};

/// Gives an operator's first result, and leaves any others in [`Call::more`].
pub(super) type Lower = fn(&mut Builder, &mut Call) -> Result<Value>;

pub(super) fn find(node: &Node) -> Option<Lower> {
    let tables: &[fn(&str) -> Option<Lower>] = match node.domain {
        "" => &[
            constants::find,
            convolution::find,
            elementwise::find,
            layers::find,
            pad::find,
            pooling::find,
            reduce::find,
            shape::find,
            slices::find,
            transposed_convolution::find,
        ],
        ML_DOMAIN => &[categories::find, encoders::find, linear_models::find, svm::find, trees::find],
        _ => &[],
    };
    tables.iter().find_map(|table| table(node.operator))
}

/// Refuses the early versions of operators that had another meaning, or other defaults.
pub(super) fn check_opset(node: &Node, opset: i64) -> Result<()> {
    let oldest = match node.operator {
        "BatchNormalization" | "Dropout" | "PRelu" => 7,
        "Cast" | "Selu" | "Tile" => 6,
        "Pad" | "LpPool" | "GlobalLpPool" => 2,
        _ => return Ok(()),
    };
    if opset < oldest {
        bail!(Format, "its form in opset {opset} is not supported; export with opset 7 or later");
    }
    Ok(())
}

/// The [narrow](Element::narrow) type of the node's results of that kind, given that of the operand at each position.
pub(super) fn narrow_result(
    node: &Node,
    operand: impl Fn(usize) -> Option<Element>,
) -> Result<Option<Element>> {
    let of_tensor =
        |name| node.tensor(name)?.map_or(Ok(None), |tensor| tensor.element().map(Element::narrow));
    Ok(match node.operator {
        "Cast" => Element::of(node.int("to", 0)?)?.narrow(),
        "Constant" | "ConstantOfShape" => of_tensor("value")?,
        "LabelEncoder" => of_tensor("values_tensor")?,
        "CastLike" | "Where" | "RMSNormalization" => operand(1),
        "OneHot" => operand(2),
        "ArgMax" | "ArgMin" | "Shape" | "Size" => None,
        "ArrayFeatureExtractor" | "Binarizer" | "Imputer" | "TreeEnsemble" => operand(0),
        _ if node.domain == ML_DOMAIN => None,
        _ => operand(0),
    })
}

/// Whether each value of the node's results is one of its operands' or its own, and so already fits its type.
pub(super) fn only_moves_values(node: &Node) -> bool {
    shape::find(node.operator).or(slices::find(node.operator)).is_some()
        || matches!(
            node.operator,
            "ArrayFeatureExtractor" | "Constant" | "ConstantOfShape" | "Dropout" | "LabelEncoder" | "Where"
        )
}

/// A node with its operands.
pub(super) struct Call<'a> {
    pub node: &'a Node<'a>,
    pub operands: Vec<Option<Value>>,
    /// Whether its result is an output that the graph declares as a double.
    pub is_declared_double: bool,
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

    /// Checks the type that intermediate values are held in. They are computed in f32 or wider.
    fn check_stash_type(&self) -> Result<()> {
        match self.node.int("stash_type", 1)? {
            1 | DOUBLE => Ok(()),
            other => bail!(Format, "the stash_type {other} is not supported; export with the default"),
        }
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
