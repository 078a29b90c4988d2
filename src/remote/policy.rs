//! The prefixes that a program has confined models to.

use std::path::PathBuf;

use datafusion_predict_runtime::source::{LocalFiles, not_allowed};
use datafusion_predict_runtime::{ModelSpec, Result};

use super::address::Address;
use super::failure::failed;

#[derive(Default)]
pub(crate) struct Policy {
    files: LocalFiles,
    /// `None` allows any.
    urls: Option<Vec<Address>>,
}

impl Policy {
    pub fn confined_to(prefixes: &[String]) -> Result<Self> {
        let (mut folders, mut urls) = (Vec::new(), Vec::new());
        for prefix in prefixes {
            let spec = ModelSpec::parse(prefix)?;
            if spec.is_remote() {
                urls.push(
                    Address::parse(&spec.location)
                        .map_err(|cause| failed(format_args!("{prefix}: {cause}")))?,
                );
            } else {
                folders.push(PathBuf::from(spec.location));
            }
        }
        Ok(Self { files: LocalFiles::within(&folders)?, urls: Some(urls) })
    }

    #[cfg(feature = "stores")]
    pub(super) fn is_confined(&self) -> bool {
        self.urls.is_some()
    }

    pub(super) fn files(&self) -> &LocalFiles {
        &self.files
    }

    /// A prefix is a folder. As a file, it would bring in the weights beside it, which are outside.
    pub(super) fn allow(&self, address: Address) -> Result<Address> {
        let Some(prefixes) = &self.urls else { return Ok(address) };
        let above = prefixes.iter().filter(|prefix| address.is_under(prefix));
        let depth =
            above.map(|prefix| address.path.len() - prefix.path.len()).max().ok_or_else(not_allowed)?;
        Ok(Address { is_folder: address.is_folder || depth == 0, ..address })
    }
}
