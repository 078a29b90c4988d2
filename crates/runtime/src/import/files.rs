//! The content of all of a model's files.

use super::{Imported, SideFiles, encoder};
use crate::base::{Options, Result};
use crate::ir::Evaluator;

pub(crate) enum Files {
    /// A model file, and those that hold its weights.
    Single(Vec<u8>, SideFiles),
    /// A text encoder's folder.
    Encoder(SideFiles),
}

impl Files {
    /// A hash of the content, and of any options that come with it. It is the same wherever the files are.
    pub fn version(&self, options: &Options) -> String {
        let mut hasher = blake3::Hasher::new();
        let others = match self {
            Self::Single(bytes, sides) => {
                hasher.update(bytes);
                sides
            }
            Self::Encoder(files) => files,
        };
        for (name, content) in others {
            hasher.update(name.as_bytes()).update(blake3::hash(content).as_bytes());
        }
        if *options != Options::default() {
            hasher.update(format!("{options:?}").as_bytes());
        }
        hasher.finalize().to_hex()[..16].to_owned()
    }

    pub fn import(self, options: &Options, evaluate: Evaluator) -> Result<Imported> {
        match self {
            Self::Single(bytes, sides) => super::import(&bytes, &sides, options, evaluate),
            Self::Encoder(files) => encoder::import(files, options),
        }
    }
}
