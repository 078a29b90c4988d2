//! Models on disk.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Locate, Member, Opened, Source, Stamp, Template, not_allowed};
use crate::base::{Error, ErrorKind, ModelSpec, Result, bail, error};

/// Finds models on disk. By default, anywhere.
#[derive(Clone, Debug, Default, Hash)]
pub struct LocalFiles {
    /// A file must be in one folder of each list.
    confinements: Vec<Arc<[PathBuf]>>,
}

impl LocalFiles {
    /// Reads only those of its files that are in one of `folders` once symbolic links are followed.
    pub fn within(mut self, folders: &[PathBuf]) -> Result<Self> {
        let absolute = |folder: &PathBuf| match std::path::absolute(folder) {
            Ok(path) if path.is_dir() => Ok(path),
            _ => Err(error!(Io, "{} is not a folder", folder.display())),
        };
        self.confinements.push(folders.iter().map(absolute).collect::<Result<_>>()?);
        Ok(self)
    }

    /// The path to open for `path`. Where nothing is there, the nearest folder that exists decides.
    fn allow(&self, path: &Path) -> Result<PathBuf> {
        if self.confinements.is_empty() {
            return Ok(path.to_owned());
        }
        // Even a path that comes back would show whether the folders on its way exist.
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(not_allowed());
        }
        let real = |start| Some((fs::canonicalize(start).ok()?, path.strip_prefix(start).ok()?));
        let (real, rest) = path.ancestors().find_map(real).ok_or_else(not_allowed)?;
        let holds = |folder: &PathBuf| fs::canonicalize(folder).is_ok_and(|folder| real.starts_with(folder));
        if !self.confinements.iter().all(|folders| folders.iter().any(holds)) {
            return Err(not_allowed());
        }
        Ok(rest.components().fold(real, |path, part| path.join(part)))
    }
}

impl Locate for LocalFiles {
    fn locate(&self, spec: &ModelSpec) -> Result<Box<dyn Source>> {
        if spec.is_remote() {
            bail!(Io, "only files can be read here");
        }
        let path =
            std::path::absolute(&spec.location).map_err(|cause| error!(Io, "unusable path: {cause}"))?;
        self.allow(&path)?;
        let looks_like_hub_name = spec.location.split_once('/').is_some_and(|(owner, name)| {
            !owner.is_empty() && !name.contains(['/', '.']) && !owner.contains('.')
        });
        Ok(Box::new(LocalSource { path, files: self.clone(), looks_like_hub_name }))
    }
}

struct LocalSource {
    path: PathBuf,
    files: LocalFiles,
    looks_like_hub_name: bool,
}

impl LocalSource {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The path and the metadata of a regular file. Opening anything else could block.
    fn find(&self, member: &Member) -> Result<Option<(PathBuf, Metadata)>> {
        let path = self.files.allow(&match member {
            Member::Itself => self.path.clone(),
            Member::Beside(name) => self.folder().join(name),
            Member::Within(name) => self.path.join(name),
        })?;
        let metadata = match fs::metadata(&path) {
            Ok(metadata) if metadata.is_file() => metadata,
            Ok(metadata) if metadata.is_dir() => return Ok(None),
            Ok(_) => bail!(Io, "{} is not a regular file; give the path of a model file", subject(member)),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Err(cause) => return Err(unreadable(member, cause)),
        };
        match member {
            Member::Beside(name) if !self.is_beside(&path) => {
                bail!(Format, "the weights file '{name}' is outside the model's folder, so it is not read")
            }
            _ => Ok(Some((path, metadata))),
        }
    }

    /// Also beside what the model's own path links to: in the hub's cache, both are links into one folder.
    fn is_beside(&self, file: &Path) -> bool {
        let Ok(file) = fs::canonicalize(file) else { return false };
        fs::canonicalize(self.folder()).is_ok_and(|folder| file.starts_with(folder))
            || fs::canonicalize(&self.path).is_ok_and(|model| model.parent() == file.parent())
    }
}

