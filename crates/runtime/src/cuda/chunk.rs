//! The pieces that a job's columns come in.

use std::sync::{Arc, Weak};

use super::driver::DeviceMemory;
use crate::lowered::pipeline::{Element, HostColumn};

/// Some consecutive rows of a column.
#[derive(Clone, Copy)]
pub enum Chunk<'a> {
    /// Rows that are uploaded.
    Host {
        /// The number of rows.
        rows: usize,
        /// Their values.
        column: HostColumn<'a>,
        /// With a key, the device keeps them if it has room. [`Gpu::find_chunk`](super::Gpu::find_chunk) finds them once the
        /// job has finished.
        key: Option<&'a ChunkKey>,
    },
    /// Rows that are all the same, of which one is uploaded.
    Repeated {
        /// The number of rows.
        rows: usize,
        /// One row.
        column: HostColumn<'a>,
    },
    /// Rows that an earlier job on the same device has uploaded.
    Device(&'a DeviceChunk),
}

impl<'a> Chunk<'a> {
    /// Columns of `rows` rows, each in one chunk that is not kept.
    pub fn of_columns(rows: usize, columns: &[HostColumn<'a>]) -> Vec<Vec<Self>> {
        columns.iter().map(|&column| vec![Self::Host { rows, column, key: None }]).collect()
    }

    /// The type of its values, and their number in a row.
    pub fn shape(&self) -> (Element, usize) {
        match self {
            Self::Host { column, .. } | Self::Repeated { column, .. } => (column.element, column.width),
            Self::Device(chunk) => (chunk.place.element, chunk.place.width),
        }
    }

    pub(super) fn rows(&self) -> usize {
        match *self {
            Self::Host { rows, .. } | Self::Repeated { rows, .. } => rows,
            Self::Device(chunk) => chunk.place.rows,
        }
    }
}

/// Rows that a device keeps. They are not evicted while this is held.
pub struct DeviceChunk {
    pub(super) block: Arc<DeviceMemory>,
    pub(super) place: Place,
}

/// A chunk's shape, and the offsets of its arrays in its block.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rows: usize,
    pub element: Element,
    pub width: usize,
    pub values: usize,
    pub present: Option<usize>,
}

/// The chunks of one block.
pub(super) type Places = Vec<(ChunkKey, Place)>;

/// Names rows that cannot change for as long as their owner lives.
///
/// It does not keep the owner alive. It does keep the owner's address from being given to anything else, so rows of a later
/// owner never have the same key, wherever their values lie.
#[derive(Clone)]
pub struct ChunkKey {
    pub(super) owner: usize,
    pub(super) id: Arc<[usize]>,
    owners: Vec<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl ChunkKey {
    /// `id` tells the chunks of one owner apart.
    pub fn new<T: ?Sized + Send + Sync + 'static>(owner: &Arc<T>, id: &[usize]) -> Self {
        Self { owner: address_of(owner), id: id.into(), owners: Vec::new() }.watching(Arc::downgrade(owner))
    }

    /// The key of rows that also depend on `other`.
    pub fn depending_on<T: ?Sized + Send + Sync + 'static>(self, other: &Arc<T>) -> Self {
        Self { id: [&self.id[..], &[address_of(other)]].concat().into(), ..self }
            .watching(Arc::downgrade(other))
    }

    fn watching<T: ?Sized + Send + Sync + 'static>(mut self, owner: Weak<T>) -> Self {
        self.owners.push(Arc::new(move || owner.strong_count() > 0));
        self
    }

    pub(super) fn is_alive(&self) -> bool {
        self.owners.iter().all(|is_alive| is_alive())
    }
}

pub(super) fn address_of<T: ?Sized>(owner: &Arc<T>) -> usize {
    Arc::as_ptr(owner).addr()
}
