//! Decides which of a folder's files a write is in conflict with, or replaces.

use std::collections::HashSet;

use datafusion::common::exec_err;
use datafusion::datasource::listing::ListingTableConfig;
use datafusion::error::Result;
use object_store::ObjectStore;
use object_store::path::Path;

use super::{Existing, Layout, Target};
use crate::session::files::is_hidden;

/// Other files, such as a README or a `_SUCCESS`, are no part of the table and are always left alone.
const TABLE_FORMATS: [&str; 6] = ["parquet", "csv", "tsv", "json", "arrow", "avro"];

/// The files to delete once `written` are published. It fails if there are any and the statement did not allow that.
pub(super) async fn replaced_files(
    target: &Target,
    written: &[Path],
    store: &dyn ObjectStore,
) -> Result<Vec<Path>> {
    let root = target.url.prefix();
    let folders: HashSet<Path> = match (target.layout, target.existing) {
        (Layout::File, _) | (_, Existing::Append) => return Ok(Vec::new()),
        (Layout::Folder, _) => [root.clone()].into(),
        (Layout::Partitions, _) => written.iter().filter_map(Path::parent).collect(),
    };
    let above: HashSet<Path> =
        folders.iter().flat_map(|folder| std::iter::successors(folder.parent(), Path::parent)).collect();
    let (mut replaced, mut pending) = (Vec::new(), vec![(root.clone(), false)]);
    while let Some((folder, is_within)) = pending.pop() {
        let is_within = is_within || folders.contains(&folder);
        if !is_within && !above.contains(&folder) {
            continue;
        }
        let (files, partitions) = contents(&folder, store).await?;
        replaced.extend(files.into_iter().filter(|_| is_within));
        pending.extend(partitions.into_iter().map(|inner| (inner, is_within)));
    }
    match replaced.first().map(|file| within(root, file)) {
        Some(example) if target.existing == Existing::Refuse => exec_err!(
            "COPY: '{}' already has files, such as {example}; add OPTIONS (overwrite true) to replace them, \
             or OPTIONS (append true) to add to them",
            target.name
        ),
        _ => Ok(replaced),
    }
}

/// Fails if the `written` files would not be read as one table with the files that stay.
pub(super) async fn check_fit(
    target: &Target,
    written: &[Path],
    replaced: &[Path],
    store: &dyn ObjectStore,
) -> Result<()> {
    let (root, name) = (target.url.prefix(), &target.name);
    let Some(new) = written.first().filter(|_| target.layout != Layout::File) else { return Ok(()) };
    if let Some(table) = target.table() {
        if target.url.contains(new, true) && new.as_ref().ends_with(&table.options().file_extension) {
            return Ok(());
        }
        return exec_err!(
            "INSERT: the table would not read a new file such as {}; insert into its folder",
            within(root, new)
        );
    }
    // The first folder that keeps files stands for the whole table.
    let (replaced, mut pending): (HashSet<&Path>, _) = (replaced.iter().collect(), vec![root.clone()]);
    while let Some(folder) = pending.pop() {
        let (mut files, partitions) = contents(&folder, store).await?;
        files.retain(|file| !replaced.contains(file));
        let Some(old) = files.first().map(|file| within(root, file)) else {
            pending.extend(partitions);
            continue;
        };
        let difference = if partition_columns(&old) != partition_columns(&within(root, new)) {
            "with other partition columns"
        } else if files.iter().all(|file| format_of(file) != format_of(new)) {
            "in another format"
        } else {
            break;
        };
        return exec_err!(
            "COPY: '{name}' has files {difference}, such as {old}; write to another folder, or empty this one first"
        );
    }
    Ok(())
}

/// The table files and the partitions that are directly in `folder`.
async fn contents(folder: &Path, store: &dyn ObjectStore) -> Result<(Vec<Path>, Vec<Path>)> {
    let listing = store.list_with_delimiter(Some(folder)).await?;
    let files = listing.objects.into_iter().map(|file| file.location).filter(is_table_file);
    let is_partition = |folder: &Path| folder.filename().is_some_and(|name| name.contains('='));
    Ok((files.collect(), listing.common_prefixes.into_iter().filter(is_partition).collect()))
}

fn within(root: &Path, file: &Path) -> Path {
    file.prefix_match(root).into_iter().flatten().collect()
}

fn partition_columns(file: &Path) -> Vec<&str> {
    let folders = file.as_ref().rsplit('/').skip(1);
    folders.filter_map(|folder| Some(folder.split_once('=')?.0)).collect()
}

/// The extensions of a file's format and of its compression.
fn format_of(file: &Path) -> Option<(String, Option<String>)> {
    ListingTableConfig::infer_file_extension_and_compression_type(file.filename()?).ok()
}

fn is_table_file(file: &Path) -> bool {
    let is_known = |(format, _): (String, _)| TABLE_FORMATS.contains(&format.to_ascii_lowercase().as_str());
    !is_hidden(file) && format_of(file).is_some_and(is_known)
}
