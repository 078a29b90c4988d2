//! Runs the script that compiles the driver and the kernels.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The libraries that simulate one folder of kernels.
pub(crate) struct Build {
    /// Holds `libcuda.so` and `libcuda.so.1`.
    pub(crate) driver_folder: PathBuf,
    /// The path of each module's library, one a line.
    pub(crate) module_paths: String,
}

impl Build {
    /// Compiles whatever is not in the cache, and panics with the compiler's errors if that fails.
    pub(crate) fn run(kernels: &Path) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("driver/build.sh");
        let output = Command::new(&script)
            .arg(kernels)
            .output()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", script.display()));
        assert!(
            output.status.success(),
            "cannot build the CUDA simulator for {}:\n{}",
            kernels.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        let paths = String::from_utf8(output.stdout).expect("the cache's path should be UTF-8");
        let (driver_folder, module_paths) =
            paths.split_once('\n').expect("the script should print the driver's folder");
        Self { driver_folder: driver_folder.into(), module_paths: module_paths.into() }
    }
}
