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
    /// The row's scores in ascending order, so that quantiles do not cross.
    Sorted,
    /// The first score, and then each output is the one before plus this margin and the softplus of its score.
    Increasing(f64),
}

impl Link {
    /// Whether an output depends on the scores of other outputs.
    pub(super) fn mixes_outputs(self) -> bool {
        matches!(self, Self::Softmax | Self::Sorted | Self::Increasing(_))
    }

    /// Transforms whole rows of `outputs` scores.
    pub(super) fn apply(self, scores: &mut [f64], outputs: usize) {
        fn each(scores: &mut [f64], function: impl Fn(f64) -> f64) {
            scores.iter_mut().for_each(|score| *score = function(*score));
        }
        match self {
            Self::Identity => {}
            Self::Sigmoid(slope) => each(scores, |score| 1.0 / (1.0 + (-slope * score).exp())),
            Self::Exp => each(scores, f64::exp),
            Self::Softplus => each(scores, softplus),
            Self::SignedSquare => each(scores, |score| score * score.abs()),
            Self::Step => each(scores, |score| f64::from(score > 0.0)),
            Self::Sorted => {
                scores.chunks_exact_mut(outputs).for_each(|row| row.sort_unstable_by(f64::total_cmp))
            }
            Self::Increasing(margin) => {
                for row in scores.chunks_exact_mut(outputs) {
                    for output in 1..outputs {
                        row[output] = row[output - 1] + (margin + softplus(row[output]));
                    }
                }
            }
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

fn softplus(score: f64) -> f64 {
    score.max(0.0) + (-score.abs()).exp().ln_1p()
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sigmoid(1.0) => f.write_str("Sigmoid"),
            Self::Increasing(_) => f.write_str("Increasing"),
            other => write!(f, "{other:?}"),
        }
    }
}
