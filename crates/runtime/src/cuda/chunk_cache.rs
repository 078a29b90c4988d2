//! The rows that stay on a device between queries. Those that one job has uploaded share a block, and are evicted together.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use super::chunk::{ChunkKey, DeviceChunk, Place, Places};
use super::driver::DeviceMemory;

/// The address of each chunk's block and its place there, by the id in its key.
type OfOwner = HashMap<Arc<[usize]>, (u64, Place)>;

#[derive(Default)]
pub struct ChunkCache {
    /// By their addresses.
    blocks: HashMap<u64, Block>,
    chunks: HashMap<usize, OfOwner>,
    bytes: usize,
    /// When a block was last freed to make room for a job.
    displaced_at: Option<Instant>,
}

struct Block {
    memory: Arc<DeviceMemory>,
    /// Empty until the job that fills it has finished.
    keys: Vec<ChunkKey>,
    added_at: Instant,
    last_used: Instant,
}

impl Block {
    /// Shares are handed out only under the pool's lock, so a `false` holds for as long as the lock does.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.memory) > 1
    }
}

impl ChunkCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_in_use(&self) -> usize {
        self.blocks.values().filter(|block| block.is_in_use()).map(|block| block.memory.bytes()).sum()
    }

    pub fn find(&mut self, key: &ChunkKey) -> Option<DeviceChunk> {
        let &(address, place) = self.chunks.get(&key.owner)?.get(&key.id)?;
        let block = self.blocks.get_mut(&address)?;
        block.last_used = Instant::now();
        Some(DeviceChunk { block: Arc::clone(&block.memory), place })
    }

    /// The rows in all the chunks of one owner.
    pub fn rows_of(&self, owner: usize) -> usize {
        self.chunks.get(&owner).map_or(0, |chunks| chunks.values().map(|(_, place)| place.rows).sum())
    }

    /// Takes a block that a job is about to fill.
    pub fn add(&mut self, memory: DeviceMemory) -> Arc<DeviceMemory> {
        let memory = Arc::new(memory);
        self.bytes += memory.bytes();
        let now = Instant::now();
        let block = Block { memory: Arc::clone(&memory), keys: Vec::new(), added_at: now, last_used: now };
        self.blocks.insert(memory.address(), block);
        memory
    }

    /// Lets later jobs find the chunks of a block that has been filled.
    pub fn publish(&mut self, memory: &DeviceMemory, chunks: Places) {
        let Some(block) = self.blocks.get_mut(&memory.address()) else { return };
        for (key, place) in chunks {
            // Another query may have uploaded the same rows meanwhile.
            if let Entry::Vacant(entry) = self.chunks.entry(key.owner).or_default().entry(Arc::clone(&key.id))
            {
                entry.insert((memory.address(), place));
                block.keys.push(key);
            }
        }
    }

    /// Frees the blocks that have no chunks, or a chunk whose owner is gone. Says if there were any.
    pub fn drop_dead(&mut self) -> bool {
        let is_dead = |block: &&Block| {
            !block.is_in_use() && (block.keys.is_empty() || !block.keys.iter().all(ChunkKey::is_alive))
        };
        let dead = Vec::from_iter(self.blocks.values().filter(is_dead).map(|block| block.memory.address()));
        dead.iter().for_each(|&address| self.remove(address));
        !dead.is_empty()
    }

    /// For other rows: frees the least recently used block, if there is one that has not been used `since` then.
    pub fn evict_unused(&mut self, since: Instant) -> bool {
        let unused = self.blocks.values().filter(|block| !block.is_in_use() && block.last_used < since);
        let oldest = unused.min_by_key(|block| block.last_used);
        oldest.map(|block| block.memory.address()).map(|address| self.remove(address)).is_some()
    }

    /// For a job: frees the newest block that no job holds, if there is one. The start of a table is then still there for the next scan.
    pub fn displace_one(&mut self) -> bool {
        let newest =
            self.blocks.values().filter(|block| !block.is_in_use()).max_by_key(|block| block.added_at);
        let Some(address) = newest.map(|block| block.memory.address()) else { return false };
        self.remove(address);
        self.displaced_at = Some(Instant::now());
        true
    }

    /// Whether jobs have needed the room of some rows `since` then.
    pub fn was_crowded(&self, since: Instant) -> bool {
        self.displaced_at.is_some_and(|time| time > since)
    }

    fn remove(&mut self, address: u64) {
        let Some(block) = self.blocks.remove(&address) else { return };
        self.bytes -= block.memory.bytes();
        for key in &block.keys {
            if let Entry::Occupied(mut chunks) = self.chunks.entry(key.owner) {
                chunks.get_mut().remove(&key.id);
                if chunks.get().is_empty() {
                    chunks.remove();
                }
            }
        }
    }
}
