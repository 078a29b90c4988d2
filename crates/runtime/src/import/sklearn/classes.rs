//! Checks that an object is one of scikit-learn's own, with nothing in it that is unknown here.

use super::archive::Object;
use crate::base::{Error, Result, bail, error, excerpt};
use crate::import::booster::unknown_field;

/// Earlier versions store trees in other ways.
const OLDEST: (u32, u32) = (1, 5);
/// The attributes of the supported classes, one on each line. Each is either applied, or does not affect a prediction.
const FIELDS: &str = include_str!("fields.txt");

/// The major and the minor version of the library that saved an estimator.
pub(super) fn version(estimator: Object) -> Result<(u32, u32)> {
    let text = estimator.get("_sklearn_version")?.text()?;
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|part| part.parse().ok());
    numbers
        .next()
        .flatten()
        .zip(numbers.next().flatten())
        .ok_or_else(|| error!(Format, "'{}' is not a version", excerpt(&text)))
}

/// Runs `lower` with the name of an estimator's class, and names that class in any error. `lower` gives `None` for a class
/// that it does not know.
pub(super) fn by_class<T>(estimator: Object, lower: impl FnOnce(&str) -> Option<Result<T>>) -> Result<T> {
    let check = || {
        let (major, minor) = version(estimator)?;
        if (major, minor) < OLDEST {
            bail!(
                Format,
                "it is from scikit-learn {major}.{minor}; fit it with {}.{} or later",
                OLDEST.0,
                OLDEST.1
            );
        }
        Ok(())
    };
    if !estimator.module().starts_with("sklearn.") {
        return Err(unsupported(estimator));
    }
    let named = |error: Error| error.about(excerpt(estimator.class()));
    check().map_err(named)?;
    let lowered = lower(estimator.class()).ok_or_else(|| unsupported(estimator))?.map_err(named)?;
    match estimator.fields().find(|(name, _)| !FIELDS.lines().any(|known| known == *name)) {
        Some((name, _)) => Err(unknown_field(name, format_args!("a {}", estimator.class()))),
        None => Ok(lowered),
    }
}

pub(super) fn unsupported(step: Object) -> Error {
    error!(
        Format,
        "{}.{} is not supported here, and no Python code is ever run; compute that step in SQL and save the rest of \
         the model, or export the model with skl2onnx",
        excerpt(step.module()),
        excerpt(step.class())
    )
}
