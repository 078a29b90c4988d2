//! Makes `CREATE EXTERNAL TABLE` find the columns of several files as a quoted path does.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use super::files;

/// Leaves to DataFusion's factory a table that declares its columns, or is not several files at one location.
#[derive(Debug)]
pub(super) struct ExternalTables(pub Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ExternalTables {
    async fn create(
        &self,
        session: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if let Some(state) = session.as_any().downcast_ref()
            && let Some(files) = several_files(table, state).await?
        {
            return Ok(Arc::new(files));
        }
        self.0.create(session, table).await
    }
}

async fn several_files(table: &CreateExternalTable, state: &SessionState) -> Result<Option<ListingTable>> {
    let is_inferred = table.schema.fields().is_empty() && !table.unbounded;
    let ([location], Some(factory), true) =
        (&table.locations[..], state.get_file_format_factory(&table.file_type), is_inferred)
    else {
        return Ok(None);
    };
    let url = ListingTableUrl::parse(location)?.with_table_ref(table.name.clone());
    let files = files::list(&url, state).await?;
    if files.len() < 2 {
        return Ok(None);
    }
    let format = factory.create(state, &table.options)?;
    let extension = match format.compression_type() {
        _ if !url.is_collection() || url.get_glob().is_some() => String::new(),
        Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
        None => format!(".{}", format.get_ext()),
    };
    let options = ListingOptions::new(format)
        .with_file_extension(extension)
        .with_file_sort_order(table.order_exprs.clone());
    let mut config = files::configure(url, options, files, state).await?;
    if !table.table_partition_cols.is_empty() {
        let text = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
        let columns = table.table_partition_cols.iter().map(|name| (name.clone(), text.clone())).collect();
        let Some(options) = config.options.take() else { return Ok(None) };
        let options = options.with_table_partition_cols(columns);
        options.validate_partitions(state, &config.table_paths[0]).await?;
        config = config.with_listing_options(options);
    } else if state.config_options().execution.listing_table_factory_infer_partitions {
        config = config.infer_partitions_from_path(state).await?;
    }
    let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
    Ok(Some(ListingTable::try_new(config)?.with_cache(statistics).with_definition(table.definition.clone())))
}
