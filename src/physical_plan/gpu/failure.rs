//! Why a batch did not run on the device.

use std::fmt;

use datafusion_predict_runtime::{Error, ErrorKind};

#[derive(Clone)]
pub(super) enum Failure {
    Device(Error),
    /// The kernels cannot take these rows, however few. They may be wrong, or only unusual.
    Rows(String),
    /// A column of lists is all NULL, so its width is unknown and its call has nothing to compute.
    NoVectors,
}

impl Failure {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Device(error) if error.kind() == ErrorKind::OutOfMemory)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input => Self::Rows(error.to_string()),
            _ => Self::Device(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(error) => error.fmt(f),
            Self::Rows(reason) => f.write_str(reason),
            Self::NoVectors => f.write_str("every vector is NULL"),
        }
    }
}
