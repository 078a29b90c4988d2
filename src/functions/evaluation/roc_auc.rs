//! `roc_auc`: the share of pairs of a positive and a negative row that the scores put in the right order.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Builder, LargeListBuilder};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::Documentation;

use super::{Example, Tally};
use crate::error::{Problem, refuse};
use crate::functions::MODEL_FUNCTIONS;

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "An aggregate that returns the area under the ROC curve, as scikit-learn's `roc_auc_score` does, \
                       ties included. It skips rows with a NULL, and gives NULL if the rows are all of one class. It \
                       holds each row's score in the memory pool.";
    Documentation::builder(MODEL_FUNCTIONS, description, "roc_auc(label, score)")
        .with_argument("label", "A boolean, or the number 0 or 1.")
        .with_argument("score", "A number that is larger for rows that are more likely to be positive.")
        .with_sql_example("SELECT roc_auc(label, score) AS auc FROM (VALUES (0, 0.1), (0, 0.4), (1, 0.35), (1, 0.8)) t(label, score)")
        .build()
});

/// The scores of the negative rows, and those of the positive rows.
#[derive(Debug, Default)]
pub(super) struct Scores([Vec<f64>; 2]);

impl Tally for Scores {
    const NAME: &str = "roc_auc";

    fn add(&mut self, Example { is_positive, score, .. }: Example) -> Result<(), Problem> {
        if score.is_nan() {
            refuse!(
                "a score is NaN, which cannot be ranked; leave such rows out with WHERE NOT isnan(score)"
            );
        }
        self.0[usize::from(is_positive)].push(score);
        Ok(())
    }

    fn states(groups: &[Self]) -> Vec<ArrayRef> {
        let of_class = |class: usize| {
            let scores = groups.iter().map(|group| &group.0[class]);
            let mut lists =
                LargeListBuilder::new(Float64Builder::with_capacity(scores.clone().map(Vec::len).sum()));
            for own in scores {
                lists.values().append_slice(own);
                lists.append(true);
            }
            Arc::new(lists.finish()) as ArrayRef
        };
        vec![of_class(0), of_class(1)]
    }

    fn merge(&mut self, states: &[ArrayRef], row: usize) {
        for (scores, state) in self.0.iter_mut().zip(states) {
            let lists = state.as_list::<i64>();
            let [start, end] = [row, row + 1].map(|at| lists.value_offsets()[at] as usize);
            scores.extend_from_slice(&lists.values().as_primitive::<Float64Type>().values()[start..end]);
        }
    }

    /// The Mann-Whitney statistic, in which a tie counts as half a pair.
    fn result(&mut self) -> Option<f64> {
        self.0.iter_mut().for_each(|scores| scores.sort_unstable_by(f64::total_cmp));
        let [negatives, positives] = &self.0;
        let (mut below, mut at_most, mut half_pairs) = (0, 0, 0_u128);
        for &score in positives {
            below += negatives[below..].iter().take_while(|&&other| other < score).count();
            at_most += negatives[at_most..].iter().take_while(|&&other| other <= score).count();
            half_pairs += (below + at_most) as u128;
        }
        let pairs = negatives.len() as f64 * positives.len() as f64;
        (pairs > 0.0).then(|| half_pairs as f64 / (2.0 * pairs))
    }

    fn heap_bytes(&self) -> usize {
        (self.0[0].capacity() + self.0[1].capacity()) * size_of::<f64>()
    }
}
