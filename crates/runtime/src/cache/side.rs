//! Reads the files beside a model that hold its weights.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::file::Stamp;
use crate::error::{bail, error};
use crate::format::SideFiles;
use crate::limits::MAX_FILE_BYTES;
use crate::{Error, Result};

/// A model's side files. The three are in the same order.
#[derive(Default)]
pub(super) struct Sides {
    pub files: SideFiles,
    pub paths: Vec<PathBuf>,
    pub stamps: Vec<Stamp>,
}

/// `None` if one of them was written to while it was read.
pub(super) fn read(model: &Path, locations: BTreeSet<&str>) -> Result<Option<Sides>> {
    let folder = model.parent().unwrap_or(model);
    let (mut sides, mut seen, mut total) = (Sides::default(), HashSet::new(), 0);
    for location in locations {
        let io = |cause: io::Error| unreadable(folder, location, &cause);
        let real = resolve(folder, location)?;
        let file = File::open(&real).map_err(io)?;
        if !seen.insert(real) {
            bail!(Format, "the model names the weights file '{location}' in two ways");
        }
        let stamp = Stamp::new(&file.metadata().map_err(io)?);
        total += stamp.bytes;
        let mut bytes = Vec::new();
        if total > MAX_FILE_BYTES || bytes.try_reserve_exact(stamp.bytes as usize).is_err() {
            bail!(
                Limit,
                "the weights files have {total} bytes; the limit is {MAX_FILE_BYTES}, memory allowing"
            );
        }
        (&file).take(stamp.bytes).read_to_end(&mut bytes).map_err(io)?;
        if !stamp.has_same_content(&Stamp::new(&file.metadata().map_err(io)?)) {
            return Ok(None);
        }
        sides.files.insert(location.to_owned(), bytes);
        sides.paths.push(folder.join(location));
        sides.stamps.push(stamp);
    }
    Ok(Some(sides))
}

/// The real path of a regular file that is within `folder`, also once symbolic links are followed.
fn resolve(folder: &Path, location: &str) -> Result<PathBuf> {
    let outside =
        || error!(Format, "the weights file '{location}' is outside the model's folder, so it is not read");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let real = |path: &Path| fs::canonicalize(path).map_err(|cause| unreadable(folder, location, &cause));
    match real(&folder.join(location))? {
        file if !file.starts_with(real(folder)?) => Err(outside()),
        file if !file.is_file() => bail!(Io, "the weights file '{location}' is not a regular file"),
        file => Ok(file),
    }
}

fn unreadable(folder: &Path, location: &str, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => {
            error!(
                Io,
                "the weights file '{location}' is not in {}; keep it beside the model",
                folder.display()
            )
        }
        _ => error!(Io, "cannot read the weights file '{location}': {cause}"),
    }
}
