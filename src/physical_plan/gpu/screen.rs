//! Screens tiles of rows on a GPU. The host still measures what survives, so the result is the same.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_predict_runtime::ErrorKind;
use datafusion_predict_runtime::gpu::{Batch, Cutoffs, Element, Pipeline, ScreenedQueries, Stage};

use super::TableArrays;
use super::access::{Access, finish};
use super::job_size::JobSize;
use super::metrics::Metrics;
use super::source::ChunkSource;
use super::staging::Form;
use crate::Engine;
use crate::physical_plan::pace::Pace;
use crate::physical_plan::remarks::{Fallbacks, FirstFallback};

/// The most rows of a job. Between two jobs, the queries' cutoffs rise.
pub(crate) const GPU_TILE_ROWS: usize = 8192;
/// Every pair of a job may survive. For all workers together, that would take one part in this many of a memory pool.
const POOL_PARTS: usize = 16;

/// The GPU that a join has been placed on: one by its number, or all of them.
#[derive(Clone, Debug)]
pub(crate) struct OnGpu {
    pub engine: Engine,
    pub gpu: Option<usize>,
}

/// The rows of one job.
pub(in crate::physical_plan) struct Tile {
    pub vectors: ArrayRef,
    /// F32 or F64.
    pub element: Element,
    /// Whether a later query would have the same tile, so that it is worth keeping if it is from an in-memory table.
    pub recurs: bool,
    pub cutoffs: Cutoffs,
    /// About how many pairs will survive, if the tile before is no guide to that.
    pub expected_pairs: Option<usize>,
}

/// What became of a [`Tile`].
pub(in crate::physical_plan) enum Screened {
    /// The number of each pair that survives, ascending: its row times the number of queries, plus its query.
    Survivors(Vec<u32>),
    /// The device had no room, so the next tile must be smaller.
    TooLarge,
    /// The CPU must screen these rows.
    Refused,
}

pub(in crate::physical_plan) struct DeviceScreen {
    access: Access,
    in_memory: Arc<TableArrays>,
    size: JobSize,
    most_pairs: usize,
    last_pairs: usize,
    has_fallen_back: bool,
    fallbacks: Fallbacks,
    metrics: Metrics,
}

impl DeviceScreen {
    pub fn new(
        on: &OnGpu,
        in_memory: &Arc<TableArrays>,
        partition: usize,
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
        first_fallback: &FirstFallback,
    ) -> Self {
        let share = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / POOL_PARTS / context.session_config().target_partitions(),
            _ => usize::MAX,
        };
        Self {
            access: Access::new(&on.engine, on.gpu, partition, context),
            in_memory: Arc::clone(in_memory),
            size: JobSize::default(),
            most_pairs: share / size_of::<u32>(),
            last_pairs: 0,
            has_fallen_back: false,
            fallbacks: Fallbacks::new(context, metrics, partition, first_fallback),
            metrics: Metrics::new(metrics, metrics, partition, &[]),
        }
    }

    /// The most rows of the next tile.
    pub fn most_rows(&self, queries: usize) -> usize {
        self.size.rows(GPU_TILE_ROWS).min(self.most_pairs / queries).max(1)
    }

    pub fn count_cpu_rows(&self, rows: usize) {
        self.metrics.cpu_rows.add(rows);
    }

    pub async fn screen(
        &mut self,
        queries: &Arc<ScreenedQueries>,
        tile: Tile,
        pace: &mut Pace,
    ) -> Result<Screened> {
        if self.has_fallen_back {
            return Ok(Screened::Refused);
        }
        let Tile { vectors, element, recurs, cutoffs, expected_pairs } = tile;
        let (rows, expected) = (vectors.len(), expected_pairs.unwrap_or(self.last_pairs));
        let in_memory = (recurs && !self.size.is_limited()).then_some(&*self.in_memory);
        let job = self.access.open().await.and_then(|(gpu, scope)| {
            pace.timed(|| {
                // Lists of another length are the CPU's to report, if they meet a query at all.
                let source =
                    ChunkSource::new(&vectors, &Form::Floats(element), gpu, in_memory).ok().flatten();
                let Some(source) = source.filter(|own| own.as_chunk().shape().1 == queries.width()) else {
                    return Ok(None);
                };
                let stages = vec![Stage::Screen { vectors: 0, queries: Arc::clone(queries), cutoffs }];
                // A little room to spare saves most second downloads.
                let (columns, expected_rows) =
                    (&[vec![source.as_chunk()]], Some(expected + expected / 4 + 16));
                let batch = Batch { rows, columns, expected_rows, ..Batch::default() };
                scope.submit_batch(&Pipeline { stages, outputs: Vec::new() }, batch).map(Some)
            })
        });
        let Some(job) = job.transpose() else { return Ok(Screened::Refused) };
        Ok(match finish(job).await {
            Ok(output) => {
                self.metrics.ran_on_gpu(rows, &output);
                self.size.note_room(GPU_TILE_ROWS);
                let mut pairs = output.selection().unwrap_or_default().to_vec();
                pace.timed(|| pairs.sort_unstable());
                self.last_pairs = pairs.len();
                Screened::Survivors(pairs)
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.size.halve(rows) => {
                self.metrics.retries.add(1);
                Screened::TooLarge
            }
            Err(error) => {
                self.fallbacks.take(&error)?;
                self.has_fallen_back = true;
                Screened::Refused
            }
        })
    }
}
