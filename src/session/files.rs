//! Opens a quoted path or URL as a table.
//!
//! DataFusion's `enable_url_table` would take any unknown name for a path, and report every failure as "not found".

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::plan_datafusion_err;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use object_store::ObjectMeta;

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

/// The table of the files at `location`, or `None` if there are none. The first file of a known format decides which.
pub(super) async fn open(location: &str, state: &SessionState) -> Result<Option<ListingTable>> {
    let url = ListingTableUrl::parse(location)?;
    let store = state.runtime_env().object_store(&url)?;
    let mut files: Vec<ObjectMeta> =
        url.list_all_files(state, store.as_ref(), "").await?.try_collect().await?;
    files.sort_by(|a, b| a.location.cmp(&b.location));
    let Some(first) = files.first() else { return Ok(None) };
    let unknown =
        || plan_datafusion_err!("{} is not a Parquet, CSV, JSON or Arrow file by its name", first.location);
    let options = files.iter().find_map(|file| options_for(file, state)).ok_or_else(unknown)??;
    files.retain(|file| file.size > 0 && file.location.as_ref().ends_with(&options.file_extension));
    let schema = common_schema(options.format.as_ref(), state, &store, &files).await?;
    let config = ListingTableConfig::new(url).with_listing_options(options).with_schema(schema);
    ListingTable::try_new(config.infer_partitions_from_path(state).await?).map(Some)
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
