//! An open device.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::chunk::address_of;
use super::driver::{Context, Function, driver_start_time};
use super::pinned::PinnedPool;
use super::pool::Pool;
use super::waiter::Waiter;
use super::{ChunkKey, DeviceChunk, DeviceInfo, Resident, Scope, ptx, separate};
use crate::base::Result;

/// A device with its kernels and memory pool. Clones share them.
///
/// Everything returns to the driver once the last clone, [`Scope`], [`Job`](super::Job) and
/// [`Output`](super::Output) are dropped.
#[derive(Clone)]
pub struct Gpu(pub(super) Arc<Device>);

pub(super) struct Device {
    info: DeviceInfo,
    pub context: Arc<Context>,
    pub pool: Arc<Pool>,
    pub pinned: Arc<PinnedPool>,
    pub waiter: Waiter,
    pub functions: HashMap<&'static str, Function>,
    pub kernel_launches: AtomicU64,
    /// Whether each buffer of a job gets [an allocation of its own](separate).
    pub separates_buffers: bool,
    /// How long the driver took to create the context.
    context_time: Duration,
}

/// What a [`Gpu`] holds and has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceUsage {
    /// The device memory that jobs hold.
    pub query_bytes: usize,
    /// The device memory in idle buffers, weights and rows that are kept.
    pub cached_bytes: usize,
    /// The kernels launched since it was opened.
    pub kernel_launches: u64,
}

impl Gpu {
    /// Opens a device that [`probe`](super::probe) found, and loads the kernels.
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        Self::open_with(info, separate::is_requested())
    }

    pub(super) fn open_with(info: &DeviceInfo, separates_buffers: bool) -> Result<Self> {
        info.check_supported()?;
        let start = Instant::now();
        let context = Context::retain(info.ordinal)?;
        let context_time = start.elapsed();
        let pool = Pool::new(&context, info.memory_bytes);
        Ok(Self(Arc::new(Device {
            info: info.clone(),
            waiter: Waiter::start(&pool)?,
            pool,
            pinned: PinnedPool::new(&context),
            functions: ptx::load(&context)?,
            kernel_launches: AtomicU64::new(0),
            separates_buffers,
            context_time,
            context,
        })))
    }

    /// Measures what [`open`](Self::open) will cost another process. It loads the kernels again, because the driver
    /// usually keeps what it has compiled, which makes the very first load far slower than the later ones.
    pub(crate) fn time_opening(&self) -> Result<Duration> {
        let start = Instant::now();
        let _functions = ptx::load(&self.0.context)?;
        Ok(driver_start_time() + self.0.context_time + start.elapsed())
    }

    /// The device that was opened.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Makes the streams for one partition of one query.
    pub fn scope(&self) -> Result<Scope> {
        Scope::new(self)
    }

    /// Caps the device memory held, weights included. Idle buffers are evicted first, then rows, and then
    /// the weights that no job is using, least recently used first. Running jobs keep what they have until they end.
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.0.pool.set_limit(bytes);
    }

    /// Returns idle buffers, on the device and pinned, and unused rows and weights to the driver.
    pub fn release_idle(&self) {
        self.0.pool.release_idle();
        self.0.pinned.release_idle();
    }

    /// The current figures.
    pub fn usage(&self) -> DeviceUsage {
        self.0.pool.drop_dead();
        let (query_bytes, cached_bytes) = self.0.pool.lent_and_cached_bytes();
        DeviceUsage {
            query_bytes,
            cached_bytes,
            kernel_launches: self.0.kernel_launches.load(Ordering::Relaxed),
        }
    }

    /// Whether a job could use `resident` without uploading it.
    pub fn has_weights(&self, resident: &Arc<impl Resident>) -> bool {
        self.0.pool.has_weights(&**resident)
    }

    /// The rows that an earlier job has uploaded under this key, if they are still there.
    pub fn find_chunk(&self, key: &ChunkKey) -> Option<DeviceChunk> {
        self.0.pool.find_chunk(key)
    }

    /// The rows in all the chunks that it keeps for `owner`.
    pub fn cached_rows<T: ?Sized>(&self, owner: &Arc<T>) -> usize {
        self.0.pool.cached_rows(address_of(owner))
    }

    /// Fails if an error has left the device unusable. That lasts until the process ends: opening it again does not help.
    pub fn check_usable(&self) -> Result<()> {
        self.0.context.check_usable()
    }
}
