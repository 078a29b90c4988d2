//! The driver and the files that the tests run on.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Context, Wake, Waker};

use cuda_sim::Simulator;
use datafusion_predict_runtime::Result;
use datafusion_predict_runtime::cuda::{Gpu, Job, Output, probe};
use datafusion_predict_runtime::gpu::{Pipeline, Stage};

use super::data::Column;

/// A file of the repository, or of the copy in `DFPREDICT_TEST_ROOT`.
pub fn repository_file(path: &str) -> PathBuf {
    let default = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..");
    env::var_os("DFPREDICT_TEST_ROOT").map_or_else(default, PathBuf::from).join(path)
}

pub fn open_first() -> Result<Gpu> {
    Gpu::open(&probe()?[0])
}

/// Runs one job from start to end.
pub fn run_on(gpu: &Gpu, pipeline: &Pipeline, columns: &[Column]) -> Result<Output> {
    let views: Vec<_> = columns.iter().map(Column::view).collect();
    gpu.scope()?.submit(pipeline, columns[0].rows, &views)?.finish()
}

/// Polls a job as a task would: again only when it is woken. Returns the number of polls.
pub fn poll_until_done(job: &mut Job) -> usize {
    struct Bell(Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let ((bell, rings), mut polls) = (mpsc::channel(), 1);
    let waker = Waker::from(Arc::new(Bell(bell)));
    while job.poll_done(&mut Context::from_waker(&waker)).is_pending() {
        rings.recv().unwrap();
        polls += 1;
    }
    polls
}

/// The first device of whichever driver the tests use.
pub struct TestGpu {
    pub gpu: Gpu,
    /// Last, so that it looks for leaks after the device is closed.
    simulator: Option<Simulator>,
}

impl TestGpu {
    pub fn open() -> Self {
        let simulator = Simulator::unless_real_gpu();
        Self { gpu: open_first().unwrap(), simulator }
    }

    /// The kernels that have run, by the driver's own count where it keeps one.
    pub fn launches(&self) -> u64 {
        self.simulator.as_ref().map_or_else(|| self.gpu.usage().kernel_launches, Simulator::launches)
    }

    /// Runs one job, and asserts that it ran kernels and gave its memory back.
    pub fn run(&self, stages: Vec<Stage>, outputs: &[usize], columns: &[Column]) -> Output {
        let before = self.launches();
        let output = run_on(&self.gpu, &Pipeline { stages, outputs: outputs.to_vec() }, columns).unwrap();
        assert!(output.traffic.kernel_launches > 0, "no kernel ran");
        assert_eq!(self.launches() - before, output.traffic.kernel_launches);
        assert_eq!(self.gpu.usage().query_bytes, 0);
        output
    }
}

/// Asserts that each value is within `tolerance` of the expected one, or within that share of it if it is above
/// 1. Infinities and NaN must be matched.
#[track_caller]
pub fn assert_close(actual: &[impl Copy + Into<f64>], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let actual: f64 = actual.into();
        let close = if expected.is_finite() {
            (actual - expected).abs() <= tolerance * expected.abs().max(1.0)
        } else {
            actual == expected || (actual.is_nan() && expected.is_nan())
        };
        assert!(close, "{case}: value {index} is {actual}, but {expected} was expected");
    }
}
