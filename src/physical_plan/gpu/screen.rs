//! Screens tiles of rows on a GPU. The host still measures what survives, so the result is the same.

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_predict_runtime::gpu::{HostColumn, Output, Pipeline};
use datafusion_predict_runtime::search::Screen;
use datafusion_predict_runtime::{Error, ErrorKind};

use super::access::{Access, finish};
use super::job_size::JobSize;
use super::metrics::Metrics;
use crate::Engine;
use crate::physical_plan::remarks::{Fallbacks, FirstFallback};

/// The most rows of a job. Between two jobs, the queries' cutoffs rise.
pub(crate) const GPU_TILE_ROWS: usize = 4096;

/// The GPU that a join has been placed on: one by its number, or all of them.
#[derive(Clone, Debug)]
pub(crate) struct OnGpu {
    pub engine: Engine,
    pub gpu: Option<usize>,
}

pub(in crate::physical_plan) struct DeviceScreen {
    access: Access,
    size: JobSize,
    has_fallen_back: bool,
    fallbacks: Fallbacks,
    metrics: Metrics,
}

impl DeviceScreen {
    pub fn new(
        on: &OnGpu,
        partition: usize,
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
        first_fallback: &FirstFallback,
    ) -> Self {
        Self {
            access: Access::new(&on.engine, on.gpu, partition, context),
            size: JobSize::default(),
            has_fallen_back: false,
            fallbacks: Fallbacks::new(context, metrics, partition, first_fallback),
            metrics: Metrics::new(metrics, metrics, partition),
        }
    }

    /// The most rows of the next tile, which is 0 once the CPU has taken over.
    pub fn most_rows(&self) -> usize {
        if self.has_fallen_back { 0 } else { self.size.rows(GPU_TILE_ROWS) }
    }

    pub fn count_cpu_rows(&self, rows: usize) {
        self.metrics.cpu_rows.add(rows);
    }

    /// Appends the pairs that survive, or else returns `false`, having made the next tile smaller or left it to the CPU.
    pub async fn survivors(
        &mut self,
        pipeline: &Pipeline,
        rows: usize,
        columns: &[HostColumn<'_>],
        pairs: &mut Vec<[u32; 2]>,
    ) -> Result<bool> {
        let job = self.access.open().await.and_then(|(_, scope)| scope.submit(pipeline, rows, columns));
        let outcome: Result<Output, Error> = finish(job).await;
        match &outcome {
            Ok(output) => {
                self.metrics.ran_on_gpu(rows, output);
                self.size.note_room(GPU_TILE_ROWS);
                Screen::read_survivors(output.column(0), pairs);
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.size.halve(rows) => {
                self.metrics.retries.add(1)
            }
            Err(error) => {
                self.fallbacks.take(error)?;
                self.has_fallen_back = true;
            }
        }
        Ok(outcome.is_ok())
    }
}
