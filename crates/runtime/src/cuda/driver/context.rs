//! A device's context, through which every call on that device goes.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult};

use super::{check, log_failed_release, probe};
use crate::error::bail;
use crate::{Error, Result};

/// The errors after which the driver fails every call in the context.
const STICKY: [CUresult; 14] = [
    CUresult::CUDA_ERROR_DEINITIALIZED,
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
];

/// A hold on a device's primary context, which other libraries in the process may share.
pub struct Context {
    device: CUdevice,
    handle: CUcontext,
    loss: OnceLock<Error>,
}

// SAFETY: the driver lets any number of threads use a context.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(ordinal: usize) -> Result<Arc<Self>> {
        probe::start_driver()?;
        let device = probe::device_at(ordinal)?;
        let mut handle = ptr::null_mut();
        // SAFETY: the call writes one handle.
        check("create a context", unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        Ok(Arc::new(Self { device, handle, loss: OnceLock::new() }))
    }

    /// Fails once the context can no longer be trusted with new work.
    pub fn check_usable(&self) -> Result<()> {
        match self.loss.get() {
            Some(cause) => bail!(Device, "the GPU was lost earlier, when {cause}"),
            None => Ok(()),
        }
    }

    pub(super) fn mark_lost(&self, cause: &Error) {
        self.loss.get_or_init(|| cause.clone());
    }

    /// Makes the context current on this thread, then makes the call.
    pub(super) fn call(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        match self.make_current() {
            CUresult::CUDA_SUCCESS => self.check(action, call()),
            failure => self.check(action, failure),
        }
    }

    /// Makes a call that must not be left out, even if the context cannot be made current. It must name its
    /// object by handle, so that it cannot act on another context.
    pub(super) fn insist(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.make_current();
        self.check(action, call())
    }

    /// Gives an object of this context back to the driver.
    pub(super) fn release(&self, action: &str, call: impl FnOnce() -> CUresult) {
        log_failed_release(self.insist(action, call));
    }

    fn make_current(&self) -> CUresult {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { sys::cuCtxSetCurrent(self.handle) }
    }

    fn check(&self, action: &str, status: CUresult) -> Result<()> {
        check(action, status).inspect_err(|error| {
            if STICKY.contains(&status) {
                self.mark_lost(error);
            }
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this ends the hold that `retain` took, and every object of the context owns a share of it.
        let status = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
        log_failed_release(check("release a context", status));
    }
}
