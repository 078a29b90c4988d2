//! Device addresses that can be written down before any memory is allocated.

use std::marker::PhantomData;
use std::ops::Range;

/// Every region on the device starts at a multiple of this, so that loads of float4 and of whole cache lines
/// are aligned.
pub const ALIGNMENT: usize = 256;

/// A range of device memory whose start is known only when a job is enqueued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Starts at address 0.
    Null,
    /// What the host sends.
    Upload,
    /// The rows that the host sends for the device to keep.
    Offered,
    /// The job's nth block of rows that earlier jobs have left.
    Cached(usize),
    /// What a stage leaves for later ones.
    Kept,
    /// What a stage needs only while it runs. Every stage uses the same bytes.
    Scratch,
    /// What the host gets back.
    Download,
    /// The job's nth block of weights.
    Weights(usize),
    /// The table of the job's nth join.
    Table(usize),
}

/// The address of some `T`s.
#[derive(Debug, PartialEq, Eq)]
pub struct Ptr<T> {
    space: Space,
    offset: usize,
    target: PhantomData<T>,
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self::new(Space::Null, 0);

    pub const fn new(space: Space, offset: usize) -> Self {
        Self { space, offset, target: PhantomData }
    }

    pub fn is_null(self) -> bool {
        self.space == Space::Null
    }

    /// From the start of its space.
    pub fn offset(self) -> usize {
        self.offset
    }

    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.space, self.offset)
    }

    /// The same offset in another space. Null stays null.
    pub fn within(self, space: Space) -> Self {
        if self.is_null() { self } else { Self::new(space, self.offset) }
    }

    pub fn add_bytes(self, bytes: usize) -> Self {
        Self::new(self.space, self.offset + bytes)
    }

    pub fn word(self) -> Word {
        Word::Address(self.space, self.offset)
    }
}

/// Hands out consecutive regions of one space.
pub struct Regions {
    space: Space,
    taken: Vec<Range<usize>>,
}

impl Regions {
    pub fn new(space: Space) -> Self {
        Self { space, taken: Vec::new() }
    }

    pub fn take<T>(&mut self, bytes: usize) -> Ptr<T> {
        let start = self.bytes();
        self.taken.push(start..start + bytes);
        Ptr::new(self.space, start)
    }

    /// The size of all regions so far, padding included.
    pub fn bytes(&self) -> usize {
        self.taken.last().map_or(0, |last| last.end.next_multiple_of(ALIGNMENT))
    }

    /// The bytes of each region, without padding.
    pub fn taken(&self) -> &[Range<usize>] {
        &self.taken
    }
}

/// A kernel's argument, or 64 bits of a table that it reads.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    Value(u64),
    Address(Space, usize),
}

/// Where a space's regions are on the device: the offset and the address of each run that is contiguous, in order.
#[derive(Default)]
pub struct Runs(pub Vec<(usize, u64)>);

impl Runs {
    pub fn contiguous(address: u64) -> Self {
        Self(vec![(0, address)])
    }

    pub fn address(&self, offset: usize) -> u64 {
        let run = self.0[..self.0.partition_point(|&(start, _)| start <= offset)].last();
        run.map_or(0, |&(start, address)| address + (offset - start) as u64)
    }
}

/// Where each [`Space`] is.
#[derive(Default)]
pub struct Bases {
    pub upload: Runs,
    pub offered: u64,
    pub cached: Vec<u64>,
    pub kept: Runs,
    pub scratch: u64,
    pub download: u64,
    pub weights: Vec<u64>,
    pub tables: Vec<u64>,
}

impl Bases {
    pub fn resolve(&self, word: Word) -> u64 {
        match word {
            Word::Value(value) => value,
            Word::Address(Space::Null, _) => 0,
            Word::Address(Space::Upload, offset) => self.upload.address(offset),
            Word::Address(Space::Offered, offset) => self.offered + offset as u64,
            Word::Address(Space::Cached(block), offset) => self.cached[block] + offset as u64,
            Word::Address(Space::Kept, offset) => self.kept.address(offset),
            Word::Address(Space::Scratch, offset) => self.scratch + offset as u64,
            Word::Address(Space::Download, offset) => self.download + offset as u64,
            Word::Address(Space::Weights(network), offset) => self.weights[network] + offset as u64,
            Word::Address(Space::Table(join), offset) => self.tables[join] + offset as u64,
        }
    }
}
