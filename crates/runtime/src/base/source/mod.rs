//! Where a model's files come from. The runtime reads the disk itself; a host adds other places.

mod local;
mod template;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;

pub use self::local::LocalFiles;
pub use self::template::Template;
use crate::base::{Error, ModelSpec, Options, Result, error};

/// Decides whether a location may be read, and by what.
pub trait Locate: Send + Sync {
    /// The source for one look at the model. It makes no request.
    fn locate(&self, spec: &ModelSpec) -> Result<Box<dyn Source>>;

    /// The same for locators that allow the same places. A model's weights may lie elsewhere than its location, behind
    /// a link or a redirect, so the cache serves it from memory only under a confinement that has reached them.
    fn confinement(&self) -> u64 {
        0
    }
}

/// One of a model's files. A name is relative, has `/` between its parts, and never leads upwards.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    /// The file that the location names.
    Itself,
    /// In the same folder as that file.
    Beside(String),
    /// In the folder that the location names.
    Within(String),
}

/// The files at one location. A folder is not a file, and so counts as absent.
pub trait Source {
    /// The same for the usual spellings of one location.
    fn key(&self) -> OsString;

    /// Tells apart the stores that may have different files at one location.
    fn store(&self) -> u64 {
        0
    }

    /// Whether looking at the files takes a request.
    fn is_remote(&self) -> bool {
        false
    }

    /// The options that come with the model. A query's own replace them.
    fn options(&self) -> Options {
        Options::default()
    }

    /// The stamp of each file, without reading any.
    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>>;

    /// What [`stamps`](Self::stamps) gives for a file that is absent.
    fn absent(&self) -> Result<Option<Stamp>> {
        Ok(None)
    }

    /// Begins to read a file, if it is there.
    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>>;

    /// The paths, within the folder that the location names, of the files and folders that match.
    fn list(&self, _: &Template) -> Result<BTreeSet<String>> {
        Err(error!(
            Options,
            "a location with a {{column}} must be on disk, or in a store that can list its files"
        ))
    }

    /// If the location can move to other files, one that names for good those that have been read.
    fn permanent_location(&self) -> Option<String> {
        None
    }

    /// Is called once all of a model's files have been read.
    fn finish(&self) {}

    /// The error for a file that the model needs and that is absent.
    fn not_found(&self, member: &Member) -> Error;
}

/// A file that is being read.
pub trait Opened: Read {
    /// Its length in bytes.
    fn size(&self) -> u64;

    /// Its stamp when it was opened.
    fn stamp(&self) -> Stamp;

    /// Whether nothing has written to it since.
    fn is_intact(&self) -> bool {
        true
    }
}

/// Stands for a file's content: writing or replacing the file changes it.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub(crate) hash: u64,
    pub(crate) is_reliable: bool,
}

impl Stamp {
    /// From what is known of a file. It is not reliable if a write could leave those `facts` as they are; the file
    /// is then read again each time.
    pub fn new(facts: impl Hash, is_reliable: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        facts.hash(&mut hasher);
        Self { hash: hasher.finish(), is_reliable }
    }

    /// One that changes with more `facts` too.
    pub(crate) fn with(self, facts: impl Hash) -> Self {
        Self::new((self.hash, facts), self.is_reliable)
    }

    /// One stamp for all of a model's files.
    pub(crate) fn of_all(stamps: &[Option<Self>]) -> Self {
        let hashes: Vec<Option<u64>> = stamps.iter().map(|stamp| stamp.map(|stamp| stamp.hash)).collect();
        Self::new(hashes, stamps.iter().flatten().all(|stamp| stamp.is_reliable))
    }
}

/// The one error for all that confinement refuses, so that it does not show which files exist.
pub fn not_allowed() -> Error {
    error!(Denied, "this is outside the places that the program has confined models to")
}
