//! Misuse of the driver by the host gives a finding.

use std::panic::catch_unwind;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::{CudaContext, PushKernelArg, result};

use crate::support::{BLOCK, CLEAN, Gpu, Result, assert_finding, pinned, shape, simulator};

fn panic_message(test: fn() -> Result<()>) -> String {
    *catch_unwind(test).unwrap_err().downcast().unwrap()
}

#[test]
fn leaks_panic_and_do_not_reach_the_next_test() {
    let message = panic_message(|| {
        let _simulator = simulator();
        let gpu = Gpu::new(0, CLEAN)?;
        gpu.unwritten(100)?.leak();
        std::mem::forget(pinned(&gpu.context, &[1.0])?);
        std::mem::forget((gpu.stream, gpu.module));
        // Give back the reference that the forgotten values hold, so that the context ends.
        // SAFETY: nothing else releases that reference.
        unsafe { result::primary_ctx::release(gpu.context.cu_device()) }
    });
    for leak in ["400 bytes of device memory", "1 pinned buffers", "1 streams", "1 events", "1 modules"] {
        assert!(message.contains(&format!("leak: {leak}")), "{message}");
    }
    assert_eq!(simulator().used_bytes(), 0);
}

#[test]
fn a_finding_in_work_that_nobody_awaited_panics() {
    let message = panic_message(|| {
        let _simulator = simulator();
        let gpu = Gpu::new(0, CLEAN)?;
        let (input, mut output) = (gpu.unwritten(4)?, gpu.unwritten(4)?);
        gpu.launch(&gpu.stream, "twice", &input, &mut output)
    });
    assert!(message.contains("uninitialised memory"), "{message}");
}

#[test]
fn ptx_that_disagrees_with_the_source_is_refused() {
    let simulator = simulator();
    for (from, to, finding) in [
        (".u32 twice_param_2", ".u64 twice_param_2", "stale PTX"),
        (".entry twice", ".entry thrice", "unknown PTX"),
    ] {
        let error = Gpu::new(0, &CLEAN.replace(from, to)).err().unwrap();
        assert_eq!(error.0, CUDA_ERROR_INVALID_PTX);
        assert_finding(&simulator, &[finding]);
    }
}

#[test]
fn an_empty_grid_or_a_block_over_the_launch_bounds_is_refused() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let function = gpu.module.load_function("twice")?;
    for shape in [shape(0, BLOCK), shape(1, BLOCK + 1)] {
        let mut launch = gpu.stream.launch_builder(&function);
        // SAFETY: with a count of zero the kernel uses neither pointer.
        let launched = unsafe { launch.arg(&0u64).arg(&0u64).arg(&0u32).launch(shape) };
        assert_eq!(launched.unwrap_err().0, CUDA_ERROR_INVALID_VALUE);
        assert_finding(&simulator, &["invalid launch of twice"]);
    }
    Ok(())
}

#[test]
fn copies_and_frees_check_their_pointers() -> Result<()> {
    let simulator = simulator();
    let _context = CudaContext::new(0)?;
    // SAFETY: the simulator refuses each invalid call before it touches any memory.
    unsafe {
        let pointer = result::malloc_sync(8)?;
        result::memcpy_htod_sync(pointer, &[0u8; 9]).unwrap_err();
        assert_finding(&simulator, &["out of bounds: 9-byte upload"]);
        result::free_sync(pointer)?;
        result::memcpy_dtoh_sync(&mut [0u8; 8], pointer).unwrap_err();
        assert_finding(&simulator, &["freed: 8-byte download"]);
        result::free_sync(pointer).unwrap_err();
        assert_finding(&simulator, &["invalid free"]);
    }
    Ok(())
}

#[test]
fn unwritten_memory_stays_unwritten_through_a_copy() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let mut source = gpu.unwritten(2)?;
    gpu.stream.memcpy_htod(&[5.0], &mut source.slice_mut(..1))?;
    let mut copy = gpu.stream.alloc_zeros(2)?;
    gpu.stream.memcpy_dtod(&source, &mut copy)?;

    let values = gpu.stream.clone_dtoh(&copy)?;
    assert!(values[0] == 5.0 && values[1].is_nan(), "{values:?}");
    gpu.launch(&gpu.stream, "twice", &copy, &mut source)?;
    gpu.stream.synchronize().unwrap_err();
    assert_finding(&simulator, &["uninitialised memory", "thread (1, 0, 0)"]);
    Ok(())
}
