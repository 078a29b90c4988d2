//! A single Python value, such as a category or a class.

use crate::base::{Result, bail, excerpt};

/// Up to here, no two integers are the same f64.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scalar {
    None,
    /// A boolean is 0 or 1.
    Number(f64),
    Text(String),
}

impl Scalar {
    /// From the output of Python's `json.dumps`.
    pub fn from_json(text: &str) -> Result<Self> {
        Ok(match text {
            "null" => Self::None,
            "true" | "false" => Self::Number(f64::from(text == "true")),
            _ => match (text.parse(), serde_json::from_str(text)) {
                (Ok(number), _) => Self::Number(number),
                (_, Ok(text)) => Self::Text(text),
                _ => bail!(Format, "'{}' is not a number or a text", excerpt(text)),
            },
        })
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::None) || matches!(self, Self::Number(number) if number.is_nan())
    }

    /// `None` is NaN.
    pub fn number(&self) -> Result<f64> {
        match self {
            Self::None => Ok(f64::NAN),
            Self::Number(number) => Ok(*number),
            Self::Text(text) => bail!(Format, "a number is needed in place of '{}'", excerpt(text)),
        }
    }

    /// Fails for a number that may have been rounded on its way here.
    pub fn check_exact(&self) -> Result<()> {
        match self {
            Self::Number(number) if number.abs() >= EXACT_INTEGERS => {
                bail!(Format, "{number} cannot be told from its neighbours; train on strings instead")
            }
            _ => Ok(()),
        }
    }

    /// As the name of a class or a column.
    pub fn name(&self) -> Result<String> {
        self.check_exact()?;
        Ok(if let Self::Text(text) = self { text.clone() } else { (self.number()? + 0.0).to_string() })
    }
}
