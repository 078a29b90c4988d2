//! The operators.

use std::fmt;
use std::sync::Arc;

use super::forest::Forest;
use super::{
    Absent, Activation, Affine, AnyLinear, Attention, Attribution, Axis, BinaryOp, Convolution, Counters,
    Data, ElementType, Embeddings, Fact, Linear, LinearLeaves, Node, PackedLinear, Pooling, Positions,
    Rotation, Slice, Switch, UnaryOp, Window, Words,
};
use crate::base::Result;
use crate::text::Tokenizer;

/// What a node computes for each row. Weights are shared, so an operator is cheap to clone.
///
/// An operator reads a row of each operand as a flat list. A `run` cuts that list into pieces of this length, each of
/// which is treated alone. Results are rounded to the node's element type.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs)]
pub enum Op {
    /// One of the model's inputs. They are the first nodes, in order.
    Input,
    /// The same values in every row.
    Constant(Arc<Data>),
    /// Its operand under another shape. It takes no work and no space.
    Reshape,
    /// These columns of its operand.
    Select(Arc<[u32]>),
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
    /// Floats as they are, except that those in this range become NaN.
    MissingWithin {
        low: f64,
        high: f64,
    },
    /// The first operand, with NaN in each row where the second has a NaN.
    NanIfMissing,
    Activation(Activation),
    Unary(UnaryOp),
    /// On two operands of the same width.
    Binary(BinaryOp),
    /// The second operand where the first is true, else the third.
    Where,
    /// Along the last axis, as are the next eight.
    Linear(Arc<Linear>),
    /// A linear layer of a text model, which the passes leave as it is.
    PackedLinear(Arc<PackedLinear>),
    Affine(Arc<Affine>),
    /// `(x - mean) / sqrt(variance + epsilon)`, with the biased variance.
    LayerNorm {
        epsilon: f32,
    },
    /// `x / sqrt(mean(x^2) + epsilon)`
    RmsNorm {
        epsilon: f32,
    },
    /// `exp(x) / sum(exp(x))`, or the logarithm of that.
    Softmax {
        log: bool,
    },
    /// The sum of each element and those before it.
    CumSum,
    /// The elements in order. They are all NaN if one is.
    Sort {
        descending: bool,
    },
    /// The positions that would sort the elements. Equal ones keep their order.
    ArgSort {
        descending: bool,
    },
    /// Products of `m` by `k` matrices with as many `k` by `n` ones.
    MatMul {
        m: usize,
        k: usize,
        n: usize,
    },
    /// From the channels of an image of f32 to those of another.
    Conv(Arc<Convolution>),
    /// Combines the values under each place of a window, along an axis that has `inner` values at each position.
    Slide {
        with: BinaryOp,
        window: Window,
        inner: usize,
    },
    Reduce {
        with: BinaryOp,
        run: usize,
    },
    /// The position of the first largest element.
    ArgMax {
        run: usize,
    },
    /// From the probability of the first class of each pair of classes, to a probability for each class, as in libsvm.
    Couple {
        classes: usize,
    },
    /// From each table of `count` entries of `run` values in the first operand, those that the second names.
    Take {
        count: usize,
        run: usize,
    },
    /// The position of each value among known ones. As a float, a negative position is NaN.
    Find {
        positions: Arc<Positions>,
        absent: Absent,
    },
    /// For each position, `count` zeros with a one there.
    OneHot {
        count: usize,
    },
    /// The hash of each text, as `Counters::hash_text` gives it.
    HashText,
    /// The row for the combination of its operands, each of which is one integer or boolean.
    Counters(Arc<Counters>),
    /// Its features are the columns of all its operands.
    Trees(Arc<Forest>),
    /// The first operand has the position of a leaf for each tree, and each of the others is one feature.
    LinearLeaves(Arc<LinearLeaves>),
    /// Reads the columns of all its operands.
    Contributions(Arc<Attribution>),
    /// The only operator of its graph, whose inputs are its operands.
    Switch(Arc<Switch>),
    /// From a text, or a pair of texts, to a row for each token.
    Tokenize(Arc<Tokenizer>),
    /// From a token's id to its first hidden state.
    Embed(Arc<Embeddings>),
    /// Turns each token's queries and keys by its position in its text.
    Rotate(Arc<Rotation>),
    /// A weighted mean over the tokens of the same text.
    Attention(Attention),
    /// From the tokens of a text back to one row.
    Pool(Pooling),
    /// Scales a text's vector to unit length.
    Normalize,
}

