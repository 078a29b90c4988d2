//! What an objective says about the scores of the trees.

use crate::error::bail;
use crate::format::booster::{Link, Value, excerpt};
use crate::{Meaning, Result};

pub(super) struct Objective {
    pub link: Link,
    classifies: bool,
}

impl Objective {
    /// Adds an objective that is not known to `unsupported`.
    pub fn read(objective: Value, unsupported: &mut Vec<String>) -> Result<Option<Self>> {
        let [name] = objective.fields(["name"])?;
        let (link, classifies) = match &*name.required()?.text()? {
            "reg:squarederror"
            | "reg:linear"
            | "reg:squaredlogerror"
            | "reg:pseudohubererror"
            | "reg:absoluteerror"
            | "reg:quantileerror"
            | "rank:pairwise"
            | "rank:ndcg"
            | "rank:map"
            | "binary:logitraw" => (Link::Identity, false),
            "reg:logistic" => (Link::Sigmoid(1.0), false),
            "binary:logistic" => (Link::Sigmoid(1.0), true),
            "binary:hinge" => (Link::Step, true),
            "multi:softprob" | "multi:softmax" => (Link::Softmax, true),
            "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:cox" | "survival:aft" => {
                (Link::Exp, false)
            }
            other => {
                unsupported.push(format!("the objective '{}'", excerpt(other)));
                return Ok(None);
            }
        };
        Ok(Some(Self { link, classifies }))
    }

    /// Several binary targets are separate questions, of which none wins.
    pub fn meaning(&self, outputs: usize) -> Meaning {
        if self.classifies && (outputs == 1 || self.link == Link::Softmax) {
            Meaning::Probabilities
        } else {
            Meaning::Values
        }
    }

    /// The raw scores that `base_score` stands for. It is one number, or since version 3.1 a list.
    pub fn base_margins(&self, base_score: &str) -> Result<Vec<f64>> {
        let list = base_score.trim().trim_start_matches('[').trim_end_matches(']');
        let margin = |text: &str| {
            let margin = text.trim().parse::<f32>().map(|score| match self.link {
                // In f32, as XGBoost computes it: near 1, the rounding of the quotient shows in the result.
                Link::Sigmoid(_) => -(1.0 / score - 1.0).ln(),
                Link::Exp => score.ln(),
                _ => score,
            });
            match margin {
                Ok(margin) if !margin.is_nan() => Ok(margin.into()),
                _ => bail!(Format, "base_score '{}' is not valid for the objective", excerpt(base_score)),
            }
        };
        list.split(',').map(margin).collect()
    }
}
