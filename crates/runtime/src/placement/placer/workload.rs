//! What the placer is asked about.

use crate::base::{Result, bail};
use crate::placement::Work;

/// Where a step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Side {
    Cpu,
    Gpu,
}

/// Steps, and the values that pass between them. Figures are totals over all partitions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// A step is known by its position here.
    pub steps: Vec<Step>,
    /// The values.
    pub values: Vec<Value>,
}

/// Work that runs on one side as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// What it does to each row.
    pub works: Vec<Work>,
    /// The rows that reach it.
    pub rows: usize,
    /// The most that reach it at a time.
    pub rows_per_batch: usize,
    /// How many batches a GPU takes as one job.
    pub batches_per_job: usize,
    /// How many threads the CPU can share one batch among.
    pub threads_per_batch: usize,
    /// The side that the user chose.
    pub pin: Option<Side>,
    /// Whether a GPU can run it.
    pub has_gpu_kernel: bool,
    /// The device memory that it holds on each GPU for the whole query.
    pub weight_bytes: usize,
    /// Whether the GPUs already have those weights.
    pub weights_resident: bool,
    /// The further device memory that it needs while it runs.
    pub working_bytes: usize,
}

/// Data that is copied if it is made on one side and needed on the other: once, however many steps need it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Value {
    /// The step that makes it, or `None` if it starts on the host.
    pub producer: Option<usize>,
    /// The steps that read it.
    pub consumers: Vec<usize>,
    /// Whether the host needs it at the end.
    pub needed_on_host: bool,
    /// Its size.
    pub bytes: usize,
    /// How many copies it takes, usually one for each job. 0 if it shares another value's.
    pub copies: usize,
}

/// What a workload may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    /// The partitions that share the rows evenly.
    pub partitions: usize,
    /// How many of them the CPU can run at once.
    pub threads: usize,
    /// Partition `p` uses the GPU at `p % gpus.len()`.
    pub gpus: Vec<AvailableGpu>,
}

/// A GPU that a workload may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AvailableGpu {
    /// Its number, as in the profile's fingerprint.
    pub ordinal: usize,
    /// The memory that the workload may take, its resident weights included.
    pub usable_bytes: usize,
    /// Whether it is open, or will be opened whatever is decided here.
    pub is_open: bool,
}

impl Step {
    /// A step that may run on either side and needs no device memory.
    pub fn new(works: Vec<Work>, rows: usize, rows_per_batch: usize) -> Self {
        Self {
            works,
            rows,
            rows_per_batch,
            batches_per_job: 1,
            threads_per_batch: 1,
            pin: None,
            has_gpu_kernel: true,
            weight_bytes: 0,
            weights_resident: false,
            working_bytes: 0,
        }
    }

    pub(super) fn batches(&self) -> usize {
        self.rows.div_ceil(self.rows_per_batch.max(1))
    }

    pub(super) fn is_unmeasured(&self) -> bool {
        self.works.iter().all(|&work| work == Work::Unmeasured)
    }
}

impl Workload {
    pub(super) fn validate(&self) -> Result<()> {
        let count = self.steps.len();
        for (index, value) in self.values.iter().enumerate() {
            if let Some(step) = value.producer.iter().chain(&value.consumers).find(|&&step| step >= count) {
                bail!(Input, "value {index} names step {step}, but there are only {count} steps");
            }
        }
        Ok(())
    }
}
