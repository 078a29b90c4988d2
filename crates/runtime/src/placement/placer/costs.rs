//! The seconds that each step and each copy of a workload would take.

use super::{Resources, Step, Value, Workload};
use crate::base::Result;
use crate::placement::Profile;
use crate::placement::profile::{GpuTimings, Kernels, Link};

pub(super) struct Costs {
    /// For each step.
    pub on_cpu: Vec<f64>,
    /// For each step, with its launches and the upload of its weights.
    pub on_gpu: Vec<f64>,
    /// For each value.
    pub upload: Vec<f64>,
    /// For each value.
    pub download: Vec<f64>,
    /// For the GPUs that are not open yet, which open side by side. It is charged once if any step moves.
    pub opening: f64,
    /// The least usable memory among the GPUs that get rows. `None` if there is no GPU.
    pub gpu_bytes: Option<usize>,
}

impl Costs {
    pub fn new(profile: &Profile, workload: &Workload, resources: &Resources) -> Result<Self> {
        let Workload { steps, values } = workload;
        // A partition that gets no batch does no work.
        let partitions = resources.partitions.min(steps.iter().map(Step::batches).max().unwrap_or(0)).max(1);
        let cores = |threads_each: usize| {
            partitions.saturating_mul(threads_each).min(resources.threads).max(1) as f64
        };

        let gpus = &resources.gpus[..resources.gpus.len().min(partitions)];
        let mut shares: Vec<(&GpuTimings, f64)> = Vec::new();
        let mut opening: f64 = 0.0;
        for (index, gpu) in gpus.iter().enumerate() {
            let share = (partitions - index).div_ceil(gpus.len()) as f64 / partitions as f64;
            let timings = profile.gpu(gpu.ordinal)?;
            shares.push((timings, share));
            if !gpu.is_open {
                opening = opening.max(timings.opening_seconds);
            }
        }
        // The GPUs run side by side, so each charge is that of the one that takes longest over its share.
        let slowest = |seconds: &dyn Fn(&GpuTimings, f64) -> f64| {
            shares.iter().map(|&(gpu, share)| seconds(gpu, share)).fold(0.0, f64::max)
        };
        let on_gpu = |step: &Step| {
            let jobs = step.batches().div_ceil(step.batches_per_job.max(1));
            slowest(&|gpu, share| {
                share * compute(step, jobs, &gpu.kernels, gpu.launch_seconds) + load(step, gpu)
            })
        };
        // Each partition stages its own batches, so a GPU's share of the bytes has the same share of the cores.
        let copy = |value: &Value, link: fn(&GpuTimings) -> Link| {
            slowest(&|gpu, share| share * link(gpu).seconds(value.bytes, value.copies, share * cores(1)))
        };
        Ok(Self {
            on_cpu: steps
                .iter()
                .map(|step| {
                    compute(step, step.batches(), &profile.0.cpu, 0.0) / cores(step.threads_per_batch)
                })
                .collect(),
            on_gpu: steps.iter().map(on_gpu).collect(),
            upload: values.iter().map(|value| copy(value, |gpu| gpu.upload)).collect(),
            download: values.iter().map(|value| copy(value, |gpu| gpu.download)).collect(),
            opening,
            gpu_bytes: gpus.iter().map(|gpu| gpu.usable_bytes).min(),
        })
    }
}

/// The time for all of a step's rows, in `batches` parts one after another.
fn compute(step: &Step, batches: usize, kernels: &Kernels, launch_seconds: f64) -> f64 {
    if step.rows == 0 {
        return 0.0;
    }
    let batches = batches as f64;
    let rows = step.rows as f64 / batches;
    let each = step.works.iter().map(|&work| kernels.seconds(work, rows) + work.launches() * launch_seconds);
    batches * each.fold(0.0, |sum, seconds| sum + seconds)
}

/// The time to upload a step's weights. Every GPU needs all of them, and one thread stages them.
fn load(step: &Step, gpu: &GpuTimings) -> f64 {
    if step.weights_resident || step.weight_bytes == 0 {
        0.0
    } else {
        gpu.upload.seconds(step.weight_bytes, 1, 1.0)
    }
}
