//! Turns problems into DataFusion errors that name the function, and that hold a typed [`Error`].

use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::error::{DataFusionError, Result};
use datafusion_predict_runtime::{Error, ErrorKind};

/// What is wrong with a call, in words that follow the function's name.
#[derive(Debug)]
pub(crate) struct Problem(Error);

impl Problem {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Error::new(kind, message.to_string()))
    }

    pub fn into_message(self) -> String {
        self.0.to_string()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<fmt::Arguments<'_>> for Problem {
    fn from(message: fmt::Arguments) -> Self {
        Self::new(ErrorKind::Input, message)
    }
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self::new(ErrorKind::Input, message)
    }
}

impl From<ArrowError> for Problem {
    fn from(cause: ArrowError) -> Self {
        Self(Error::new(ErrorKind::Input, cause.to_string()).caused_by(cause))
    }
}

impl From<DataFusionError> for Problem {
    fn from(cause: DataFusionError) -> Self {
        Self(Error::new(ErrorKind::Input, cause.strip_backtrace()).caused_by(cause))
    }
}

/// Returns a [`Problem`] from a format string. Its kind is `Input`, unless another comes first.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::error::Problem::new($crate::ErrorKind::$kind, format_args!($($message)*)))
    };
    ($($message:tt)*) => {
        return Err($crate::error::Problem::from(format_args!($($message)*)))
    };
}
pub(crate) use refuse;

pub(crate) trait InFunction<T> {
    fn in_function(self, function: &str) -> Result<T>;
}

impl<T, E: Into<Problem>> InFunction<T> for Result<T, E> {
    fn in_function(self, function: &str) -> Result<T> {
        self.map_err(|cause| DataFusionError::External(Box::new(cause.into().0.about(function))))
    }
}

/// The message to show to a user: that of the [`Error`] within, or else DataFusion's own.
pub fn error_message(error: &DataFusionError) -> String {
    Error::find(error).map_or_else(|| error.strip_backtrace(), Error::to_string)
}
