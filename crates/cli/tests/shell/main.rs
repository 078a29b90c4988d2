//! Runs the `dfpredict` binary as a user would.

mod arguments;
#[cfg(all(feature = "cluster", target_os = "linux"))]
mod cluster;
mod devices;
mod formats;
mod harness;
mod models;
#[cfg(unix)]
mod processes;
mod scripts;
mod test_files;
mod variables;
