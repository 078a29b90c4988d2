//! All device memory: blocks lent to jobs, idle blocks, cached rows and cached weights, under one limit.

use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::chunk::{ChunkKey, DeviceChunk, Places};
use super::chunk_cache::ChunkCache;
use super::driver::{Context, DeviceMemory};
use super::idle::{IdleBuffers, size_class};
use super::weights::{Resident, Weights};
use crate::base::{ErrorKind, Result, bail};

pub struct Pool {
    context: Arc<Context>,
    /// All of the device's memory, used or not.
    device_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    limit: Option<usize>,
    lent_bytes: usize,
    idle: IdleBuffers<DeviceMemory>,
    chunks: ChunkCache,
    /// The least recently used first.
    cached: Vec<Cached>,
}

struct Cached {
    /// Also keeps the address from being given to another.
    resident: Weak<dyn Resident>,
    weights: Arc<Weights>,
}

impl Cached {
    fn is_of(&self, resident: &dyn Resident) -> bool {
        std::ptr::addr_eq(self.resident.as_ptr(), resident)
    }

    /// Shares are handed out only under the pool's lock, so a `false` holds for as long as the lock does.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.weights) > 1
    }
}

impl Pool {
    pub fn new(context: &Arc<Context>, device_bytes: usize) -> Arc<Self> {
        Arc::new(Self { context: Arc::clone(context), device_bytes, state: Mutex::default() })
    }

    /// Lends a block of at least `bytes`.
    pub fn lease(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        let class = size_class(bytes);
        let mut state = self.lock();
        self.context.check_usable()?;
        let memory = match state.idle.take(class) {
            Some(memory) => memory,
            None => state.allocate(&self.context, class)?,
        };
        state.lent_bytes += memory.bytes();
        Ok(Lease { pool: Arc::clone(self), address: memory.address(), memory: Some(memory) })
    }

    /// Its copy on the device, uploaded if need be. They are not evicted while the result is held.
    pub fn weights(&self, resident: &Arc<dyn Resident>) -> Result<Arc<Weights>> {
        let mut state = self.lock();
        self.context.check_usable()?;
        let weights = match state.cached.iter().position(|cached| cached.is_of(&**resident)) {
            Some(index) => state.cached.remove(index).weights,
            None => Arc::new(Weights::new(state.allocate(&self.context, resident.device_bytes())?)),
        };
        state.cached.push(Cached { resident: Arc::downgrade(resident), weights: Arc::clone(&weights) });
        drop(state);
        weights.upload_once(&self.context, &**resident)?;
        Ok(weights)
    }

    pub fn has_weights(&self, resident: &dyn Resident) -> bool {
        self.lock().cached.iter().any(|cached| cached.is_of(resident) && cached.weights.is_uploaded())
    }

    /// A block for rows that are to stay, if there is room. It displaces no weights, and no rows that have been used `since`
    /// the query began. A table that is too large would otherwise displace its own first rows, and never be found.
    pub fn admit(&self, bytes: usize, since: Instant) -> Result<Option<Arc<DeviceMemory>>> {
        let mut state = self.lock();
        let limit = state.limit.unwrap_or(usize::MAX);
        // The rest is left for jobs, and for the other programs on the card.
        let Some(most_others) = (limit / 4 * 3).min(self.device_bytes / 2).checked_sub(bytes) else {
            return Ok(None);
        };
        let is_full =
            |state: &State| state.chunks.bytes() > most_others || state.total_bytes() + bytes > limit;
        if state.chunks.was_crowded(since) {
            return Ok(None);
        }
        if is_full(&state) {
            state.chunks.drop_dead();
        }
        while is_full(&state) {
            let has_freed = (state.chunks.bytes() <= most_others && state.idle.drop_oldest())
                || state.chunks.evict_unused(since);
            if !has_freed {
                return Ok(None);
            }
        }
        match DeviceMemory::new(&self.context, bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            memory => Ok(Some(state.chunks.add(memory?))),
        }
    }

    /// Lets later jobs find the chunks of a block that was [admitted](Self::admit) and has been filled.
    pub fn publish(&self, block: &DeviceMemory, chunks: Places) {
        self.state.lock().chunks.publish(block, chunks);
    }

    pub fn find_chunk(&self, key: &ChunkKey) -> Option<DeviceChunk> {
        self.state.lock().chunks.find(key)
    }

    pub fn cached_rows(&self, owner: usize) -> usize {
        self.state.lock().chunks.rows_of(owner)
    }

    /// Frees the weights and the rows whose owners are gone.
    pub fn drop_dead(&self) {
        self.lock().chunks.drop_dead();
    }

    /// The bytes that are lent, and those that are idle or hold rows or weights.
    pub fn lent_and_cached_bytes(&self) -> (usize, usize) {
        let state = self.lock();
        (state.lent_bytes, state.total_bytes() - state.lent_bytes)
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        let mut state = self.lock();
        state.limit = limit;
        state.make_room(0);
    }

    pub fn release_idle(&self) {
        let mut state = self.lock();
        while state.evict_one() {}
    }

    /// Locks the pool, and first frees what it should no longer hold.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.cached.retain(|cached| cached.resident.strong_count() > 0 || cached.is_in_use());
        state.make_room(0);
        state
    }
}

impl State {
    fn total_bytes(&self) -> usize {
        let weights: usize = self.cached.iter().map(|cached| cached.weights.bytes()).sum();
        self.lent_bytes + self.idle.bytes() + self.chunks.bytes() + weights
    }

    fn allocate(&mut self, context: &Arc<Context>, bytes: usize) -> Result<DeviceMemory> {
        let in_use = self.cached.iter().filter(|cached| cached.is_in_use());
        let busy = self.lent_bytes
            + self.chunks.bytes_in_use()
            + in_use.map(|cached| cached.weights.bytes()).sum::<usize>();
        if let Some(limit) = self.limit.filter(|&limit| busy + bytes > limit) {
            bail!(
                OutOfMemory,
                "{bytes} bytes of GPU memory are needed, but {busy} are in use and the limit is {limit}"
            );
        }
        self.make_room(bytes);
        loop {
            match DeviceMemory::new(context, bytes) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && self.evict_one() => {}
                outcome => return outcome,
            }
        }
    }

    /// Evicts until `bytes` more would be within the limit, or everything left is in use.
    fn make_room(&mut self, bytes: usize) {
        while self.limit.is_some_and(|limit| self.total_bytes() + bytes > limit) && self.evict_one() {}
    }

    /// Frees the oldest idle block, or else the rows of dropped tables, or else other rows, or else the least recently used
    /// weights that no job holds.
    fn evict_one(&mut self) -> bool {
        if self.idle.drop_oldest() || self.chunks.drop_dead() || self.chunks.displace_one() {
            return true;
        }
        let unused = self.cached.iter().position(|cached| !cached.is_in_use());
        unused.map(|index| self.cached.remove(index)).is_some()
    }
}

/// A block that returns to the pool when this is dropped.
pub struct Lease {
    pool: Arc<Pool>,
    address: u64,
    /// `None` only while dropping.
    memory: Option<DeviceMemory>,
}

impl Lease {
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            let mut state = self.pool.state.lock();
            state.lent_bytes -= memory.bytes();
            state.idle.put(memory.bytes(), memory);
            // The limit may have been lowered while the block was lent.
            state.make_room(0);
        }
    }
}
