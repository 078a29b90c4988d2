//! Device addresses that can be written down before any memory is allocated.

use std::marker::PhantomData;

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
    bytes: usize,
}

impl Regions {
    pub fn new(space: Space) -> Self {
        Self { space, bytes: 0 }
    }

    pub fn take<T>(&mut self, bytes: usize) -> Ptr<T> {
        let start = Ptr::new(self.space, self.bytes);
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        start
    }

    /// The size of all regions so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A kernel's argument, or 64 bits of a table that it reads.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    Value(u64),
    Address(Space, usize),
}

/// Where each [`Space`] starts.
#[derive(Default)]
pub struct Bases {
    pub upload: u64,
    pub kept: u64,
    pub scratch: u64,
    pub download: u64,
    pub weights: Vec<u64>,
    pub tables: Vec<u64>,
}

impl Bases {
    pub fn resolve(&self, word: Word) -> u64 {
        let (space, offset) = match word {
            Word::Value(value) => return value,
            Word::Address(space, offset) => (space, offset as u64),
        };
        match space {
            Space::Null => 0,
            Space::Upload => self.upload + offset,
            Space::Kept => self.kept + offset,
            Space::Scratch => self.scratch + offset,
            Space::Download => self.download + offset,
            Space::Weights(network) => self.weights[network] + offset,
            Space::Table(join) => self.tables[join] + offset,
        }
    }
}
