//! What a model file leaves open.

use std::fmt;

/// Something that the file does not say, or that was not used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assumption {
    /// A network's structure is not fully declared. It loads so that it can be described, but must not be scored.
    Undeclared {
        /// What is missing, in words that follow "does not declare".
        missing: String,
        /// The options that declare the network as it was loaded, without the `#`.
        reading: String,
        /// Whether ReLU between the layers and nothing after the last is all that the reading adds.
        is_settled_by_relu: bool,
    },
    /// The names of tensors that take no part in a prediction.
    LeftOut(Vec<String>),
    /// Trees follow arithmetic that the library does in the type of its input, and no feature has been said to be float32.
    Float64Features,
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undeclared { missing, reading, .. } => write!(
                f,
                "the file does not declare {missing}. Check this reading against the network, \
                 correct it where it differs, and write it as the options after the path: #{reading}"
            ),
            Self::Float64Features => {
                f.write_str("the features are float64, until a query gives some as Float32")
            }
            Self::LeftOut(names) => write!(f, "left out the unused buffers '{}'", names.join("', '")),
        }
    }
}
