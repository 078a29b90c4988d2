//! What keeps a step out of a run.

use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::DataFusionError;

#[derive(Debug)]
pub(crate) enum Obstacle {
    /// It could start a new run, once the host has the results of this one.
    NeedsHost(String),
    Type(DataType),
    Expression(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsHost(expr) => write!(f, "{expr} is computed on the host"),
            Self::Type(data_type) => write!(f, "no GPU kernel takes the type {data_type}"),
            Self::Expression(expr) => write!(f, "no GPU kernel computes {expr}"),
        }
    }
}

impl From<DataFusionError> for Obstacle {
    fn from(error: DataFusionError) -> Self {
        Self::Expression(format!("this expression ({})", error.message()))
    }
}
