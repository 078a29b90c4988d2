//! The operations of a graph.

use std::fmt;

use super::{Activation, Attention};

/// What a node computes for each row.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The features.
    Input,
    /// The same values in every row. They are f64 so that folding them adds no error of its own.
    Constant(Vec<f64>),
    /// Its operand, with no work and no space.
    View,
    /// A matrix product, a bias and an activation.
    Linear(Linear),
    /// A scale and a shift for each column, and an activation.
    Affine(Affine),
    /// A function of each value.
    Activation(Activation),
    /// Arithmetic on two operands of the same width.
    Binary(BinaryOp),
    /// `(x - mean) / sqrt(variance + epsilon)` over the row, with the biased variance.
    LayerNorm {
        /// Added to the variance.
        epsilon: f32,
    },
    /// `exp(x) / sum(exp(x))` over the row.
    Softmax {
        /// Gives the logarithm of that instead.
        log: bool,
    },
    /// A weighted mean over the rows of the same sequence.
    Attention(Attention),
}

/// `activation(weights * x + bias)`
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// One run of [`inputs`](Self::inputs) weights for each output, as PyTorch stores them.
    pub weights: Vec<f32>,
    /// One value for each output.
    pub bias: Vec<f32>,
    /// Applied last.
    pub activation: Activation,
}

impl Linear {
    /// A bare matrix product.
    pub fn new(weights: Vec<f32>, outputs: usize) -> Self {
        Self { weights, bias: vec![0.0; outputs], activation: Activation::Identity }
    }

    /// The width of its operand.
    pub fn inputs(&self) -> usize {
        self.weights.len().checked_div(self.outputs()).unwrap_or(0)
    }

    /// The width of its result.
    pub fn outputs(&self) -> usize {
        self.bias.len()
    }
}

/// `activation(x * scale + shift)`
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    /// One factor for each column.
    pub scale: Vec<f64>,
    /// One term for each column.
    pub shift: Vec<f64>,
    /// Applied last.
    pub activation: Activation,
}

/// Element-wise arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
}

impl BinaryOp {
    #[inline]
    pub(crate) fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
        }
    }
}

impl Op {
    /// The width of the result, if the operands fit.
    pub(super) fn output_width(&self, operands: &[usize]) -> Option<usize> {
        let width = match (self, operands) {
            (Self::Constant(values), []) => values.len(),
            (Self::Linear(linear), &[width]) if linear.weights.len() == width * linear.outputs() => {
                linear.outputs()
            }
            (Self::Affine(Affine { scale, shift, .. }), &[width])
                if scale.len() == width && shift.len() == width =>
            {
                width
            }
            (Self::Attention(attention), &[width]) => attention.output_width(width)?,
            (Self::Binary(_), &[left, right]) if left == right => left,
            (Self::View | Self::Activation(_) | Self::LayerNorm { .. } | Self::Softmax { .. }, &[width]) => {
                width
            }
            _ => return None,
        };
        (width > 0 && !operands.contains(&0)).then_some(width)
    }

    /// Whether backends can write the result over the first operand.
    pub(super) fn works_in_place(&self) -> bool {
        !matches!(self, Self::Input | Self::Constant(_) | Self::View | Self::Linear(_) | Self::Attention(_))
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Constant(values) => size_of_val(&values[..]),
            Self::Linear(linear) => size_of_val(&linear.weights[..]) + size_of_val(&linear.bias[..]),
            Self::Affine(affine) => 2 * size_of_val(&affine.scale[..]),
            _ => 0,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fused = |activation: &Activation| match activation {
            Activation::Identity => String::new(),
            other => format!("+{other}"),
        };
        match self {
            Self::Input => f.write_str("input"),
            Self::Constant(_) => f.write_str("constant"),
            Self::View => f.write_str("view"),
            Self::Linear(linear) => {
                let (inputs, outputs) = (linear.inputs(), linear.outputs());
                write!(f, "linear({inputs}x{outputs}){}", fused(&linear.activation))
            }
            Self::Affine(affine) => write!(f, "affine{}", fused(&affine.activation)),
            Self::Activation(activation) => activation.fmt(f),
            Self::Binary(op) => f.write_str(&format!("{op:?}").to_lowercase()),
            Self::LayerNorm { .. } => f.write_str("layer_norm"),
            Self::Softmax { log: false } => f.write_str("softmax"),
            Self::Softmax { log: true } => f.write_str("log_softmax"),
            Self::Attention(attention) => write!(f, "attention({} heads)", attention.heads),
        }
    }
}
