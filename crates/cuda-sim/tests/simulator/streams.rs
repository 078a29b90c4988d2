//! Streams are lazy, and work that is not ordered gives a finding.

use cudarc::driver::sys::{self, CUevent_flags, CUresult::*};
use cudarc::driver::{CudaContext, result};

use crate::support::{CLEAN, Gpu, Result, assert_finding, counting, pinned, simulator};

#[test]
fn each_poll_runs_one_operation() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let (input, mut output) = (gpu.stream.clone_htod(&[1.0])?, gpu.unwritten(1)?);
    gpu.stream.synchronize()?;
    gpu.launch(&gpu.stream, "twice", &input, &mut output)?;
    gpu.launch(&gpu.stream, "twice", &input, &mut output)?;
    let event = gpu.stream.record_event(None)?;
    assert_eq!(simulator.launches(), 0);

    assert!(!event.is_complete());
    assert_eq!(simulator.launches(), 1);
    // SAFETY: the stream is alive.
    let poll_stream = || unsafe { sys::cuStreamQuery(gpu.stream.cu_stream()) };
    assert_eq!(poll_stream(), CUDA_ERROR_NOT_READY);
    assert_eq!(simulator.launches(), 2);
    assert!(event.is_complete());
    assert_eq!(poll_stream(), CUDA_SUCCESS);
    Ok(())
}

#[test]
fn events_time_the_work_between_them() -> Result<()> {
    let _simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let timed = Some(CUevent_flags::CU_EVENT_DEFAULT);
    let start = gpu.stream.record_event(timed)?;
    gpu.run("twice", &counting(1000))?;
    let end = gpu.stream.record_event(timed)?;
    // SAFETY: both events are alive.
    let too_soon = unsafe { result::event::elapsed(start.cu_event(), end.cu_event()) };
    assert_eq!(too_soon.unwrap_err().0, CUDA_ERROR_NOT_READY);
    assert!(start.elapsed_ms(&end)? > 0.0);
    Ok(())
}

#[test]
fn an_event_orders_pinned_copies_on_two_streams() -> Result<()> {
    let _simulator = simulator();
    let gpu = Gpu::untracked()?;
    let other = gpu.context.new_stream()?;
    let source = pinned(&gpu.context, &counting(5000))?;
    let mut target = pinned(&gpu.context, &[0.0; 5000])?;
    let buffer = gpu.stream.clone_htod(&source)?;
    other.wait(&gpu.stream.record_event(None)?)?;
    other.memcpy_dtoh(&buffer, &mut target)?;
    other.synchronize()?;
    assert_eq!(target.as_slice()?, counting(5000));
    Ok(())
}

#[test]
fn without_a_wait_another_stream_has_not_uploaded_yet() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::untracked()?;
    let other = gpu.context.new_stream()?;
    let (input, mut output) = (gpu.stream.clone_htod(&[1.0])?, gpu.unwritten(1)?);
    gpu.launch(&other, "twice", &input, &mut output)?;
    other.synchronize().unwrap_err();
    assert_finding(&simulator, &["uninitialised memory", "global read"]);
    Ok(())
}

#[test]
fn a_missing_wait_is_found_in_a_reused_buffer_whichever_stream_runs_first() -> Result<()> {
    for (upload_runs_first, victim) in [(true, "twice"), (false, "upload")] {
        let simulator = simulator();
        let gpu = Gpu::untracked()?;
        let other = gpu.context.new_stream()?;
        let (mut input, mut output) = (gpu.stream.clone_htod(&[1.0])?, gpu.unwritten(1)?);
        gpu.stream.synchronize()?;

        gpu.stream.memcpy_htod(&[2.0], &mut input)?;
        gpu.launch(&other, "twice", &input, &mut output)?;
        if !upload_runs_first {
            other.synchronize()?;
        }
        gpu.context.synchronize().unwrap_err();
        assert_finding(&simulator, &["missing stream wait", victim]);
    }
    Ok(())
}

#[test]
fn memory_freed_on_one_stream_is_gone_for_another() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::untracked()?;
    let other = gpu.context.new_stream()?;
    let (input, mut output) = (gpu.stream.clone_htod(&[1.0])?, gpu.unwritten(1)?);
    gpu.stream.synchronize()?;
    gpu.launch(&other, "twice", &input, &mut output)?;
    drop(input);
    gpu.stream.synchronize()?;
    other.synchronize().unwrap_err();
    assert_finding(&simulator, &["freed", "global read"]);
    Ok(())
}

#[test]
fn the_target_of_a_download_may_not_be_read_early() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let buffer = gpu.stream.clone_htod(&[1.0])?;
    let mut target = pinned(&gpu.context, &[0.0])?;
    let first = target.as_ptr()?;
    gpu.stream.memcpy_dtoh(&buffer, &mut target)?;
    // SAFETY: the buffer is alive, and no other thread runs the copy.
    assert_eq!(unsafe { first.read_volatile() }, 0.0);
    assert_finding(&simulator, &["pinned memory touched"]);
    Ok(())
}

#[test]
fn the_source_of_an_upload_may_be_read_but_not_written_early() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let mut source = pinned(&gpu.context, &[1.0])?;
    let first = source.as_mut_ptr()?;
    let _buffer = gpu.stream.clone_htod(&source)?;
    // SAFETY: the buffer is alive, and no other thread runs the copy.
    assert_eq!(unsafe { first.read_volatile() }, 1.0);
    assert_eq!(simulator.take_findings(), [""; 0]);
    // SAFETY: as above.
    unsafe { first.write_volatile(2.0) };
    assert_finding(&simulator, &["pinned memory touched"]);
    Ok(())
}

#[test]
fn the_rest_of_a_pinned_buffer_is_free_during_a_copy() -> Result<()> {
    let _simulator = simulator();
    let gpu = Gpu::untracked()?;
    let buffer = gpu.stream.clone_htod(&[1.0])?;
    let mut target = pinned(&gpu.context, &[0.0; 2])?;
    let (first, second) = target.as_mut_slice()?.split_at_mut(1);
    gpu.stream.memcpy_dtoh(&buffer, first)?;
    second[0] = 2.0;
    gpu.stream.synchronize()?;
    assert_eq!(target.as_slice()?, [1.0, 2.0]);
    Ok(())
}

/// cudarc waits for a pinned buffer's copy only in a context that has created a stream.
#[test]
fn a_pinned_download_on_the_default_stream_is_read_early() -> Result<()> {
    let simulator = simulator();
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let buffer = stream.clone_htod(&[1.0])?;
    let mut target = pinned(&context, &[0.0])?;
    stream.memcpy_dtoh(&buffer, &mut target)?;
    assert_eq!(target.as_slice()?, [0.0]);
    assert_finding(&simulator, &["pinned memory touched"]);
    Ok(())
}
