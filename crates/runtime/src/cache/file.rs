//! Reads a model file whole, and notices when it has changed.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::side::{self, Sides};
use crate::error::{bail, error};
use crate::format::SideFiles;
use crate::limits::MAX_FILE_BYTES;
use crate::{Error, Options, Result, format};

const ATTEMPTS: usize = 3;

/// What the file system says of a file. Writing or replacing the file changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    pub bytes: u64,
    modified: Option<SystemTime>,
    /// The inode and its change time, which also show a copy that kept its modification time.
    inode: Option<(u64, SystemTime)>,
    /// A hash of the stamps of the files that hold the model's weights.
    sides: u64,
}

pub(super) struct Contents {
    pub bytes: Vec<u8>,
    pub side_files: SideFiles,
    pub side_paths: Vec<PathBuf>,
    pub version: String,
    /// `None` if the file is so new that another write could leave its stamp as it is.
    pub stamp: Option<Stamp>,
}

impl Stamp {
    pub fn of(path: &Path, side_paths: &[PathBuf]) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|cause| unreadable(path, &cause))?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a folder" } else { "not a regular file" };
            bail!(Io, "this is {what}; give the path of a model file");
        }
        let sides = side_paths.iter().map(|path| fs::metadata(path).ok().as_ref().map(Self::new));
        Ok(Self::new(&metadata).with_sides(sides))
    }

    fn with_sides(self, stamps: impl Iterator<Item = Option<Self>>) -> Self {
        let mut hasher = DefaultHasher::new();
        stamps.for_each(|stamp| stamp.hash(&mut hasher));
        Self { sides: hasher.finish(), ..self }
    }

    /// Of two stamps of one open file. Not the change time: renaming a new file over this one changes that, and
    /// leaves these bytes whole.
    pub fn has_same_content(&self, later: &Self) -> bool {
        (self.bytes, self.modified) == (later.bytes, later.modified)
    }

    pub fn new(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
            Some((metadata.ino(), SystemTime::UNIX_EPOCH + changed))
        };
        #[cfg(not(unix))]
        let inode = None;
        Self { bytes: metadata.len(), modified: metadata.modified().ok(), inode, sides: 0 }
    }

    /// File times advance in ticks: a few milliseconds, or up to two seconds where they have no fraction.
    fn is_settled(&self, now: SystemTime) -> bool {
        let is_old = |time: SystemTime| {
            let coarse =
                time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0);
            let tick = Duration::from_millis(if coarse { 2000 } else { 20 });
            now.duration_since(time).unwrap_or_else(|ahead| ahead.duration()) > tick
        };
        self.modified.is_some_and(is_old) && self.inode.is_none_or(|(_, changed)| is_old(changed))
    }
}

pub(super) fn read(path: &Path, options: &Options) -> Result<Contents> {
    let io = |cause: io::Error| unreadable(path, &cause);
    for _ in 0..ATTEMPTS {
        let started = SystemTime::now();
        let file = File::open(path).map_err(io)?;
        let stamp = Stamp::new(&file.metadata().map_err(io)?);
        let bytes = read_checked(&file, path, stamp.bytes, options);
        if !stamp.has_same_content(&Stamp::new(&file.metadata().map_err(io)?)) {
            continue;
        }
        let bytes = bytes?;
        let Some(Sides { files, paths, stamps }) = side::read(path, format::side_files(&bytes)?)? else {
            continue;
        };
        let is_settled = stamps.iter().chain([&stamp]).all(|stamp| stamp.is_settled(started));
        let stamp = is_settled.then(|| stamp.with_sides(stamps.into_iter().map(Some)));
        let version = version(&bytes, &files);
        return Ok(Contents { bytes, side_files: files, side_paths: paths, version, stamp });
    }
    bail!(Io, "the file kept changing while it was read; write a new file and rename it into place")
}

fn version(bytes: &[u8], side_files: &SideFiles) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(bytes);
    for side in side_files.values() {
        hasher.update(blake3::hash(side).as_bytes());
    }
    hasher.finalize().to_hex()[..16].to_owned()
}

/// Reads the start, the header and the weights, each only if what came before is acceptable.
fn read_checked(file: &File, path: &Path, file_bytes: u64, options: &Options) -> Result<Vec<u8>> {
    let read_up_to = |bytes: &mut Vec<u8>, end: u64| {
        let rest = end.saturating_sub(bytes.len() as u64);
        let room = bytes.try_reserve_exact(usize::try_from(rest).unwrap_or(usize::MAX));
        room.map_err(|_| error!(Limit, "there is not enough memory to read the file's {file_bytes} bytes"))?;
        file.take(rest).read_to_end(bytes).map_err(|cause| unreadable(path, &cause))
    };
    let mut bytes = Vec::new();
    read_up_to(&mut bytes, format::START_BYTES)?;
    let header_end = format::check_start(&bytes, file_bytes)?;
    if file_bytes > MAX_FILE_BYTES {
        bail!(Limit, "the file has {file_bytes} bytes; the limit is {MAX_FILE_BYTES}");
    }
    read_up_to(&mut bytes, header_end as u64)?;
    format::check_header(&bytes, file_bytes, options)?;
    read_up_to(&mut bytes, file_bytes)?;
    Ok(bytes)
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => error!(Io, "model file not found (looked for {})", path.display()),
        _ => error!(Io, "cannot read the model file: {cause}"),
    }
}
