//! Turns problems into DataFusion errors that name the function.

use std::fmt::Display;

use datafusion::error::{DataFusionError, Result};

/// What is wrong with a call, in words that follow the function's name.
#[derive(Debug)]
pub(crate) struct Problem(String);

impl<E: Display> From<E> for Problem {
    fn from(cause: E) -> Self {
        Self(cause.to_string())
    }
}

impl Problem {
    pub fn into_message(self) -> String {
        self.0
    }
}

/// Returns a [`Problem`] from a format string.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Problem::from(format_args!($($message)*)))
    };
}
pub(crate) use refuse;

pub(crate) trait InFunction<T> {
    fn planning(self, function: &str) -> Result<T>;
    fn executing(self, function: &str) -> Result<T>;
}

impl<T, E: Into<Problem>> InFunction<T> for Result<T, E> {
    fn planning(self, function: &str) -> Result<T> {
        self.map_err(|cause| DataFusionError::Plan(format!("{function}: {}", cause.into().0)))
    }

    fn executing(self, function: &str) -> Result<T> {
        self.map_err(|cause| DataFusionError::Execution(format!("{function}: {}", cause.into().0)))
    }
}
