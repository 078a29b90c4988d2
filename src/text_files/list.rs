//! Finds the files of `read_text`.
//!
//! Unlike a table's, they include those in subfolders, and those whose names start with `_`, such as `_index.md`.

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::Result;
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{Error, ObjectMeta, ObjectStoreExt};

use super::NAME;
use crate::plans::Location;

/// No wildcard matches a `/`, or the `.` that starts a hidden name.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The files at `location` in the order of their paths. Each has a path that starts as `written` does.
pub(super) async fn list(
    written: &str,
    location: &Location,
    session: &dyn Session,
) -> Result<Vec<(String, ObjectMeta)>> {
    let (url, store) = (&location.url, session.runtime_env().object_store(&location.url)?);
    let pattern = location.pattern.as_ref().or(url.get_glob().as_ref());
    if pattern.is_none() && !url.is_collection() {
        match store.head(url.prefix()).await {
            Ok(file) => return Ok(vec![(written.to_owned(), file)]),
            Err(Error::NotFound { .. }) => {}
            Err(other) => return Err(other.into()),
        }
    }
    let all: Vec<ObjectMeta> = match (&location.pattern, pattern) {
        (None, Some(_)) => store.list_with_delimiter(Some(url.prefix())).await?.objects,
        _ => store.list(Some(url.prefix())).try_collect().await?,
    };
    let folder = folder_as_written(written, pattern);
    let named = |file: ObjectMeta| {
        let steps = location.steps_to(&file);
        let is_visible = || !steps.is_empty() && !steps.iter().any(|step| step.starts_with('.'));
        let rest = steps.join("/");
        let is_wanted = pattern.map_or_else(is_visible, |pattern| pattern.matches_with(&rest, MATCHING));
        is_wanted.then(|| (format!("{folder}{rest}"), file))
    };
    let mut files = Vec::from_iter(all.into_iter().filter_map(named));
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
