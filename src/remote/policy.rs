//! The prefixes that a program has confined models to.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use datafusion_predict_runtime::source::{LocalFiles, not_allowed};
use datafusion_predict_runtime::{ModelSpec, Result};

use super::address::Address;

/// By default, it allows any place.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    files: LocalFiles,
    /// A URL must be under one prefix of each list.
    urls: Vec<Vec<Address>>,
    /// The same for policies with the same prefixes.
    pub(super) id: u64,
}

impl Policy {
    /// Allows only what this policy does, and is under one of `prefixes`.
    pub fn confined_to(&self, prefixes: &[String]) -> Result<Self> {
        let (mut folders, mut urls) = (Vec::new(), Vec::new());
        for prefix in prefixes {
            let spec = ModelSpec::parse(prefix)?;
            if spec.is_remote() {
                urls.push(Address::parse(&spec.location).map_err(|cause| cause.about(prefix))?);
            } else {
                folders.push(PathBuf::from(spec.location));
            }
        }
        let (files, urls) = (self.files.clone().within(&folders)?, [&self.urls[..], &[urls]].concat());
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((&files, &urls));
        Ok(Self { files, urls, id })
    }

    #[cfg(feature = "stores")]
    pub(super) fn is_confined(&self) -> bool {
        !self.urls.is_empty()
    }

    pub(super) fn files(&self) -> &LocalFiles {
        &self.files
    }

    /// A prefix is a folder. As a file, it would bring in the weights beside it, which are outside.
    pub(super) fn allow(&self, mut address: Address) -> Result<Address> {
        for prefixes in &self.urls {
            let above = prefixes.iter().filter(|prefix| address.is_under(prefix));
            let depth =
                above.map(|prefix| address.path.len() - prefix.path.len()).max().ok_or_else(not_allowed)?;
            address.is_folder |= depth == 0;
        }
        Ok(address)
    }
}
