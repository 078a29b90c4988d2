//! Decides which of a folder's files a write is in conflict with, or replaces.

use std::collections::HashSet;

use datafusion::common::exec_err;
use datafusion::datasource::listing::ListingTableConfig;
use datafusion::error::Result;
use object_store::ObjectStore;
use object_store::path::Path;

use super::{Existing, Layout, Target};

/// Other files, such as a README or a `_SUCCESS`, are no part of the table and are always left alone.
const TABLE_FORMATS: [&str; 5] = ["parquet", "csv", "json", "arrow", "avro"];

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
    // Files above a written partition, or in deeper partitions within it, hold the same rows in another layout.
    let above: HashSet<Path> =
        folders.iter().flat_map(|folder| std::iter::successors(folder.parent(), Path::parent)).collect();
    let (mut replaced, mut pending) = (Vec::new(), vec![(root.clone(), false)]);
    while let Some((folder, is_within)) = pending.pop() {
        let is_within = is_within || folders.contains(&folder);
        if !is_within && !above.contains(&folder) {
            continue;
        }
        let listing = store.list_with_delimiter(Some(&folder)).await?;
        replaced.extend(listing.objects.into_iter().map(|file| file.location).filter(is_table_file));
        let is_partition = |folder: &Path| folder.filename().is_some_and(|name| name.contains('='));
        pending
            .extend(listing.common_prefixes.into_iter().filter(is_partition).map(|inner| (inner, is_within)));
    }
    match replaced.first().and_then(|file| file.prefix_match(root)).map(Path::from_iter) {
        Some(example) if target.existing == Existing::Refuse => exec_err!(
            "COPY: '{}' already has files, such as {example}; add OPTIONS (overwrite true) to replace them, \
             or OPTIONS (append true) to add to them",
            target.name
        ),
        _ => Ok(replaced),
    }
}

fn is_table_file(file: &Path) -> bool {
    let name = file.filename().filter(|name| !name.starts_with(['.', '_']));
    let format =
        name.and_then(|name| ListingTableConfig::infer_file_extension_and_compression_type(name).ok());
    format.is_some_and(|(format, _)| TABLE_FORMATS.contains(&format.to_ascii_lowercase().as_str()))
}
