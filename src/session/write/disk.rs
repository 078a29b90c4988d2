//! Stages local files in a hidden folder on the target's file system, and publishes them by renaming.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path as FilePath, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, PutPayload, Result, UploadPart};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::staging::StagingArea;
use super::{Layout, Target};

/// pandas and Spark skip a name that starts with a dot. The files within have no extension, so no pattern finds them.
const PREFIX: &str = ".dfpredict-staging-";
/// The longest chain of symbolic links that Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Debug)]
pub(super) struct DiskStage {
    root: Path,
    layout: Layout,
    /// `None` once it is discarded.
    staged: Mutex<Option<Staged>>,
}

#[derive(Debug)]
struct Staged {
    folder: TempDir,
    /// Where each file will be. In the folder, a file's name is its position here.
    paths: Vec<Path>,
    /// Tells other processes that the folder is in use. Absent where folders cannot be locked.
    _lock: Option<File>,
    /// The lock on the target's folder, while the files are published.
    turn: Option<File>,
}

impl DiskStage {
    pub fn new(target: &Target) -> Result<Self> {
        let root = target.url.prefix().clone();
        let path = destination(&root)?;
        let problem = match (fs::metadata(&path), target.layout) {
            (Ok(found), Layout::File) if !found.is_file() => Some("it is not a regular file"),
            (Ok(found), Layout::Folder | Layout::Partitions) if !found.is_dir() => Some("it is not a folder"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(failed(io::Error::other(problem)));
        }
        let nearest = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(&path);
        remove_abandoned(nearest);
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder =
            builder.prefix(PREFIX).tempdir_in(nearest).map_err(|cause| failed(cause.kind().into()))?;
        let _lock = locked(folder.path());
        Ok(Self {
            root,
            layout: target.layout,
            staged: Mutex::new(Some(Staged { folder, paths: Vec::new(), _lock, turn: None })),
        })
    }

    fn with_staged<T>(&self, work: impl FnOnce(&mut Staged) -> Result<T>) -> Result<T> {
        work(self.staged.lock().as_mut().ok_or_else(|| failed(io::Error::other("the write was cancelled")))?)
    }

    /// Each part opens the file anew, so that thousands of partitions do not use up the file descriptors.
    fn append(&self, file: usize, part: &PutPayload) -> Result<()> {
        let open = |staged: &mut Staged| File::options().append(true).open(staged.file(file)).map_err(failed);
        let mut opened = self.with_staged(open)?;
        part.iter().try_for_each(|bytes| opened.write_all(bytes)).map_err(failed)
    }
}

impl Staged {
    fn file(&self, position: usize) -> PathBuf {
        self.folder.path().join(position.to_string())
    }
}

#[async_trait]
impl StagingArea for DiskStage {
    async fn put(&self, path: &Path, contents: PutPayload) -> Result<()> {
        self.append(self.begin(path).await?, &contents)
    }

    async fn begin(&self, path: &Path) -> Result<usize> {
        self.with_staged(|staged| {
            File::create_new(staged.file(staged.paths.len())).map_err(failed)?;
            staged.paths.push(path.clone());
            Ok(staged.paths.len() - 1)
        })
    }

    fn add_part(&self, file: usize, part: PutPayload) -> UploadPart {
        std::future::ready(self.append(file, &part)).boxed()
    }

    fn paths(&self) -> Vec<Path> {
        self.staged.lock().iter().flat_map(|staged| staged.paths.clone()).collect()
    }

    async fn lock(&self) -> Result<()> {
        if self.layout == Layout::File || self.paths().is_empty() {
            return Ok(());
        }
        let root = destination(&self.root)?;
        fs::create_dir_all(&root).map_err(failed)?;
        let turn = tokio::task::spawn_blocking(move || locked(&root)).await?;
        self.with_staged(|staged| {
            staged.turn = turn;
            Ok(())
        })
    }

    async fn publish(&self, replaced: Vec<Path>) -> Result<()> {
        let (root, replaced) =
            (on_disk(&self.root)?, replaced.iter().map(on_disk).collect::<Result<Vec<_>>>()?);
        self.with_staged(|staged| {
            let moves =
                staged.paths.iter().enumerate().map(|(at, path)| Ok((staged.file(at), destination(path)?)));
            rename_all(&moves.collect::<Result<Vec<_>>>()?, replaced.first()).map_err(failed)
        })?;
        for file in &replaced {
            fs::remove_file(file).map_err(failed)?;
            // Partitions that are now empty go too.
            let mut folders =
                file.ancestors().skip(1).take_while(|folder| folder.starts_with(&root) && *folder != root);
            let _ = folders.try_for_each(fs::remove_dir);
        }
        Ok(())
    }

    async fn discard(&self) {
        self.staged.lock().take();
    }
}

/// Renames each file to its place. A file takes the owner and the mode of the one there, or else those of `replaced`.
fn rename_all(moves: &[(PathBuf, PathBuf)], replaced: Option<&PathBuf>) -> io::Result<()> {
    for (staged, place) in moves {
        let Some(old) = [place].into_iter().chain(replaced).find_map(|old| fs::metadata(old).ok()) else {
            continue;
        };
        let file = File::options().append(true).open(staged)?;
        // The old rows are about to go, so the new ones must survive a loss of power.
        file.sync_data()?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, but its owner may choose among their own groups.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&file, None, Some(old.gid())));
        }
        file.set_permissions(old.permissions())?;
    }
    for (done, (staged, place)) in moves.iter().enumerate() {
        let renamed =
            place.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(staged, place));
        // Only a folder gets several files, and their names are new.
        renamed.inspect_err(|_| moves[..done].iter().for_each(|(_, place)| drop(fs::remove_file(place))))?;
    }
    Ok(())
}

/// Waits for the lock on `folder`. `None` where folders cannot be locked.
fn locked(folder: &FilePath) -> Option<File> {
    File::open(folder).ok().filter(|opened| opened.lock().is_ok())
}

/// Removes the staging folders that killed processes have left in `folder`.
fn remove_abandoned(folder: &FilePath) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for path in entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|entry| entry.path())
    {
        // A folder is locked just after it is made, and before it gets its first file.
        let age = fs::metadata(&path).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        let has_been_locked = path.join("0").exists() || age > Some(Duration::from_secs(60));
        if has_been_locked && File::open(&path).is_ok_and(|opened| opened.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(path);
        }
    }
}

fn on_disk(path: &Path) -> Result<PathBuf> {
    if path.is_root() { Ok("/".into()) } else { LocalFileSystem::new().path_to_filesystem(path) }
}

/// Where a file is written: a symbolic link is written through, and not replaced.
fn destination(path: &Path) -> Result<PathBuf> {
    // `canonicalize` would fail on a link to a file that does not exist yet.
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let links: Vec<PathBuf> =
        std::iter::successors(Some(on_disk(path)?), follow).take(MOST_LINKS + 1).collect();
    links
        .last()
        .filter(|_| links.len() <= MOST_LINKS)
        .cloned()
        .ok_or_else(|| failed(io::Error::other("its symbolic links form a loop")))
}

fn failed(cause: io::Error) -> Error {
    Error::Generic { store: "disk", source: Box::new(cause) }
}
