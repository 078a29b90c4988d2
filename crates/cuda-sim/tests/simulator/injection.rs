//! Driver calls that are made to fail.

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::{CudaContext, result};

use crate::support::{CLEAN, Gpu, Result, pinned, simulator};

#[test]
fn only_the_chosen_call_fails() -> Result<()> {
    let simulator = simulator();
    result::init()?;
    simulator.fail_call(2, CUDA_ERROR_OUT_OF_MEMORY as i32);
    result::init()?;
    let error = result::init().unwrap_err();
    result::init()?;
    assert_eq!(error.error_name()?, c"CUDA_ERROR_OUT_OF_MEMORY");
    assert_eq!(error.error_string()?, c"out of memory");
    assert_eq!(simulator.calls(), 4);
    Ok(())
}

#[test]
fn a_lost_device_fails_until_the_failure_is_cleared() {
    let simulator = simulator();
    simulator.fail_from_call(2, CUDA_ERROR_UNKNOWN as i32);
    let succeeded = [(); 4].map(|()| result::init().is_ok());
    assert_eq!(succeeded, [true, false, false, false]);
    simulator.clear_failures();
    assert_eq!(result::init(), Ok(()));
}

#[test]
fn a_failed_allocation_takes_no_memory_and_a_failed_free_returns_it() -> Result<()> {
    let simulator = simulator();
    let _context = CudaContext::new(0)?;
    // SAFETY: the memory is never accessed, and is freed once.
    unsafe {
        simulator.fail_call(1, CUDA_ERROR_OUT_OF_MEMORY as i32);
        result::malloc_sync(64).unwrap_err();
        let pointer = result::malloc_sync(64)?;
        assert_eq!(simulator.used_bytes(), 64);
        simulator.fail_call(1, CUDA_ERROR_UNKNOWN as i32);
        result::free_sync(pointer).unwrap_err();
    }
    assert_eq!(simulator.used_bytes(), 0);
    Ok(())
}

#[test]
fn everything_can_be_released_on_a_lost_device() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let source = pinned(&gpu.context, &[1.0])?;
    let buffer = gpu.stream.clone_htod(&source)?;
    simulator.fail_from_call(1, CUDA_ERROR_UNKNOWN as i32);
    drop((source, buffer, gpu));
    assert_eq!(simulator.used_bytes(), 0);
    Ok(())
}
