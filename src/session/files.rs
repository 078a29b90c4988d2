//! Opens a quoted path or URL as a table.
//!
//! DataFusion's `enable_url_table` would take any unknown name for a path, and report every failure as "not found".

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::upstream::csv_headers;
use crate::upstream::list_types::common_schema;

/// Makes each of `names` that is not a table already, and that names files, a table of this copy of the state.
pub(super) async fn add_to_catalog(names: BTreeSet<String>, state: &mut SessionState) {
    let mut opened = HashMap::new();
    for name in names {
        let schema = state.schema_for_ref(datafusion::common::TableReference::bare(name.as_str()));
        if schema.is_ok_and(|schema| schema.table_exist(&name)) {
            continue;
        }
        let table = match open(&name, state).await {
            Ok(Some(table)) => Ok(Arc::new(table) as Arc<dyn TableProvider>),
            Ok(None) => continue,
            Err(cause) => Err(format!("{name}: {}", cause.message())),
        };
        opened.insert(name, table);
    }
    if !opened.is_empty() {
        let catalogs = DynamicFileCatalog::new(Arc::clone(state.catalog_list()), Arc::new(Opened(opened)));
        state.register_catalog_list(Arc::new(catalogs));
    }
}

/// A failure is reported only if the planner asks for the table: the name may be a common table expression's.
#[derive(Debug)]
struct Opened(HashMap<String, Result<Arc<dyn TableProvider>, String>>);

#[async_trait]
impl UrlTableFactory for Opened {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.0.get(name).cloned().transpose().map_err(DataFusionError::Plan)
    }
}

/// The table of the files at `location`, or `None` if there are none. Their names give the format.
async fn open(location: &str, state: &SessionState) -> Result<Option<ListingTable>> {
    let url = ListingTableUrl::parse(location)?;
    let files = list(&url, state).await?;
    let Some(first) = files.first() else { return Ok(None) };
    let visible = files.iter().filter(|file| !is_left_out(file, &url));
    let mut formats = visible.filter_map(|file| options_for(file, state));
    let unknown =
        || plan_datafusion_err!("{} is not a Parquet, CSV, JSON or Arrow file by its name", first.location);
    let options = formats.next().ok_or_else(unknown)??;
    for other in formats {
        let (one, other) = (&options.file_extension, other?.file_extension);
        if *one != other {
            return plan_err!(
                "it has both .{one} and .{other} files; choose with a pattern such as *.{one}, \
                 or with CREATE EXTERNAL TABLE ... STORED AS"
            );
        }
    }
    ListingTable::try_new(
        configure(url, options, files, state).await?.infer_partitions_from_path(state).await?,
    )
    .map(Some)
}

/// Every file at `url`, in the order of their paths.
pub(super) async fn list(url: &ListingTableUrl, state: &SessionState) -> Result<Vec<ObjectMeta>> {
    let store = state.runtime_env().object_store(url)?;
    let mut files: Vec<ObjectMeta> =
        url.list_all_files(state, store.as_ref(), "").await?.try_collect().await?;
    files.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}

/// Sets up the table of those `files`, listed at `url`, that have the extension of `options`.
pub(super) async fn configure(
    mut url: ListingTableUrl,
    options: ListingOptions,
    mut files: Vec<ObjectMeta>,
    state: &SessionState,
) -> Result<ListingTableConfig> {
    files.retain(|file| file.size > 0 && file.location.as_ref().ends_with(&options.file_extension));
    if files.iter().any(|file| is_left_out(file, &url)) {
        files.retain(|file| !is_hidden(&file.location));
        url = url.with_glob(&format!("[!._]*{}", options.file_extension))?;
    }
    let (format, store) = (options.format.as_ref(), state.runtime_env().object_store(&url)?);
    csv_headers::check(format, state, &store, &files).await?;
    let schema = common_schema(format, state, &store, &files).await?;
    Ok(ListingTableConfig::new(url).with_listing_options(options).with_schema(schema))
}

/// A hidden file is read only if the location names it, or is a pattern.
fn is_left_out(file: &ObjectMeta, url: &ListingTableUrl) -> bool {
    is_hidden(&file.location) && file.location != *url.prefix() && url.get_glob().is_none()
}

/// Whether a file is no part of its folder's table, as pandas and Spark decide it.
pub(super) fn is_hidden(file: &Path) -> bool {
    file.filename().is_some_and(|name| name.starts_with(['.', '_']))
}

/// How to read files such as `file`, if its name has the extension of a known format.
fn options_for(file: &ObjectMeta, state: &SessionState) -> Option<Result<ListingOptions>> {
    let (extension, compression) =
        ListingTableConfig::infer_file_extension_and_compression_type(file.location.filename()?).ok()?;
    let options = compression.iter().map(|name| ("format.compression".to_owned(), name.clone())).collect();
    let format = state.get_file_format_factory(&extension)?.create(state, &options);
    let extension = compression.into_iter().fold(extension, |format, name| format!("{format}.{name}"));
    Some(format.map(|format| ListingOptions::new(format).with_file_extension(extension)))
}
