//! Owners of the driver's objects. They never panic, and each makes its context current before a call, so any
//! thread may use or drop them.

mod context;
mod memory;
mod module;
mod probe;
mod stream;

use std::ffi::CStr;
use std::ptr;

use cudarc::driver::sys::{self, CUresult};

pub(super) use context::Context;
pub(super) use memory::{DeviceMemory, PinnedMemory};
pub(super) use module::{Function, Module};
pub use probe::{DeviceInfo, probe};
pub(super) use stream::{Event, Grid, Stream};

use crate::Result;
use crate::error::bail;

/// Turns the status of the call that was to `action` into a result.
fn check(action: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            bail!(OutOfMemory, "the CUDA driver could not {action}: CUDA_ERROR_OUT_OF_MEMORY")
        }
        _ => bail!(Device, "the CUDA driver could not {action}: {}", name_of(status)),
    }
}

/// Asks the driver, which may know statuses that are newer than these bindings.
fn name_of(status: CUresult) -> String {
    let mut name = ptr::null();
    // SAFETY: the call writes one pointer, which on success is to a static C string.
    unsafe {
        if sys::cuGetErrorName(status, &mut name) == CUresult::CUDA_SUCCESS && !name.is_null() {
            return CStr::from_ptr(name).to_string_lossy().into_owned();
        }
    }
    format!("error {}", status as u32)
}

/// `Drop` has nobody to report to. A release that failed is not repeated: it may have taken effect, and the
/// handle may by now be another object's.
fn log_failed_release(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::debug!("{error}");
    }
}
