//! The functions that turn raw scores into predictions.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::format) enum Link {
    Identity,
    /// The logistic function of this multiple of the score.
    Sigmoid(f64),
    Softmax,
    Exp,
    /// `ln(1 + exp(score))`.
    Softplus,
    /// The square, with the score's sign.
    SignedSquare,
    /// 1 for a positive score, else 0.
    Step,
}

impl Link {
    /// Transforms whole rows of `outputs` scores.
    pub(super) fn apply(self, scores: &mut [f64], outputs: usize) {
        fn each(scores: &mut [f64], function: impl Fn(f64) -> f64) {
            scores.iter_mut().for_each(|score| *score = function(*score));
        }
        match self {
            Self::Identity => {}
            Self::Sigmoid(slope) => each(scores, |score| 1.0 / (1.0 + (-slope * score).exp())),
            Self::Exp => each(scores, f64::exp),
            Self::Softplus => each(scores, |score| score.max(0.0) + (-score.abs()).exp().ln_1p()),
            Self::SignedSquare => each(scores, |score| score * score.abs()),
            Self::Step => each(scores, |score| f64::from(score > 0.0)),
            Self::Softmax => {
                for row in scores.chunks_exact_mut(outputs) {
                    let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                    each(row, |score| (score - largest).exp());
                    let total: f64 = row.iter().sum();
                    each(row, |weight| weight / total);
                }
            }
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sigmoid(1.0) => f.write_str("Sigmoid"),
            other => write!(f, "{other:?}"),
        }
    }
}
