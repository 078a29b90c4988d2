//! Embeds a constant text once for a query.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::FixedSizeListArray;
use datafusion::common::ScalarValue;
use parking_lot::Mutex;

use crate::error::Problem;

/// The results of one query's calls of one model on a constant text. DataFusion would compute one each time that it
/// is written, and for each batch if it comes from a subquery.
#[derive(Clone, Debug, Default)]
pub(crate) struct Constants(Arc<Mutex<HashMap<String, FixedSizeListArray>>>);

impl Constants {
    /// A recursive query or a join can bring a new constant for each batch.
    const MOST: usize = 256;

    pub(super) fn of(
        &self,
        text: &ScalarValue,
        score: impl FnOnce() -> Result<FixedSizeListArray, Problem>,
    ) -> Result<FixedSizeListArray, Problem> {
        let Some(text) = text.try_as_str().flatten() else { return score() };
        // Held while scoring, so that partitions that start together share one run.
        let mut known = self.0.lock();
        if let Some(outputs) = known.get(text) {
            return Ok(outputs.clone());
        }
        let outputs = score()?;
        if known.len() < Self::MOST {
            known.insert(text.to_owned(), outputs.clone());
        }
        Ok(outputs)
    }
}
