//! One profile, shared by processes. Each test starts itself again to play them.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use cuda_sim::Simulator;
use datafusion_predict_runtime::cuda::probe;
use datafusion_predict_runtime::placement::{Profile, Store};

use crate::calibration::open_all;

const GPU_NAME: &str = "PLACEMENT_TEST_GPU_NAME";

/// Starts `test` as a child whose cache folder is `cache` and whose GPU has the given name.
fn start(test: &str, cache: &Path, gpu_name: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&format!("processes::{test}"), "--exact", "--nocapture"]);
    command.env("XDG_CACHE_HOME", cache).env(GPU_NAME, gpu_name).stdout(Stdio::piped()).spawn().unwrap()
}

/// In a child, gets a profile and says how.
fn played_child() -> bool {
    let Ok(name) = env::var(GPU_NAME) else { return false };
    let simulator = Simulator::acquire();
    simulator.set_device_name(&name);
    let obtained = Store::in_user_cache().load_or_calibrate(&probe().unwrap(), || Ok(open_all())).unwrap();
    assert_eq!(obtained.measured, simulator.launches() > 0);
    assert!(obtained.saved);
    println!("measured: {}", obtained.measured);
    true
}

fn has_measured(child: Child) -> bool {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.contains("measured: "), "{text}");
    text.contains("measured: true")
}

fn saved_gpu_name(cache: &Path) -> String {
    let folder = cache.join("datafusion-predict");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a temporary file was left");
    let profile = Profile::from_json(&fs::read_to_string(folder.join("profile.json")).unwrap()).unwrap();
    profile.fingerprint().gpus[0].name.clone()
}

#[test]
fn a_later_process_measures_only_if_the_machine_changed() {
    if played_child() {
        return;
    }
    let cache = tempfile::tempdir().unwrap();
    for (gpu_name, measures) in [("old", true), ("old", false), ("new", true)] {
        let child = start("a_later_process_measures_only_if_the_machine_changed", cache.path(), gpu_name);
        assert_eq!(has_measured(child), measures);
        assert_eq!(saved_gpu_name(cache.path()), gpu_name);
    }
}

#[test]
fn two_processes_calibrating_at_once_leave_a_valid_file() {
    if played_child() {
        return;
    }
    let cache = tempfile::tempdir().unwrap();
    // With different GPUs, neither can use the other's profile, however their turns fall.
    let children = ["first", "second"].map(|gpu_name| {
        start("two_processes_calibrating_at_once_leave_a_valid_file", cache.path(), gpu_name)
    });
    assert_eq!(children.map(has_measured), [true, true]);
    assert!(["first", "second"].contains(&saved_gpu_name(cache.path()).as_str()));
}
