//! Runs the `dfpredict` binary as a user would.

mod arguments;
mod devices;
mod formats;
mod harness;
mod models;
#[cfg(unix)]
mod processes;
mod scripts;
