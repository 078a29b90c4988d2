//! The streams of one partition of one query.

use std::sync::Arc;
use std::time::Instant;

use super::driver::Stream;
use super::plan::JobPlan;
use super::{Chunk, DeviceTable, Gpu, Job};
use crate::base::Result;
use crate::lowered::pipeline::{HostColumn, Pipeline, Tokens, Window};

/// The input of one job.
#[derive(Clone, Copy, Default)]
pub struct Batch<'a> {
    /// The number of rows.
    pub rows: usize,
    /// The pipeline's first columns, each in one or more chunks.
    pub columns: &'a [Vec<Chunk<'a>>],
    /// For each encoder.
    pub tokens: &'a [Tokens],
    /// For each join.
    pub joins: &'a [(Arc<DeviceTable>, Window)],
    /// The rows that the first download has room for. If the result has more, there is a second.
    pub expected_rows: Option<usize>,
}

/// Streams that take jobs in turn, so that one job's upload, another's kernels and a third's download overlap.
///
/// Memory belongs to the jobs, which may outlive their scope.
pub struct Scope {
    gpu: Gpu,
    /// The next to be used comes first.
    streams: Vec<Arc<Stream>>,
    started: Instant,
}

impl Scope {
    /// The number of its streams, which is the most jobs that are worth having in flight.
    pub const STREAMS: usize = 3;

    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        let context = &gpu.0.context;
        context.check_usable()?;
        let streams =
            (0..Self::STREAMS).map(|_| Stream::new(context).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { gpu: gpu.clone(), streams, started: Instant::now() })
    }

    /// Enqueues one upload of `columns`, the kernels of every stage and one download. It waits for nothing but
    /// the upload of weights that are not on the device yet.
    ///
    /// After an error of the kind [`OutOfMemory`](crate::base::ErrorKind::OutOfMemory), fewer rows may fit.
    pub fn submit(&mut self, pipeline: &Pipeline, rows: usize, columns: &[HostColumn<'_>]) -> Result<Job> {
        self.submit_batch(
            pipeline,
            Batch { rows, columns: &Chunk::of_columns(rows, columns), ..Batch::default() },
        )
    }

    /// As [`submit`](Self::submit), for a pipeline that needs more than columns.
    pub fn submit_batch(&mut self, pipeline: &Pipeline, batch: Batch<'_>) -> Result<Job> {
        let job = Job::start(
            &self.gpu,
            &self.streams[0],
            JobPlan::new(pipeline, batch, self.gpu.0.separates_buffers)?,
            self.started,
        )?;
        self.streams.rotate_left(1);
        Ok(job)
    }
}
