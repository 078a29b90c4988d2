//! Queues of work on a device, and marks in them.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use super::api::{Handle, Status};
use super::{Context, Function};
use crate::base::Result;

const STREAM_NON_BLOCKING: c_uint = 1;
/// Without it, a thread that waits for the event spins.
const EVENT_BLOCKING_SYNC: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

/// The threads of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
}

/// Work that runs in order, and independently of every other stream.
pub struct Stream {
    context: Arc<Context>,
    handle: Handle,
}

// SAFETY: the driver lets any number of threads use a stream.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (mut handle, flags) = (ptr::null_mut(), STREAM_NON_BLOCKING);
        // SAFETY: the call writes one handle.
        context.call("create a stream", |api| unsafe { (api.cuStreamCreate)(&mut handle, flags) })?;
        Ok(Self { context: Arc::clone(context), handle })
    }

    /// Enqueues a copy to the device.
    ///
    /// # Safety
    /// `target` has room for `source`. Both stay allocated, and otherwise untouched, until the copy has run.
    pub unsafe fn upload(&self, source: &[u8], target: u64) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.call("copy to the device", |api| unsafe {
            (api.cuMemcpyHtoDAsync_v2)(target, source.as_ptr().cast(), source.len(), self.handle)
        })
    }

    /// Enqueues a copy to the host.
    ///
    /// # Safety
    /// `source` is as long as `target`. Both stay allocated, and otherwise untouched, until the copy has run.
    pub unsafe fn download(&self, source: u64, target: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.call("copy from the device", |api| unsafe {
            (api.cuMemcpyDtoHAsync_v2)(target.as_mut_ptr().cast(), source, target.len(), self.handle)
        })
    }

    /// Enqueues a kernel. A 32-bit argument is the low half of its word: CUDA's hosts are little-endian.
    ///
    /// # Safety
    /// The grid and arguments are those that the kernel expects. It, and all the memory that it reaches
    /// through them, stay allocated until it has run.
    pub unsafe fn launch(&self, function: &Function, grid: Grid, arguments: &mut [u64]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter_mut().map(|word| ptr::from_mut(word).cast()).collect();
        let (Grid { blocks, threads }, pointers, extra) = (grid, pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the driver copies the arguments before it returns, and the caller vouches for their values.
        self.context.call("launch a kernel", |api| unsafe {
            (api.cuLaunchKernel)(
                function.handle,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.handle,
                pointers,
                extra,
            )
        })
    }

    /// Waits for everything enqueued so far. If that cannot be confirmed the context counts as lost, so that
    /// memory which the work may still touch is never handed out again.
    pub fn drain(&self) -> Result<()> {
        // Waiting for the stream itself spins, but needs no call that could fail first.
        if Event::record(self).and_then(|event| event.wait()).is_ok() {
            return Ok(());
        }
        let wait = || {
            // SAFETY: `self` owns the stream.
            self.context.insist("finish its work", |api| unsafe { (api.cuStreamSynchronize)(self.handle) })
        };
        wait().inspect_err(|_| {
            if let Err(error) = wait() {
                self.context.mark_lost(&error.noting("restart the process to use this GPU again"));
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `self` owns the stream.
        self.context.release("destroy a stream", |api| unsafe { (api.cuStreamDestroy_v2)(self.handle) });
    }
}

/// A point in a stream that the host can ask about.
pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}

impl Event {
    /// Marks the end of what `stream` holds now.
    pub fn record(stream: &Stream) -> Result<Self> {
        let context = &stream.context;
        let (mut handle, flags) = (ptr::null_mut(), EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING);
        // SAFETY: the call writes one handle.
        context.call("create an event", |api| unsafe { (api.cuEventCreate)(&mut handle, flags) })?;
        let event = Self { context: Arc::clone(context), handle };
        // SAFETY: the event and the stream are alive and of one context.
        context.call("record an event", |api| unsafe { (api.cuEventRecord)(handle, stream.handle) })?;
        Ok(event)
    }

    /// Whether the work before it has run. It does not wait.
    pub fn has_passed(&self) -> Result<bool> {
        let mut passed = true;
        // SAFETY: `self` owns the event.
        self.context.call("finish its work", |api| match unsafe { (api.cuEventQuery)(self.handle) } {
            Status::NOT_READY => {
                passed = false;
                Status::SUCCESS
            }
            status => status,
        })?;
        Ok(passed)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: `self` owns the event.
        self.context.call("finish its work", |api| unsafe { (api.cuEventSynchronize)(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event, which may be destroyed before it has passed.
        self.context.release("destroy an event", |api| unsafe { (api.cuEventDestroy_v2)(self.handle) });
    }
}