/// The rows of a value that an operator reads. A constant has one row, which stands for all. No operand is empty.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub(crate) data: Slice<'a>,
    pub(crate) element: ElementType,
    pub(crate) width: usize,
    /// Whether it can differ between rows.
    pub(crate) varies: bool,
}

/// Computes a node for some number of rows. Importers and passes are handed one, to fold constants with.
pub type Evaluator = fn(&Node, &[Operand], usize, &Words) -> Result<Data>;

impl Op {
    /// A constant that is stored as f64, so that folding it into weights adds no error of its own.
    pub fn constant(values: Vec<f64>) -> Self {
        Self::Constant(Data::F64(values).into())
    }

    /// Its weights, if it is a linear layer.
    pub(crate) fn linear(&self) -> Option<AnyLinear<'_>> {
        match self {
            Self::Linear(layer) => Some(AnyLinear::Plain(layer)),
            Self::PackedLinear(layer) => Some(AnyLinear::Packed(layer)),
            _ => None,
        }
    }

    /// The fact of the result, if the operands fit. Where the operator does not decide the type, it is the operand's.
    /// `None` also for an operator whose shape its importer must give.
    pub(super) fn infer(&self, operands: &[&Fact]) -> Option<Fact> {
        use ElementType::{Bool, F32, F64, Int};
        let axis = operands.iter().find_map(|operand| operand.axis);
        let vector = |element, width| Fact { element, axis, shape: vec![width] };
        let like = |x: &Fact, element| Fact { element, axis, shape: x.shape.clone() };
        let total = || operands.iter().map(|operand| operand.width()).sum::<usize>();
        let per_run =
            |x: &Fact, run, element| x.width().is_multiple_of(run).then(|| vector(element, x.width() / run));
        let fact = match (self, operands) {
            (Self::Constant(data), []) => {
                vector(if matches!(**data, Data::I64(_)) { Int } else { F32 }, data.slice().len())
            }
            (Self::Select(columns), &[x]) if columns.iter().all(|&column| (column as usize) < x.width()) => {
                vector(x.element, columns.len())
            }
            (Self::Concat, &[first, ..]) => vector(first.element, total()),
            (Self::NanIfMissing, &[x, _]) => like(x, x.element),
            (Self::Unary(UnaryOp::IsNan), &[x]) => like(x, Bool),
            (Self::Binary(op), &[a, b]) if a.width() == b.width() => {
                like(a, if op.compares() { Bool } else { a.element })
            }
            (Self::Where, &[test, a, b]) if [test.width(), a.width()] == [b.width(); 2] => like(a, a.element),
            (Self::Linear(linear), &[x]) if linear.weights.len() == x.run() * linear.outputs() => {
                x.with_run(linear.outputs())
            }
            (Self::PackedLinear(linear), &[x]) if linear.inputs == x.run() => x.with_run(linear.outputs),
            (Self::Rotate(rotation), &[x]) if rotation.fits(x.width()) => x.clone(),
            (Self::Affine(affine), &[x]) if [affine.scale.len(), affine.shift.len()] == [x.run(); 2] => {
                x.clone()
            }
            (Self::ArgSort { .. } | Self::Find { .. } | Self::HashText, &[x]) => like(x, Int),
            (Self::Counters(own), [_, ..]) if total() == operands.len() => vector(F32, own.width),
            (Self::LinearLeaves(own), [_, ..]) => vector(F64, own.outputs),
            (&Self::Reduce { run, .. }, &[x]) => per_run(x, run, x.element)?,
            (&Self::ArgMax { run }, &[x]) => per_run(x, run, Int)?,
            (&Self::OneHot { count }, &[x]) => vector(F32, x.width() * count),
            (Self::Trees(forest), _) if total() == forest.features() => vector(F64, forest.outputs()),
            (Self::Contributions(own), _)
                if total() == own.owners.len() + usize::from(own.output.is_none()) =>
            {
                vector(F32, own.features + 1)
            }
            (Self::Tokenize(tokenizer), texts) if texts.len() == tokenizer.texts() => {
                Fact { axis: Some(Axis::Tokens), ..vector(Int, 1) }
            }
            (Self::Embed(embeddings), [_]) => vector(F32, embeddings.width),
            (Self::Attention(attention), &[x]) => x.with_run(attention.output_width(x.width())?),
            (Self::Pool(pooling), &[x]) => Fact::rows(F32, pooling.modes.len() * x.width()),
            (
                Self::Reshape
                | Self::Cast
                | Self::Wrap { .. }
                | Self::Within { .. }
                | Self::MissingWithin { .. }
                | Self::Activation(_)
                | Self::Unary(_)
                | Self::LayerNorm { .. }
                | Self::RmsNorm { .. }
                | Self::Softmax { .. }
                | Self::CumSum
                | Self::Sort { .. }
                | Self::Normalize,
                &[x],
            ) => x.clone(),
            _ => return None,
        };
        (fact.width() > 0 && operands.iter().all(|operand| operand.width() > 0)).then_some(fact)
    }

    /// The memory that its weights take.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Constant(data) => data.bytes(),
            Self::Select(columns) => size_of_val(&columns[..]),
            Self::Linear(linear) => size_of_val(&linear.weights[..]) + size_of_val(&linear.bias[..]),
            Self::PackedLinear(linear) => linear.bytes(),
            Self::Conv(convolution) => {
                convolution.groups.iter().map(|layer| size_of_val(&layer.weights[..])).sum()
            }
            Self::Affine(affine) => 2 * size_of_val(&affine.scale[..]),
            Self::Find { positions, .. } => size_of_val(positions.pairs()),
            Self::Counters(counters) => counters.bytes(),
            Self::Trees(forest) => forest.bytes(),
            Self::LinearLeaves(leaves) => leaves.bytes(),
            Self::Contributions(attribution) => attribution.bytes(),
            Self::Switch(switch) => switch.branches.iter().map(|branch| branch.graph.bytes()).sum(),
            Self::Tokenize(tokenizer) => tokenizer.bytes(),
            Self::Embed(embeddings) => embeddings.bytes(),
            _ => 0,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lower = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase();
        let fused = |activation| {
            if activation == Activation::Identity { String::new() } else { format!("+{activation}") }
        };
        if let Some(layer) = self.linear() {
            return write!(f, "linear({}x{}){}", layer.inputs(), layer.outputs(), fused(layer.activation()));
        }
        match self {
            Self::Activation(activation) => activation.fmt(f),
            Self::Unary(function) => f.write_str(&lower(function)),
            Self::Binary(function) => f.write_str(&lower(function)),
            Self::Affine(affine) => write!(f, "affine{}", fused(affine.activation)),
            Self::Conv(layers) => {
                let [height, width] = layers.windows.map(|window| window.size);
                write!(f, "conv({height}x{width}){}", if layers.relu { "+relu" } else { "" })
            }
            Self::Trees(forest) => write!(f, "trees({})", forest.trees.len()),
            Self::Switch(switch) => write!(f, "switch({} models)", switch.branches.len()),
            Self::Tokenize(tokenizer) => tokenizer.fmt(f),
            Self::Attention(attention) => write!(f, "attention({} heads)", attention.heads),
            Self::Pool(pooling) => pooling.fmt(f),
            Self::Wrap { .. } | Self::Within { .. } => f.write_str("cast"),
            Self::Softmax { log: true } => f.write_str("log_softmax"),
            Self::Take { .. } => f.write_str("lookup"),
            Self::Find { .. } => f.write_str("encode"),
            _ => f.write_str(self.into()),
        }
    }
}
