//! Each fault planted in `faulty.cu` gives its finding and its error.

use cudarc::driver::sys::CUresult::{self, *};

use crate::support::{FAULTY, Gpu, Result, assert_finding, counting, simulator};

const COUNT: usize = 120;

#[track_caller]
fn assert_caught(kernel: &str, code: CUresult, finding: &[&str]) {
    let simulator = simulator();
    let gpu = Gpu::new(0, FAULTY).unwrap();
    assert_eq!(gpu.run(kernel, &counting(COUNT)).unwrap_err().0, code);
    assert_finding(&simulator, &[finding, &[kernel]].concat());
}

macro_rules! planted_faults {
    ($($kernel:ident: $code:ident, $finding:expr;)*) => {$(
        #[test]
        fn $kernel() {
            assert_caught(stringify!($kernel), $code, &$finding);
        }
    )*};
}

planted_faults! {
    no_barrier_after_fill: CUDA_ERROR_LAUNCH_FAILED, ["uninitialised memory", "shared read"];
    no_barrier_before_refill: CUDA_ERROR_LAUNCH_FAILED, ["data race", "shared"];
    no_barrier_between_stages: CUDA_ERROR_LAUNCH_FAILED, ["data race", "shared", "faulty.cu:"];
    warp_sync_across_warps: CUDA_ERROR_LAUNCH_FAILED, ["data race", "shared"];
    shared_left_by_another_block: CUDA_ERROR_LAUNCH_FAILED, ["uninitialised memory", "shared read"];
    write_one_past_the_end: CUDA_ERROR_ILLEGAL_ADDRESS, ["out of bounds", "global write"];
    store_without_guard: CUDA_ERROR_ILLEGAL_ADDRESS, ["out of bounds", "global write"];
    read_one_past_the_end: CUDA_ERROR_ILLEGAL_ADDRESS, ["out of bounds", "global read"];
    shared_index_past_the_end: CUDA_ERROR_ILLEGAL_ADDRESS, ["array index out of bounds"];
    misaligned_quad: CUDA_ERROR_MISALIGNED_ADDRESS, ["misaligned access"];
    sum_without_atomic: CUDA_ERROR_LAUNCH_FAILED, ["data race", "global"];
    byte_races_with_word: CUDA_ERROR_LAUNCH_FAILED, ["data race", "global write"];
    return_before_barrier: CUDA_ERROR_LAUNCH_FAILED, ["divergent barrier", "56 of 64"];
    barrier_in_each_branch: CUDA_ERROR_LAUNCH_FAILED, ["different __syncthreads"];
    return_before_ballot: CUDA_ERROR_LAUNCH_FAILED, ["divergent warp operation", "24 threads"];
    search_never_advances: CUDA_ERROR_LAUNCH_TIMEOUT, ["endless loop"];
}

#[test]
fn a_finding_names_the_thread_and_the_line() {
    let line = include_str!("../kernels/faulty.cu").lines().position(|line| line.contains("__ldg")).unwrap();
    let place = format!("block (1, 0, 0), thread (56, 0, 0), at faulty.cu:{}", line + 1);
    assert_caught("read_one_past_the_end", CUDA_ERROR_ILLEGAL_ADDRESS, &[&place]);
}

#[test]
fn a_reduction_that_is_too_short_gives_the_wrong_sum() -> Result<()> {
    let _simulator = simulator();
    let sums = Gpu::new(0, FAULTY)?.run("reduction_too_short", &[1.0; 128])?;
    assert_eq!(sums[0], 64.0);
    Ok(())
}
