//! What `EXPLAIN ANALYZE` shows at the two ends of a run.

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricCategory};
use datafusion_predict_runtime::gpu::Output;

use super::GpuStep;
use crate::boundary::Counts;
use crate::physical_plan::Function;
use crate::physical_plan::call::TRUNCATED_TEXTS;

pub(in crate::physical_plan) struct Metrics {
    /// Input rows that the CPU had to take over.
    pub cpu_rows: Count,
    /// Jobs that found no memory, or had too many pairs, and were tried again.
    pub retries: Count,
    pub counts: Counts,
    gpu_rows: Count,
    jobs: Count,
    kernel_launches: Count,
    bytes_uploaded: Count,
    bytes_downloaded: Count,
}

impl Metrics {
    pub fn new(
        start: &ExecutionPlanMetricsSet,
        end: &ExecutionPlanMetricsSet,
        partition: usize,
        steps: &[GpuStep],
    ) -> Self {
        let tokenizes = |step: &GpuStep| matches!(step, GpuStep::Call(call) if matches!(&call.function, Function::Model(_, part) if part.graph().tokenizes()));
        let count = |name| MetricBuilder::new(end).counter(name, partition);
        Self {
            cpu_rows: count("cpu_rows"),
            retries: count("retries"),
            counts: Counts {
                truncated_texts: if steps.iter().any(tokenizes) {
                    count(TRUNCATED_TEXTS)
                } else {
                    Count::new()
                },
                ..Counts::default()
            },
            gpu_rows: count("gpu_rows"),
            jobs: count("jobs"),
            kernel_launches: count("kernel_launches"),
            bytes_uploaded: bytes_uploaded(start, partition),
            bytes_downloaded: bytes(end, "bytes_downloaded", partition),
        }
    }

    pub fn ran_on_gpu(&self, rows: usize, output: &Output) {
        self.gpu_rows.add(rows);
        self.counts.truncated_texts.add(if rows > 0 { output.truncated_texts } else { 0 });
        self.jobs.add(1);
        self.kernel_launches.add(output.traffic.kernel_launches as usize);
        self.bytes_uploaded.add(output.traffic.bytes_uploaded);
        self.bytes_downloaded.add(output.traffic.bytes_downloaded);
    }
}

pub(super) fn bytes_uploaded(set: &ExecutionPlanMetricsSet, partition: usize) -> Count {
    bytes(set, "bytes_uploaded", partition)
}

fn bytes(set: &ExecutionPlanMetricsSet, name: &'static str, partition: usize) -> Count {
    MetricBuilder::new(set).with_category(MetricCategory::Bytes).counter(name, partition)
}
