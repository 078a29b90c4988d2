//! `scripts/with-cuda-sim`. The command that it runs is this test binary, with one test chosen.

use std::process::{Command, Output};

use cudarc::driver::CudaContext;

use crate::support::{CLEAN, FAULTY, Gpu, KERNELS, Result};

const TEST: &str = "script::the_environment_configures_a_command_and_findings_fail_it";
/// Set in the child process, to what it should do.
const ROLE: &str = "CUDA_SIM_TEST_ROLE";

fn play(role: &str) -> Result<()> {
    match role {
        "leak" => _ = Gpu::new(0, CLEAN)?.unwritten(100)?.leak(),
        "fault" => _ = Gpu::new(0, FAULTY)?.run("store_without_guard", &[1.0]),
        _ => {
            let gpu = Gpu::new(0, CLEAN)?;
            println!(
                "{} of {} with {} bytes: {:?}",
                CudaContext::device_count()?,
                gpu.context.name()?,
                gpu.context.total_mem()?,
                gpu.run("twice", &[21.0])?
            );
        }
    }
    Ok(())
}

fn spawn(role: &str, settings: &[(&str, &str)]) -> Output {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-cuda-sim");
    Command::new(script)
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", TEST])
        .env(ROLE, role)
        .env("CUDA_SIM_KERNELS", KERNELS)
        .envs(settings.iter().copied())
        .output()
        .unwrap()
}

#[track_caller]
fn assert_outcome(output: Output, status: i32, text: &str) {
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{printed}");
    assert!(printed.contains(text), "{printed}");
}

#[test]
fn the_environment_configures_a_command_and_findings_fail_it() -> Result<()> {
    if let Ok(role) = std::env::var(ROLE) {
        return play(&role);
    }
    let settings = [("CUDA_SIM_DEVICES", "2"), ("CUDA_SIM_DEVICE_NAME", "Tiny"), ("CUDA_SIM_CAPACITY", "64")];
    let described = "2 of Tiny with 64 bytes: [42.0]";
    assert_outcome(spawn("work", &settings), 0, described);
    assert_outcome(spawn("leak", &[]), 86, "leak: 400 bytes");
    assert_outcome(spawn("fault", &[]), 86, "out of bounds");

    for (name, value, status, text) in [
        ("CUDA_SIM_DEVICES", "0", 101, "CUDA_ERROR_NO_DEVICE"),
        ("CUDA_VISIBLE_DEVICES", "", 101, "CUDA_ERROR_NO_DEVICE"),
        ("CUDA_SIM_CAPACITY", "4", 101, "CUDA_ERROR_OUT_OF_MEMORY"),
        ("CUDA_SIM_FAIL_CALL", "2", 101, "CUDA_ERROR_UNKNOWN"),
        ("CUDA_SIM_CAPACITY", "1G", 2, "must be a whole number"),
    ] {
        assert_outcome(spawn("work", &[(name, value)]), status, text);
    }
    Ok(())
}
