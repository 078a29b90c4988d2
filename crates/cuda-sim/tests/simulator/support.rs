//! Loads and launches the test kernels.

use std::sync::Arc;

use cuda_sim::Simulator;
use cudarc::driver::{
    CudaContext, CudaModule, CudaSlice, CudaStream, DriverError, LaunchConfig, PinnedHostSlice, PushKernelArg,
};

pub const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels");
pub const CLEAN: &str = include_str!("../kernels/clean.ptx");
pub const FAULTY: &str = include_str!("../kernels/faulty.ptx");
pub const BLOCK: usize = 64;

pub type Result<T> = std::result::Result<T, DriverError>;

pub fn simulator() -> Simulator {
    Simulator::acquire_with_kernels(KERNELS)
}

/// 1, 2, 3 and so on.
pub fn counting(count: usize) -> Vec<f32> {
    (1..=count).map(|value| value as f32).collect()
}

/// Asserts that there is one finding, and that it holds each of `parts`.
#[track_caller]
pub fn assert_finding(simulator: &Simulator, parts: &[&str]) {
    let findings = simulator.take_findings();
    assert!(
        matches!(&findings[..], [only] if parts.iter().all(|part| only.contains(part))),
        "expected one finding with {parts:?}, but got {findings:?}"
    );
}

pub struct Gpu {
    pub context: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
    pub module: Arc<CudaModule>,
}

impl Gpu {
    pub fn new(device: usize, ptx: &str) -> Result<Self> {
        let context = CudaContext::new(device)?;
        Ok(Self { stream: context.new_stream()?, module: context.load_module(ptx.into())?, context })
    }

    /// Device 0 with the clean kernels, where cudarc adds no waits of its own between streams.
    pub fn untracked() -> Result<Self> {
        let gpu = Self::new(0, CLEAN)?;
        // SAFETY: the simulator stops any access that a missing wait makes invalid.
        unsafe { gpu.context.disable_event_tracking() };
        Ok(gpu)
    }

    /// Launches one thread for each input, rounded up to whole blocks.
    pub fn launch(
        &self,
        stream: &CudaStream,
        kernel: &str,
        input: &CudaSlice<f32>,
        output: &mut CudaSlice<f32>,
    ) -> Result<()> {
        let function = self.module.load_function(kernel)?;
        let count = input.len() as u32;
        let mut launch = stream.launch_builder(&function);
        launch.arg(input).arg(output).arg(&count);
        // SAFETY: the arguments are those of the KERNEL macro, and every access is checked.
        unsafe { launch.launch(shape(input.len().div_ceil(BLOCK), BLOCK)) }?;
        Ok(())
    }

    /// Runs a kernel with a zeroed output of the input's length, and downloads that.
    pub fn run(&self, kernel: &str, input: &[f32]) -> Result<Vec<f32>> {
        let input = self.stream.clone_htod(input)?;
        let mut output = self.stream.alloc_zeros(input.len())?;
        self.launch(&self.stream, kernel, &input, &mut output)?;
        self.stream.clone_dtoh(&output)
    }

    pub fn unwritten(&self, count: usize) -> Result<CudaSlice<f32>> {
        // SAFETY: the simulator stops a kernel that reads it, and any bits are a valid f32.
        unsafe { self.stream.alloc(count) }
    }
}

pub fn pinned(context: &Arc<CudaContext>, values: &[f32]) -> Result<PinnedHostSlice<f32>> {
    // SAFETY: it is filled before it is read.
    let mut buffer = unsafe { context.alloc_pinned(values.len()) }?;
    buffer.as_mut_slice()?.copy_from_slice(values);
    Ok(buffer)
}

pub fn shape(blocks: usize, threads: usize) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks as u32, 1, 1), block_dim: (threads as u32, 1, 1), shared_mem_bytes: 0 }
}
