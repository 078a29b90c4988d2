//! Opens a quoted path or URL as a table.
//!
//! DataFusion's `enable_url_table` would take any unknown name for a path, and report every failure as "not found".

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::csv::add_delimiter;
use crate::plans::Location;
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
            Ok(Some(table)) => Ok(table),
            Ok(None) => continue,
            // An error in a CSV file names that file.
            Err(cause) if cause.message().contains(&format!("{}: ", name.trim_start_matches('/'))) => {
                Err(cause.message().into_owned())
            }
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
async fn open(location: &str, state: &SessionState) -> Result<Option<Arc<dyn TableProvider>>> {
    let location = Location::parse(location)?;
    let files = location.list(state).await?;
    let Some(first) = files.first() else { return Ok(None) };
    let visible = files.iter().filter(|file| !is_left_out(file, &location));
    let mut formats = visible.filter_map(|file| Some((file, format_of(file, state)?)));
    let unknown = || {
        plan_datafusion_err!("{} is not a Parquet, CSV, TSV, JSON or Arrow file by its name", first.location)
    };
    let (example, format) = formats.next().ok_or_else(unknown)?;
    if let Some((_, other)) = formats.find(|(_, other)| other.extension() != format.extension()) {
        let (one, other) = (format.extension(), other.extension());
        return plan_err!(
            "it has both .{one} and .{other} files; choose with a pattern such as *.{one}, \
             or with CREATE EXTERNAL TABLE ... STORED AS"
        );
    }
    let mut options =
        format.compression.iter().map(|name| ("format.compression".to_owned(), name.clone())).collect();
    add_delimiter(
        &format.name,
        &mut options,
        state,
        &state.runtime_env().object_store(&location.url)?,
        example,
    )
    .await?;
    let options =
        ListingOptions::new(format.factory.create(state, &options)?).with_file_extension(format.extension());
    let config = configure(&location, options, files, true, state).await?;
    Ok(Some(location.select(ListingTable::try_new(config)?)))
}

/// Sets up the table of those `files`, listed at `location`, that have the extension of `options`.
pub(super) async fn configure(
    location: &Location,
    options: ListingOptions,
    mut files: Vec<ObjectMeta>,
    infers_partitions: bool,
    state: &SessionState,
) -> Result<ListingTableConfig> {
    let mut url = location.url.clone();
    files.retain(|file| file.size > 0 && file.location.as_ref().ends_with(&options.file_extension));
    if files.iter().any(|file| is_left_out(file, location)) {
        files.retain(|file| !is_hidden(&file.location));
        url = url.with_glob(&format!("[!._]*{}", options.file_extension))?;
    }
    let (format, store) = (options.format.as_ref(), state.runtime_env().object_store(&url)?);
    let schema = common_schema(format, state, &store, &files).await?;
    let partitions = match location.pattern {
        Some(_) => common_partitions(location, &files),
        None if infers_partitions => options.infer_partitions(state, &url).await?,
        None => Vec::new(),
    };
    let options = if infers_partitions { with_partitions(options, partitions) } else { options };
    Ok(ListingTableConfig::new(url).with_listing_options(options).with_schema(schema))
}

pub(super) fn with_partitions(options: ListingOptions, names: Vec<String>) -> ListingOptions {
    let text = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
    options.with_table_partition_cols(names.into_iter().map(|name| (name, text.clone())).collect())
}

/// The names of the `name=value` folders that every file's path starts with. DataFusion would skip a file that lacks one.
pub(super) fn common_partitions(location: &Location, files: &[ObjectMeta]) -> Vec<String> {
    let names = |file| {
        let mut folders = location.steps_to(file);
        folders.pop();
        Vec::from_iter(folders.into_iter().map_while(|folder| Some(folder.split_once('=')?.0.to_owned())))
    };
    let common = |a: Vec<String>, b| a.into_iter().zip(b).map_while(|(a, b)| (a == b).then_some(a)).collect();
    files.iter().map(names).reduce(common).unwrap_or_default()
}

/// A hidden file is read only if the location names it, or is a pattern.
pub(super) fn is_left_out(file: &ObjectMeta, Location { url, pattern }: &Location) -> bool {
    is_hidden(&file.location)
        && file.location != *url.prefix()
        && url.get_glob().is_none()
        && pattern.is_none()
}

/// Whether a file is no part of its folder's table, as pandas and Spark decide it.
pub(super) fn is_hidden(file: &Path) -> bool {
    file.filename().is_some_and(|name| name.starts_with(['.', '_']))
}

/// A known format, as a file's name gives it.
struct Format {
    name: String,
    compression: Option<String>,
    factory: Arc<dyn FileFormatFactory>,
}

impl Format {
    fn extension(&self) -> String {
        self.compression.iter().fold(self.name.clone(), |format, name| format!("{format}.{name}"))
    }
}

fn format_of(file: &ObjectMeta, state: &SessionState) -> Option<Format> {
    let (name, compression) =
        ListingTableConfig::infer_file_extension_and_compression_type(file.location.filename()?).ok()?;
    Some(Format { factory: state.get_file_format_factory(&name)?, name, compression })
}
