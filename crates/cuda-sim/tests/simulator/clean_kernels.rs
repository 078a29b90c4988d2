//! Correct kernels give the right values. Dropping the simulator asserts that it found nothing.

use cudarc::driver::{DeviceRepr, PushKernelArg};

use crate::support::{BLOCK, CLEAN, Gpu, Result, counting, shape, simulator};

#[test]
fn values_are_right_in_any_thread_order() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    for seed in 0..5 {
        simulator.set_seed(seed);
        assert_eq!(gpu.run("twice", &[1.0, -2.5, 4.0])?, [2.0, -5.0, 8.0]);
        assert_eq!(gpu.run("reverse_quads", &counting(8))?, [4.0, 3.0, 2.0, 1.0, 8.0, 7.0, 6.0, 5.0]);
        assert_eq!(gpu.run("prefix_sums", &[1.0; 3 * BLOCK])?, counting(BLOCK).repeat(3));
        assert_eq!(gpu.run("total", &counting(1000))?[0], 500_500.0);
        assert_eq!(gpu.run("count_positive", &[1.0, -1.0, 0.0, -1.0].repeat(BLOCK))?, [8.0; 4 * BLOCK]);
        assert_eq!(gpu.run("swap_pairs", &[3.0, 7.0].repeat(BLOCK))?, [7.0, 3.0].repeat(BLOCK));
    }
    assert_eq!(simulator.launches(), 30);
    assert_eq!((simulator.uploads(), simulator.downloads()), (30, 30));
    assert_eq!(simulator.allocations(), 60);
    Ok(())
}

#[test]
fn the_seed_decides_the_thread_order() -> Result<()> {
    let simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let order = |seed| {
        simulator.set_seed(seed);
        gpu.run("arrival_order", &[0.0; 2 * BLOCK])
    };
    assert_eq!(order(1)?, order(1)?);
    assert_ne!(order(1)?, order(2)?);
    assert!(!order(1)?[1..BLOCK].is_sorted());
    Ok(())
}

#[test]
fn built_ins_compute_what_cuda_defines() -> Result<()> {
    let _simulator = simulator();
    let values = Gpu::new(0, CLEAN)?.run("built_ins", &[4.0; 8])?;
    // 4.0 is 0x4080_0000: one leading zero, and its lowest set bit is the 24th.
    let expected = [16.5, 8.0, -0.000_670_7, 8.0, -1.0, 7.0, 25.0, 8.0];
    for (value, expected) in values.iter().zip(expected) {
        assert!((value - expected).abs() < 1e-5, "{value} is not {expected}");
    }
    Ok(())
}

#[test]
fn a_struct_can_be_a_parameter() -> Result<()> {
    #[repr(C)]
    struct Line {
        slope: f32,
        offset: f64,
    }
    // SAFETY: it has the layout of the kernel's `Line`.
    unsafe impl DeviceRepr for Line {}

    let _simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let function = gpu.module.load_function("evaluate_line")?;
    let mut output = gpu.unwritten(3)?;
    let line = Line { slope: 2.0, offset: 0.5 };
    let mut launch = gpu.stream.launch_builder(&function);
    // SAFETY: the arguments are the kernel's, with one output for each thread.
    unsafe { launch.arg(&line).arg(&mut output).launch(shape(1, 3)) }?;
    assert_eq!(gpu.stream.clone_dtoh(&output)?, [0.5, 2.5, 4.5]);
    Ok(())
}

/// Each `__syncwarp` takes one of the simulator's 2^26 intervals, and it starts again at half.
#[test]
fn memory_outlives_a_restart_of_the_timeline() -> Result<()> {
    const BLOCKS: usize = 33;
    const SYNCS: u32 = 1 << 20;
    let _simulator = simulator();
    let gpu = Gpu::new(0, CLEAN)?;
    let function = gpu.module.load_function("count_warp_syncs")?;
    let (mut counts, mut doubled) = (gpu.unwritten(BLOCKS)?, gpu.unwritten(BLOCKS)?);
    let mut launch = gpu.stream.launch_builder(&function);
    // SAFETY: the arguments are the kernel's, with one output for each block.
    unsafe { launch.arg(&mut counts).arg(&SYNCS).launch(shape(BLOCKS, 1)) }?;
    gpu.launch(&gpu.stream, "twice", &counts, &mut doubled)?;
    let expected = [2.0 * SYNCS as f32; BLOCKS];
    assert_eq!(gpu.stream.clone_dtoh(&doubled)?, expected);
    Ok(())
}
