//! An encoder read straight from a folder, without the cache.

use std::path::Path;

use crate::error::{bail, error};
use crate::format::{Body, encoder};
use crate::program::Program;
use crate::{Options, Result, Signature, Values};

/// A sentence-transformers model that is ready to run.
pub struct FolderModel {
    program: Box<dyn Program>,
    signature: Signature,
}

impl FolderModel {
    /// Reads the model in `folder`.
    pub fn load(folder: &Path, options: &Options) -> Result<Self> {
        let files = encoder::gather(&mut |name| match std::fs::read(folder.join(name)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|cause| error!(Io, "cannot read {name}: {cause}")),
        })?;
        let imported = encoder::import(files, options)?;
        let Body::Program(program) = imported.body else { bail!(Internal, "an encoder is a program") };
        Ok(Self { program, signature: imported.signature })
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Embeds texts.
    pub fn run(&self, inputs: &[Values], output: &mut [f32]) -> Result<()> {
        self.program.run(inputs, output)
    }
}
