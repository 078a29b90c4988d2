//! Tests of the CUDA backend. They run on the simulated driver or, with `DFPREDICT_TEST_REAL_GPU=1`, on the
//! machine's own, where the tests that have to control the driver return at once.

#![cfg(target_os = "linux")]

mod columns;
mod data;
mod pipelines;
mod pytorch;
mod query;
mod reference;
mod support;
