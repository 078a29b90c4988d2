//! Tests of the GPU operators. They run on the simulated driver or, with `DFPREDICT_TEST_REAL_GPU=1`, on the
//! machine's own, where `gpu-check` skips those that have to control the driver.

#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "some of it is only for the other test programs")]
#[path = "../support/mod.rs"]
mod support;

mod driver;
#[path = "../../crates/runtime/tests/placement/rates.rs"]
mod rates;

mod copies;
mod fallback;
mod faults;
mod jobs;
mod knn;
mod memory;
mod models;
mod placement;
mod relational;
mod resident;
mod sql;
mod whole_queries;
