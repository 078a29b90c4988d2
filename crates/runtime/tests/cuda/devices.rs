//! Finding and opening devices.

use std::env;
use std::process::Command;

use datafusion_predict_runtime::cuda::{DeviceInfo, Gpu, kernels_version, probe};
use datafusion_predict_runtime::{Error, ErrorKind};

use super::data::perceptron;
use super::query::Query;
use super::support::{TestGpu, simulator};

#[track_caller]
fn assert_device_error(error: Error, words: &str) {
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn probing_describes_each_device_and_allocates_nothing() {
    let Some(simulator) = simulator() else { return };
    simulator.set_devices(2);
    simulator.set_device_name("Test card");
    simulator.set_capacity(5 << 20);
    simulator.set_driver_version(13_010);
    let expected = [0, 1].map(|ordinal| DeviceInfo {
        ordinal,
        name: "Test card".into(),
        memory_bytes: 5 << 20,
        driver_version: 13_010,
        compute_capability: (7, 5),
    });
    assert_eq!(probe().unwrap(), expected);
    assert_eq!(simulator.allocations(), 0);
}

/// A process cannot unload a driver, so the test runs itself again in one that has none.
#[test]
fn no_driver_is_an_error() {
    const CHILD: &str = "DFPREDICT_TEST_WITHOUT_SIMULATOR";
    if env::var_os(CHILD).is_some() {
        // SAFETY: loading a driver runs only its own initialisers.
        #[allow(unsafe_code)]
        let installed = unsafe { cudarc::driver::sys::is_culib_present() };
        return assert_device_error(
            probe().unwrap_err(),
            if installed { "driver" } else { "no CUDA driver" },
        );
    }
    let name = format!("{}::no_driver_is_an_error", module_path!().split_once("::").unwrap().1);
    let mut child = Command::new(env::current_exe().unwrap());
    // Where the machine has a driver of its own, it is left with no devices.
    child
        .args(["--exact", &name])
        .env(CHILD, "1")
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("LD_LIBRARY_PATH");
    let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn an_old_driver_is_an_error_that_names_both_versions() {
    let Some(simulator) = simulator() else { return };
    simulator.set_driver_version(11_080);
    assert_device_error(probe().unwrap_err(), "CUDA 11.8, but 12.0 or newer");
}

#[test]
fn no_device_is_an_error() {
    let Some(simulator) = simulator() else { return };
    simulator.set_devices(0);
    assert_device_error(probe().unwrap_err(), "no device");
}

#[test]
fn an_old_or_missing_device_cannot_be_opened() {
    let device = TestGpu::open();
    let old = DeviceInfo { compute_capability: (7, 0), ..device.gpu.info().clone() };
    assert_device_error(Gpu::open(&old).unwrap_err(), "7.0, but 7.5 or newer");
    let missing = DeviceInfo { ordinal: 99, ..device.gpu.info().clone() };
    assert_device_error(Gpu::open(&missing).unwrap_err(), "device 99");
}

#[test]
fn one_thread_can_use_two_devices_in_turn() {
    let Some(simulator) = simulator() else { return };
    simulator.set_devices(2);
    let gpus: Vec<Gpu> = probe().unwrap().iter().map(|info| Gpu::open(info).unwrap()).collect();
    let graph = perceptron(&[6, 9, 1]);
    let queries = [1, 2].map(|seed| Query::new(&graph, 100, seed));
    let mut scopes = [0, 1].map(|index| gpus[index].scope().unwrap());
    let jobs = [0, 1, 1].map(|index| (index, queries[index].submit(&mut scopes[index]).unwrap()));
    for (index, job) in jobs {
        queries[index].check(&job.finish().unwrap());
    }
    assert!(simulator.launches_on(0) > 0);
    assert_eq!(simulator.launches_on(1), 2 * simulator.launches_on(0));
    gpus[0].release_idle();
    assert_eq!((gpus[0].has_weights(&graph), gpus[1].has_weights(&graph)), (false, true));
    assert_eq!(simulator.used_bytes(), gpus[1].usage().cached_bytes);
}

#[test]
fn the_kernels_version_is_safe_in_a_file_name() {
    let version = kernels_version();
    assert!(version.len() == 16 && version.chars().all(|digit| digit.is_ascii_hexdigit()), "{version}");
}
