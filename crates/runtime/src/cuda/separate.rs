//! Gives each buffer of a job an allocation of its own, of exactly its size. This is slow, and is for finding bugs.
//!
//! A job's buffers usually share one allocation, within which neither the simulator nor compute-sanitizer can see a
//! kernel run from one buffer into the next.

use std::sync::Arc;

use super::address::{Regions, Runs};
use super::driver::{Context, DeviceMemory};
use crate::base::Result;

pub fn is_requested() -> bool {
    std::env::var_os("DFPREDICT_CUDA_SEPARATE_BUFFERS").is_some_and(|value| value == "1")
}

/// The allocations of one job. They do not count towards the memory limit.
#[derive(Default)]
pub struct Allocations(Vec<DeviceMemory>);

impl Allocations {
    pub fn add(&mut self, context: &Arc<Context>, bytes: usize) -> Result<u64> {
        // The driver refuses an empty allocation.
        let memory = DeviceMemory::new(context, bytes.max(1))?;
        let address = memory.address();
        self.0.push(memory);
        Ok(address)
    }

    pub fn add_each(&mut self, context: &Arc<Context>, regions: &Regions) -> Result<Runs> {
        let runs = regions.taken().iter().map(|region| Ok((region.start, self.add(context, region.len())?)));
        runs.collect::<Result<_>>().map(Runs)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use crate::cuda::address::Word;
    use crate::cuda::driver::Stream;
    use crate::cuda::plan::JobPlan;
    use crate::cuda::{Batch, Chunk, Gpu, Job, probe};
    use crate::lowered::pipeline::{Element, HostColumn, Pipeline, Stage};

    /// What the simulator finds when a kernel is told of one row more than its buffers hold.
    fn findings_of_an_overrun(separates_buffers: bool) -> Vec<String> {
        let simulator = cuda_sim::Simulator::acquire();
        let gpu = Gpu::open_with(&probe().unwrap()[0], separates_buffers).unwrap();
        let columns = &Chunk::of_columns(
            10,
            &[HostColumn { element: Element::F32, width: 1, values: &[0; 40], present: None }],
        );
        let pipeline = Pipeline { stages: vec![Stage::Widen(0)], outputs: vec![1] };
        let mut plan =
            JobPlan::new(&pipeline, Batch { rows: 10, columns, ..Batch::default() }, separates_buffers)
                .unwrap();
        let capacity = &mut plan.launches[0].arguments[2];
        assert!(matches!(capacity, Word::Value(10)));
        *capacity = Word::Value(11);
        let outcome =
            Job::start(&gpu, &Stream::new(&gpu.0.context).unwrap().into(), plan, std::time::Instant::now())
                .unwrap()
                .finish();
        assert_eq!(outcome.is_err(), separates_buffers);
        simulator.take_findings()
    }

    #[test]
    fn an_overrun_shows_only_between_separate_buffers() {
        assert_eq!(findings_of_an_overrun(false), [""; 0]);
        let findings = findings_of_an_overrun(true);
        assert!(findings[0].contains("out of bounds") && findings[0].contains("widen"), "{findings:?}");
    }
}
