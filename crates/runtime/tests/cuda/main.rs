//! Tests of the CUDA backend. They run on the simulated driver or, with `DFPREDICT_TEST_REAL_GPU=1`, on the
//! machine's own, where `gpu-check` skips those that have to control the driver.

#![cfg(target_os = "linux")]

mod data;
#[allow(dead_code)]
#[path = "../encoder/support.rs"]
mod folders;
#[allow(dead_code)]
#[path = "../runtime/support/graphs.rs"]
mod graphs;
mod query;
mod reference;
mod support;

mod chunks;
mod columns;
mod concurrency;
mod devices;
mod distances;
mod encoders;
mod failures;
mod filters;
mod memory;
mod misuse;
mod networks;
mod pipelines;
mod pytorch;
mod random_graphs;
mod screen;
mod top_k;
mod trees;
