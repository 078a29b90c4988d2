//! Finds the files of `read_text`.
//!
//! Unlike a table's, they include those in subfolders, and those whose names start with `_`, such as `_index.md`.

use std::io::ErrorKind;
use std::path::{self, Path};

use datafusion::catalog::Session;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{Error, ObjectMeta, ObjectStoreExt};
use url::Url;
use walkdir::{DirEntry, WalkDir};

use super::NAME;
use crate::error::InFunction;
use crate::plans::Location;
use crate::threads::off_thread;

/// No wildcard matches a `/`, or the `.` that starts a hidden name.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// A file, with its path as the table shows it.
pub(super) type TextFile = (String, ObjectMeta);

/// Where the files are. A path that exists is taken as it is, even if it has the characters of a pattern.
pub(super) fn locate(written: &str) -> Result<Location> {
    let existing =
        path::absolute(written).ok().filter(|path| written.contains(['*', '?', '[']) && path.exists());
    match existing.and_then(|path| Url::from_file_path(path).ok()) {
        Some(url) => Ok(Location { url: ListingTableUrl::try_new(url, None)?, pattern: None }),
        None => Location::parse(written).map_err(|cause| cause.context(NAME)),
    }
}

/// The files at `location` in the order of their paths. Each has a path that starts as `written` does.
pub(super) async fn list(written: &str, location: &Location, session: &dyn Session) -> Result<Vec<TextFile>> {
    let (url, store) = (&location.url, session.runtime_env().object_store(&location.url)?);
    let pattern = location.pattern.as_ref().or(url.get_glob().as_ref());
    if pattern.is_none() && !url.is_collection() {
        match store.head(url.prefix()).await {
            Ok(file) => return Ok(vec![(written.to_owned(), file)]),
            Err(Error::NotFound { .. }) => {}
            Err(other) => return Err(other.into()),
        }
    }
    let wanted = Wanted { folder: folder_as_written(written, pattern), pattern: pattern.cloned() };
    let mut files = match url.get_url().to_file_path() {
        Ok(folder) if url.scheme() == "file" => {
            off_thread(move || Ok(wanted.on_disk(&folder))).await.in_function(NAME)??
        }
        _ => {
            let all: Vec<ObjectMeta> = match wanted.depth() {
                1 => store.list_with_delimiter(Some(url.prefix())).await?.objects,
                _ => store.list(Some(url.prefix())).try_collect().await?,
            };
            all.into_iter()
                .filter_map(|file| Some((wanted.path(&location.steps_to(&file).join("/"))?, file)))
                .collect()
        }
    };
    if files.is_empty() {
        return plan_err!("{NAME}: there is no file at '{written}'");
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

/// It is empty, or ends with a slash.
fn folder_as_written(written: &str, pattern: Option<&Pattern>) -> String {
    match written.find(['*', '?', '[']).filter(|_| pattern.is_some()) {
        Some(wildcard) => written[..written[..wildcard].rfind('/').map_or(0, |slash| slash + 1)].to_owned(),
        None => format!("{}/", written.trim_end_matches('/')),
    }
}

/// Which of a folder's files are read.
struct Wanted {
    folder: String,
    /// Without one, every file that is not hidden.
    pattern: Option<Pattern>,
}

impl Wanted {
    /// The most steps from the folder to a file.
    fn depth(&self) -> usize {
        let bounded = self.pattern.as_ref().map(Pattern::as_str).filter(|pattern| !pattern.contains("**"));
        bounded.map_or(usize::MAX, |pattern| pattern.split('/').count())
    }

    /// The path to show for a file that is at `rest` within the folder, if it is wanted.
    fn path(&self, rest: &str) -> Option<String> {
        let is_visible = || rest.split('/').all(|step| !step.is_empty() && !step.starts_with('.'));
        let is_wanted =
            self.pattern.as_ref().map_or_else(is_visible, |pattern| pattern.matches_with(rest, MATCHING));
        is_wanted.then(|| format!("{}{rest}", self.folder))
    }

    /// The local store's own listing would skip a name such as `issue#12`, and fail on an odd name that is not wanted.
    fn on_disk(&self, folder: &Path) -> Result<Vec<TextFile>> {
        let names_hidden =
            self.pattern.iter().flat_map(|own| own.as_str().split('/')).any(|step| step.starts_with('.'));
        let may_match =
            |entry: &DirEntry| names_hidden || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let walk = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(self.depth());
        let mut files = Vec::new();
        for entry in walk.into_iter().filter_entry(may_match) {
            let entry = match entry {
                Ok(entry) if entry.file_type().is_file() => entry,
                Err(cause) if cause.io_error().is_some_and(|own| own.kind() != ErrorKind::NotFound) => {
                    return plan_err!("{NAME}: {cause}");
                }
                // A folder, a broken link, or a link to a folder above it.
                _ => continue,
            };
            let steps =
                entry.path().strip_prefix(folder).into_iter().flatten().map(|step| step.to_string_lossy());
            let Some(path) = self.path(&Vec::from_iter(steps).join("/")) else { continue };
            let unreadable = |cause: &dyn std::fmt::Display| {
                plan_datafusion_err!(
                    "{NAME}: {path:?} cannot be read: {cause}; rename it, or leave it out with a pattern"
                )
            };
            let location = object_store::path::Path::from_absolute_path(entry.path())
                .map_err(|cause| unreadable(&cause))?;
            let size = entry.metadata().map_err(|cause| unreadable(&cause))?.len();
            files.push((
                path,
                ObjectMeta { location, size, last_modified: Default::default(), e_tag: None, version: None },
            ));
        }
        Ok(files)
    }
}
