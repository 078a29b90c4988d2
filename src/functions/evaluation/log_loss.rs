//! `log_loss`: the mean negative logarithm of the probability that the model gave to the true class.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::logical_expr::Documentation;

use super::{Example, Tally};
use crate::error::{Problem, refuse};
use crate::functions::MODEL_FUNCTIONS;

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "An aggregate that returns the mean cross-entropy, as scikit-learn's `log_loss` does. Like that \
                       function, it keeps each probability one machine epsilon of its type away from 0 and 1, so the \
                       result is finite. It skips rows with a NULL.";
    Documentation::builder(MODEL_FUNCTIONS, description, "log_loss(label, probability)")
        .with_argument("label", "A boolean, or the number 0 or 1.")
        .with_argument(
            "probability",
            "The probability that the label is true or 1. It must lie between 0 and 1.",
        )
        .with_sql_example(
            "SELECT log_loss(label, p) AS loss FROM (VALUES (0, 0.1), (0, 0.4), (1, 0.35), (1, 0.8)) t(label, p)",
        )
        .build()
});

#[derive(Debug, Default)]
pub(super) struct Losses {
    sum: f64,
    rows: i64,
}

impl Tally for Losses {
    const NAME: &str = "log_loss";

    fn add(&mut self, Example { is_positive, score, epsilon }: Example) -> Result<(), Problem> {
        if !(0.0..=1.0).contains(&score) {
            refuse!("a probability must lie between 0 and 1, but one is {score:?}");
        }
        let of_true_class = if is_positive { score } else { 1.0 - score };
        self.sum -= of_true_class.clamp(epsilon, 1.0 - epsilon).ln();
        self.rows += 1;
        Ok(())
    }

    fn states(groups: &[Self]) -> Vec<ArrayRef> {
        vec![
            Arc::new(Float64Array::from_iter_values(groups.iter().map(|group| group.sum))),
            Arc::new(Int64Array::from_iter_values(groups.iter().map(|group| group.rows))),
        ]
    }

    fn merge(&mut self, states: &[ArrayRef], row: usize) {
        self.sum += states[0].as_primitive::<Float64Type>().value(row);
        self.rows += states[1].as_primitive::<Int64Type>().value(row);
    }

    fn result(&mut self) -> Option<f64> {
        (self.rows > 0).then(|| self.sum / self.rows as f64)
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}
