//! What a model file leaves open.

use std::fmt;

/// Something that the file does not say and that changes the results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assumption {
    /// ReLU between layers.
    Relu {
        /// Whether it is also assumed that nothing follows the last layer.
        no_output: bool,
    },
    /// The order of normalisation layers and activations; holds the order used, as a value for `layers=`.
    Order(String),
    /// PyTorch's default epsilon in normalisation layers.
    Epsilon,
    /// The training library's default for something that its files leave out, in words that follow "assumed".
    Default(String),
    /// The likelier of two readings of a file, in the same words.
    Doubtful(String),
}

impl Assumption {
    /// Whether users should hear of it without asking.
    pub(crate) fn is_warning(&self) -> bool {
        !matches!(self, Self::Epsilon | Self::Default(_))
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relu { no_output: true } => f.write_str(
                "assumed ReLU between layers and no output function \
                 (to choose, add options such as #activation=tanh&output=sigmoid)",
            ),
            Self::Relu { no_output: false } => {
                f.write_str("assumed ReLU between layers (to choose, add an option such as #activation=tanh)")
            }
            Self::Order(layers) => {
                write!(f, "assumed the order {layers} (to choose, add the option #layers=)")
            }
            Self::Default(what) | Self::Doubtful(what) => write!(f, "assumed {what}"),
            Self::Epsilon => f.write_str("assumed eps=1e-5 in normalisation layers"),
        }
    }
}
