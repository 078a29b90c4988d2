//! What an objective says about the scores of the trees.

use crate::error::error;
use crate::format::booster::{Link, excerpt};
use crate::{Meaning, Result};

/// Reads a line such as `binary sigmoid:1`. A model trained with the user's own objective has none, and gives raw
/// scores. Adds an objective that is not known to `unsupported`.
pub(super) fn read(
    line: Option<&str>,
    outputs: usize,
    unsupported: &mut Vec<String>,
) -> Result<(Link, Meaning)> {
    let line = line.unwrap_or("custom");
    let words = line.split_ascii_whitespace();
    let sigmoid = || {
        let slope = words.clone().find_map(|word| word.strip_prefix("sigmoid:")?.parse::<f64>().ok());
        let slope = slope.filter(|slope| *slope > 0.0).map(Link::Sigmoid);
        slope.ok_or_else(|| error!(Format, "the objective '{}' has no positive sigmoid", excerpt(line)))
    };
    Ok(match words.clone().next().unwrap_or("") {
        "regression" | "regression_l1" | "fair" | "quantile" | "mape"
            if words.clone().any(|word| word == "sqrt") =>
        {
            (Link::SignedSquare, Meaning::Values)
        }
        "custom" if outputs > 1 => (Link::Identity, Meaning::Scores),
        "regression" | "regression_l1" | "fair" | "quantile" | "mape" | "huber" | "lambdarank"
        | "rank_xendcg" | "custom" => (Link::Identity, Meaning::Values),
        "poisson" | "gamma" | "tweedie" => (Link::Exp, Meaning::Values),
        "binary" => (sigmoid()?, Meaning::Probabilities),
        "cross_entropy" | "xentropy" => (Link::Sigmoid(1.0), Meaning::Probabilities),
        "cross_entropy_lambda" | "xentlambda" => (Link::Softplus, Meaning::Values),
        "multiclass" => (Link::Softmax, Meaning::Probabilities),
        "multiclassova" => (sigmoid()?, Meaning::Probabilities),
        other => {
            unsupported.push(format!("the objective '{}'", excerpt(other)));
            (Link::Identity, Meaning::Values)
        }
    })
}