impl Source for LocalSource {
    fn key(&self) -> OsString {
        self.path.components().collect::<PathBuf>().into()
    }

    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>> {
        members.iter().map(|member| Ok(self.find(member)?.map(|(_, metadata)| stamp(&metadata)))).collect()
    }

    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>> {
        let Some((path, _)) = self.find(member)? else { return Ok(None) };
        let file = File::open(path).map_err(|cause| unreadable(member, cause))?;
        let metadata = file.metadata().map_err(|cause| unreadable(member, cause))?;
        Ok(Some(Box::new(LocalFile { file, stamp: stamp(&metadata), metadata })))
    }

    fn list(&self, template: &Template) -> Result<BTreeSet<String>> {
        let mut paths = vec![String::new()];
        for level in 0..template.depth() {
            for folder in std::mem::take(&mut paths) {
                let path = self.files.allow(&self.path.join(&folder))?;
                let unlisted = |cause| unreadable(&Member::Within(path.display().to_string()), cause);
                for entry in path
                    .is_dir()
                    .then(|| fs::read_dir(&path))
                    .transpose()
                    .map_err(unlisted)?
                    .into_iter()
                    .flatten()
                {
                    let name = entry.map_err(unlisted)?.file_name();
                    let name = name.to_str().filter(|name| template.admits(level, name));
                    paths.extend(
                        name.map(
                            |name| if level == 0 { name.to_owned() } else { format!("{folder}/{name}") },
                        ),
                    );
                }
            }
        }
        Ok(paths.into_iter().collect())
    }

    fn not_found(&self, member: &Member) -> Error {
        let keep = |name, folder: &Path| {
            error!(
                NotFound,
                "the weights file '{name}' is not in {}; keep it beside the model",
                folder.display()
            )
        };
        match member {
            Member::Itself if self.path.is_dir() => {
                error!(
                    NotFound,
                    "this is a folder, and not that of a sentence-transformers or an MLflow model; give the path of a model file"
                )
            }
            Member::Itself => {
                let hint = if self.looks_like_hub_name {
                    "; for a model on the hub, write hf:// before its name"
                } else {
                    ""
                };
                error!(NotFound, "model file not found (looked for {}){hint}", self.path.display())
            }
            Member::Beside(name) => keep(name, self.folder()),
            Member::Within(name) => keep(name, &self.path),
        }
    }
}

struct LocalFile {
    file: File,
    metadata: Metadata,
    stamp: Stamp,
}

impl Read for LocalFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read(buffer)
            .map_err(|cause| io::Error::new(cause.kind(), format!("cannot read the file: {cause}")))
    }
}

impl Opened for LocalFile {
    fn size(&self) -> u64 {
        self.metadata.len()
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Not by the change time: renaming a new file over this one changes that, and leaves these bytes whole.
    fn is_intact(&self) -> bool {
        let content = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        self.file.metadata().is_ok_and(|now| content(&now) == content(&self.metadata))
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    // The inode and its change time also show a copy that kept its modification time.
    #[cfg(unix)]
    let inode = {
        use std::os::unix::fs::MetadataExt;
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Some((metadata.ino(), SystemTime::UNIX_EPOCH + changed))
    };
    #[cfg(not(unix))]
    let inode: Option<(u64, SystemTime)> = None;
    let modified = metadata.modified().ok();
    let is_settled = modified.is_some_and(is_old) && inode.is_none_or(|(_, changed)| is_old(changed));
    Stamp::new((metadata.len(), modified, inode), is_settled)
}

/// File times advance in ticks: a few milliseconds, or up to two seconds where they have no fraction.
fn is_old(time: SystemTime) -> bool {
    let coarse = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0);
    let tick = Duration::from_millis(if coarse { 2000 } else { 20 });
    time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > tick
}

fn subject(member: &Member) -> String {
    match member {
        Member::Itself => "this".to_owned(),
        Member::Beside(name) | Member::Within(name) => format!("'{name}'"),
    }
}

fn unreadable(member: &Member, cause: io::Error) -> Error {
    let kind =
        if cause.kind() == io::ErrorKind::PermissionDenied { ErrorKind::Denied } else { ErrorKind::Io };
    let file = if *member == Member::Itself { "the model file".to_owned() } else { subject(member) };
    Error::new(kind, format!("cannot read {file}: {cause}")).caused_by(cause)
}
