//! Scores a batch a slice at a time, so that a large model neither starves other tasks nor outlives its query.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, AsArray, FixedSizeListArray};
use datafusion::arrow::compute::concat;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion_predict_runtime::{CpuNeeds, Model, ModelPart};
use futures::future::try_join_all;

use super::pace::Pace;
use crate::boundary::{self, Argument, Counts, Distinct};
use crate::error::InFunction;
use crate::threads::spawn;

/// The multiply-adds between two chances to yield: a few milliseconds of one core.
const SLICE_MULTIPLY_ADDS: usize = 1 << 28;
/// With slices of fewer rows, a table that is too small to have several partitions is still much work.
const FEW_ROWS: usize = 128;
/// With fewer slices for each thread, the threads would often wait for the last one. A very costly model's slice may be
/// cut into this many, so that a few rows keep more threads busy.
const FEWEST_SLICES: usize = 4;
/// The values of a slice, for a model whose inputs are dealt out of lists. They are transposed, which is fast only in cache.
const SLICE_VALUES: usize = 1 << 20;

/// How many threads are worth giving a share of `rows` rows: up to the `idle` ones, or for a very costly model `all`.
pub(super) fn useful_threads(needs: &CpuNeeds, rows: usize, all: usize, idle: usize) -> usize {
    match needs.rows_within(SLICE_MULTIPLY_ADDS) {
        step if step < FEW_ROWS => rows.div_ceil(step.div_ceil(FEWEST_SLICES)).min(all).max(1),
        step => (rows / step / FEWEST_SLICES).min(idle).max(1),
    }
}

pub(super) struct Slices {
    pub function: &'static str,
    pub model: Arc<Model>,
    pub part: Arc<ModelPart>,
    pub arguments: Vec<(String, ColumnarValue)>,
    pub rows: usize,
    pub is_lenient: bool,
    pub counts: Counts,
}

impl Slices {
    pub async fn score(mut self, threads: usize, pace: &mut Pace) -> Result<FixedSizeListArray> {
        let mut arguments = self.arguments();
        let Some(distinct) = pace.timed(|| Distinct::find(&self.part, &mut arguments, self.rows)) else {
            return self.score_all(threads, pace).await;
        };
        let values = Vec::from_iter(arguments.into_iter().map(|argument| argument.value));
        self.arguments.iter_mut().zip(values).for_each(|((_, own), value)| *own = value);
        self.rows = distinct.rows;
        let outputs = self.score_all(threads, pace).await?;
        Ok(pace.timed(|| distinct.repeat(&outputs))?)
    }

    fn arguments(&self) -> Vec<Argument<'_>> {
        self.arguments.iter().map(|(name, value)| Argument { name, value: value.clone() }).collect()
    }

    async fn score_all(self, threads: usize, pace: &mut Pace) -> Result<FixedSizeListArray> {
        let mut slices = if threads == 1 {
            self.take_turns(&AtomicUsize::new(0), 1, pace).await?
        } else {
            let shared = Arc::new((self, AtomicUsize::new(0)));
            let start = |_| {
                let (shared, mut pace) = (Arc::clone(&shared), pace.for_another_task());
                spawn(async move { shared.0.take_turns(&shared.1, threads, &mut pace).await })
            };
            try_join_all((0..threads).map(start)).await?.concat()
        };
        slices.sort_by_key(|(start, _)| *start);
        Ok(concat(&slices.iter().map(|(_, outputs)| outputs as &dyn Array).collect::<Vec<_>>())?
            .as_fixed_size_list()
            .clone())
    }

    /// Scores the slice that starts at `next` until none is left. No rows are one empty slice.
    async fn take_turns(
        &self,
        next: &AtomicUsize,
        threads: usize,
        pace: &mut Pace,
    ) -> Result<Vec<(usize, FixedSizeListArray)>> {
        let mut step =
            self.part.on_cpu().in_function(self.function)?.needs().rows_within(SLICE_MULTIPLY_ADDS);
        step = step.min(self.rows.div_ceil(threads).max(1));
        if self.arguments.len() < self.part.graph().inputs().len() {
            step = step.min((SLICE_VALUES / self.model.signature().features()).max(FEW_ROWS));
        }
        let score = if self.is_lenient { boundary::score_or_null } else { boundary::score };
        // A very costly model's last slices get shorter, so that the threads end together.
        let shortest = if threads > 1 && step < FEW_ROWS { step.div_ceil(FEWEST_SLICES) } else { step };
        let length_at = |start: usize| ((self.rows - start) / (threads + 1)).clamp(shortest, step);
        let mut slices = Vec::new();
        loop {
            let advance = |start: usize| (start < self.rows.max(1)).then(|| start + length_at(start));
            let Ok(start) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance) else {
                return Ok(slices);
            };
            pace.yield_if_due().await;
            let rows = length_at(start).min(self.rows - start);
            let arguments = Vec::from_iter(self.arguments().iter().map(|whole| whole.slice(start, rows)));
            let outputs = pace.timed(|| score(&self.model, &self.part, &arguments, rows, &self.counts));
            slices.push((start, outputs.in_function(self.function)?));
        }
    }
}
