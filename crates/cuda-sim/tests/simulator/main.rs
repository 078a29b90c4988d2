//! Tests of the simulator, through unmodified cudarc.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod clean_kernels;
mod devices;
mod host_faults;
mod injection;
mod kernel_faults;
mod script;
mod streams;
mod support;
