//! Why a run stopped, and how that is reported.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::text::shown;

pub type Result<T> = std::result::Result<T, Error>;

pub enum Error {
    Failed(String),
    Cancelled,
    /// The reader of standard output has gone, as `head` does once it has enough.
    OutputClosed,
}

impl Error {
    pub fn failed(action: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("{action}: {cause}"))
    }

    pub fn from_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::failed("cannot write to standard output", error),
        }
    }

    /// Adds the place in a script at which a statement failed.
    pub fn at(self, script: &str, line: usize) -> Self {
        match self {
            Self::Failed(message) => Self::Failed(format!("{script}:{line}: {message}")),
            other => other,
        }
    }

    pub fn report(&self) {
        match self {
            Self::Failed(message) => say(format_args!("error: {}", shown(message.trim_end()))),
            // The carriage return overwrites the `^C` that the terminal echoed.
            Self::Cancelled if io::stderr().is_terminal() => say("\rCancelled."),
            Self::Cancelled => say("Cancelled."),
            Self::OutputClosed => {}
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            // 128 + SIGINT, as shells report it.
            Self::Cancelled => 130,
            Self::OutputClosed => 0,
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(datafusion_predict::error_message(&error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::failed("cannot print the result", error)
    }
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
