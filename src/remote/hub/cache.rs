//! One repository in the cache that the hub's clients share.
//!
//! `refs/REVISION` holds a commit, `blobs/ETAG` a file's content, `snapshots/COMMIT/PATH` a link to that, and
//! `.no_exist/COMMIT/PATH` marks a file that the commit lacks. Each appears whole, by a rename, or not at all.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub(super) struct RepositoryCache(Option<PathBuf>);

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl RepositoryCache {
    /// With no `root`, nothing is kept.
    pub fn new(root: Option<&Path>, owner: &str, name: &str) -> Self {
        Self(root.map(|root| root.join(format!("models--{owner}--{name}"))))
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.0.as_ref()?.join("refs").join(revision)).ok()?;
        is_commit(text.trim()).then(|| text.trim().to_owned())
    }

    /// Failing to costs only offline use.
    pub fn set_commit(&self, revision: &str, commit: &str) {
        let is_new = !is_commit(revision) && self.commit_of(revision).as_deref() != Some(commit);
        if let Some(root) = self.0.as_ref().filter(|_| is_new) {
            let _ = write(&root.join("refs").join(revision), commit.as_bytes());
        }
    }

    pub fn file(&self, commit: &str, file: &[String]) -> Option<PathBuf> {
        self.path("snapshots", commit, file)
    }

    pub fn is_known_absent(&self, commit: &str, file: &[String]) -> bool {
        self.path(".no_exist", commit, file).is_some_and(|mark| mark.is_file())
    }

    /// Failing to costs only a request. Not for a name without an extension, which may be a folder with marks in it.
    pub fn note_absent(&self, commit: &str, file: &[String]) {
        if let Some(mark) = self.path(".no_exist", commit, file).filter(|mark| mark.extension().is_some()) {
            let _ = write(&mark, &[]);
        }
    }

    pub fn save(&self, commit: &str, file: &[String], etag: &str, content: &[u8]) -> io::Result<()> {
        let (Some(root), Some(link)) = (&self.0, self.file(commit, file)) else { return Ok(()) };
        // A mirror's ETag need not be a hash of the content, and so need not tell two files apart.
        let is_hash = [40, 64].contains(&etag.len()) && etag.bytes().all(|digit| digit.is_ascii_hexdigit());
        if cfg!(not(unix)) || !is_hash {
            return write(&link, content);
        }
        write(&root.join("blobs").join(etag), content)?;
        fs::create_dir_all(link.parent().unwrap_or(root))?;
        #[cfg(unix)]
        match std::os::unix::fs::symlink(format!("{}blobs/{etag}", "../".repeat(file.len() + 1)), &link) {
            // Another process was first, or the file system has no links.
            Err(_) if !link.is_file() => write(&link, content)?,
            _ => {}
        }
        Ok(())
    }

    fn path(&self, kind: &str, commit: &str, file: &[String]) -> Option<PathBuf> {
        // On Windows these would start another path.
        let is_plain = !file.iter().any(|part| part.contains(['\\', ':']));
        Some(self.0.as_ref().filter(|_| is_plain)?.join(kind).join(commit).join(file.join("/")))
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    // Less the umask, as for any new file: a cache may be shared between users.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.suffix(".incomplete").tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
