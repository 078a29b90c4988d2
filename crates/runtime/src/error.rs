//! The runtime's one error type.

use std::fmt::Display;

/// The result of a runtime operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for callers that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The file is not a model that can be run.
    Format,
    /// An option is unknown, malformed or does not apply.
    Options,
    /// The model is past one of the [`limits`](crate::limits).
    Limit,
    /// The rows handed to a model or a pipeline do not fit it.
    Input,
    /// A device is missing or has failed.
    Device,
    /// A device has no room for the work; less of it at a time may succeed.
    OutOfMemory,
    /// One of the runtime's own invariants does not hold.
    Internal,
}

/// An error whose message says what was asked, what was found and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the name of the thing at fault, such as a file, before the message.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`Error`] from a kind and a format string.
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error::error!($($arguments)*))
    };
}

pub(crate) use {bail, error};
