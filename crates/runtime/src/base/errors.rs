//! The runtime's one error type.

use std::fmt::{self, Display};
use std::sync::Arc;

/// The result of a runtime operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for callers that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no model at the location, or one of its files is missing.
    NotFound,
    /// Confinement, a store or the file system does not allow the model to be read.
    Denied,
    /// A store or the hub did not answer, or failed. Trying again may succeed.
    Unavailable,
    /// The model is no longer the version that was asked for, or that the statement was planned with.
    Changed,
    /// A local file could not be read or written.
    Io,
    /// The file is not a model that can be run.
    Format,
    /// The location or an option is missing, malformed or does not apply, or a store is not set up.
    Options,
    /// The model is past one of the limits on size.
    Limit,
    /// The arguments or the rows do not fit the function or the model.
    Input,
    /// A device is missing or has failed.
    Device,
    /// A device has no room for the work; less of it at a time may succeed.
    OutOfMemory,
    /// One of the library's own invariants does not hold.
    Internal,
}

/// An error whose message says what was asked, what was found and what to do.
///
/// The message never has credentials in it. The [source](std::error::Error::source) may, if a store has repeated them.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[source]
    cause: Option<Cause>,
}

/// Dereferences to the original error, so that `source` can be downcast to its type.
#[derive(Clone)]
struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl std::ops::Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Error {
    /// An error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None }
    }

    /// The first error of this type among `error` and its sources, such as the one within a `DataFusionError`.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Gives it a source.
    #[doc(hidden)]
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Cause(Arc::new(cause))), ..self }
    }

    /// Puts the name of the thing at fault, such as a file, before the message.
    #[doc(hidden)]
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Puts a detail in brackets after the message.
    #[doc(hidden)]
    pub fn noting(self, detail: impl Display) -> Self {
        Self { message: format!("{} ({detail})", self.message), ..self }
    }
}

/// Only the message, because `unwrap` and a cluster's scheduler show this form to users.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The start of a text from a file or a row, to be shown in an error.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(60).flat_map(char::escape_debug).collect()
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::base::Error::new($crate::base::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`Error`] from a kind and a format string.
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::base::error!($($arguments)*))
    };
}

pub(crate) use {bail, error};
