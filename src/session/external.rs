//! Makes `CREATE EXTERNAL TABLE` read files as a quoted path does.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use object_store::ObjectMeta;

use super::files;
use crate::csv::add_delimiter;
use crate::forward::forward_async;
use crate::plans::Location;

/// Finds a CSV table's delimiter, the columns of several files, and the files of a pattern that spans folders. The rest
/// is left to DataFusion's factory.
#[derive(Debug)]
pub(super) struct ExternalTables(pub Arc<dyn TableProviderFactory>);

impl TableProviderFactory for ExternalTables {
    forward_async!(
        create<'a, 'b>(session: &'a dyn Session, table: &'b CreateExternalTable) -> Result<Arc<dyn TableProvider>>
            = ExternalTables::open, for ExternalTables
    );
}

impl ExternalTables {
    async fn open(
        &self,
        session: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let (Some(state), [text], false) =
            (session.as_any().downcast_ref(), &table.locations[..], table.unbounded)
        else {
            return self.0.create(session, table).await;
        };
        let (mut table, mut location) = (table.clone(), Location::parse(text)?);
        location.url = location.url.with_table_ref(table.name.clone());
        let is_inferred = table.schema.fields().is_empty();
        let has_pattern =
            location.pattern.is_some() || (text.contains("://") && location.url.get_glob().is_some());
        let may_have_delimiter = table.file_type.eq_ignore_ascii_case("csv")
            && table.schema.fields().len().checked_sub(table.table_partition_cols.len() + 1) != Some(0);
        let files = if is_inferred || has_pattern || may_have_delimiter {
            location.list(session).await?
        } else {
            Vec::new()
        };
        let is_data = |file: &&ObjectMeta| {
            let name = file.location.filename().unwrap_or_default().to_ascii_lowercase();
            file.size > 0
                && !files::is_left_out(file, &location)
                && (files.len() == 1 || name.contains(".csv"))
        };
        if let Some(file) = files.iter().find(is_data).filter(|_| may_have_delimiter) {
            let store = session.runtime_env().object_store(&location.url)?;
            add_delimiter(&table.file_type, &mut table.options, session, &store, file).await?;
        }
        if has_pattern || (is_inferred && files.len() > 1) {
            return of_files(&table, location, files, state).await;
        }
        self.0.create(session, &table).await
    }
}

async fn of_files(
    table: &CreateExternalTable,
    location: Location,
    files: Vec<ObjectMeta>,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let Some(factory) = state.get_file_format_factory(&table.file_type) else {
        return plan_err!("there is no file format {}", table.file_type);
    };
    let (format, url, partitions) =
        (factory.create(state, &table.options)?, &location.url, &table.table_partition_cols);
    let extension = match format.compression_type() {
        _ if !url.is_collection() || url.get_glob().is_some() || location.pattern.is_some() => String::new(),
        Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
        None => format!(".{}", format.get_ext()),
    };
    let options = ListingOptions::new(format).with_file_extension(extension);
    let mut options =
        files::with_partitions(options.with_file_sort_order(table.order_exprs.clone()), partitions.clone());
    if location.pattern.is_none() {
        options.validate_partitions(state, url).await?;
    } else if !files::common_partitions(&location, &files).starts_with(partitions) {
        return plan_err!(
            "not every file of the pattern is in folders for the partitions {}",
            partitions.join(", ")
        );
    }
    let config = if !table.schema.fields().is_empty() {
        let schema = table.schema.as_arrow();
        for (name, data_type) in &mut options.table_partition_cols {
            *data_type = schema.field_with_name(name)?.data_type().clone();
        }
        let in_files = Vec::from_iter(
            (0..schema.fields().len()).filter(|&at| !partitions.contains(schema.field(at).name())),
        );
        ListingTableConfig::new(url.clone())
            .with_listing_options(options)
            .with_schema(schema.project(&in_files)?.into())
    } else if files.is_empty() {
        return plan_err!("no file matches {}, so the table must declare its columns", table.locations[0]);
    } else {
        let infers =
            partitions.is_empty() && state.config_options().execution.listing_table_factory_infer_partitions;
        files::configure(&location, options, files, infers, state).await?
    };
    let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
    Ok(location.select(
        ListingTable::try_new(config)?.with_cache(statistics).with_definition(table.definition.clone()),
    ))
}
