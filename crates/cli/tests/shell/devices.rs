use std::fs;

use crate::harness::run;

const COUNT: &str =
    "SELECT count(predict('models/iris.safetensors', features)) AS n FROM 'models/data/iris.parquet'";

#[test]
fn with_no_gpu_a_query_for_one_warns_once_or_fails() {
    let on_gpu = format!("SET predict.device = 'cuda'; {COUNT}");
    let fallen_back = run(&["-q", "--format", "csv", "-c", &on_gpu]);
    assert!(
        fallen_back.stderr.starts_with("warning: running on the CPU instead of the GPU: "),
        "{fallen_back:?}"
    );
    assert_eq!(fallen_back.stderr.lines().count(), 1);
    assert_eq!(fallen_back.success(), "n\n150\n");
    run(&["-c", "SET predict.gpu_fallback = false", "-c", &on_gpu]).assert_failure(1, "CUDA driver");
}

#[test]
fn calibrate_measures_again_and_prints_the_profile() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("new/profile.json");
    let path = file.to_str().unwrap();
    run(&["--profile", path, "-c", COUNT]).success();
    assert!(!file.exists(), "a machine with no GPU does not calibrate by itself");

    let report = run(&["calibrate", "--profile", path]).success();
    assert!(
        report.contains("No GPU was measured: ") && report.contains(&format!("Saved as {path}")),
        "{report}"
    );
    let first = fs::read(&file).unwrap();
    run(&["--profile", path, "calibrate"]).success();
    assert_ne!(fs::read(&file).unwrap(), first);

    let unsaved = run(&["calibrate", "--profile", &format!("{path}/below-a-file")]);
    assert!(unsaved.stderr.starts_with("warning: cannot save the profile"), "{unsaved:?}");
    assert!(!unsaved.success().contains("Saved as"));
    run(&["-c", "SELECT 1", "calibrate"]).assert_failure(2, "cannot be used with this subcommand");
}

#[cfg(target_os = "linux")]
#[test]
fn on_the_simulator_a_second_process_reuses_the_profile() {
    let cache = tempfile::tempdir().unwrap();
    let tables =
        ["a", "b", "c", "d", "e"].map(|name| format!("'models/data/iris.parquet' {name}")).join(", ");
    let large =
        format!("SELECT predict('models/iris.safetensors', a.id, b.id, c.id, d.id + e.id) FROM {tables}");
    let launches = || {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
        let mut command = std::process::Command::new(format!("{root}/scripts/with-cuda-sim"));
        command.current_dir(root).env("XDG_CACHE_HOME", cache.path()).env_remove("CUDA_VISIBLE_DEVICES");
        command.args([
            env!("CARGO_BIN_EXE_dfpredict"),
            "--format",
            "csv",
            "-c",
            &format!("EXPLAIN {large}"),
            "-c",
        ]);
        let output = command.arg("SELECT sum(kernel_launches) FROM predict_devices()").output().unwrap();
        let output = crate::harness::Run::from(output).success();
        assert!(output.contains("gpu_cost="), "{output}");
        output.lines().last().unwrap().parse::<u64>().unwrap()
    };
    assert!(launches() > 0);
    assert!(cache.path().join("datafusion-predict/profile.json").exists());
    assert_eq!(launches(), 0);
}
