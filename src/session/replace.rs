//! Creates a table aside, and only then gives it its name. DataFusion drops the table that it replaces first.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider,
};
use datafusion::common::{TableReference, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;

/// Runs `CREATE TABLE` or `CREATE EXTERNAL TABLE`.
pub(super) async fn create_table(context: &SessionContext, statement: DdlStatement) -> Result<()> {
    let (name, replaces) = match &statement {
        DdlStatement::CreateMemoryTable(table) => {
            (table.name.clone(), table.or_replace && !table.if_not_exists)
        }
        DdlStatement::CreateExternalTable(table) => {
            (table.name.clone(), table.or_replace && !table.if_not_exists)
        }
        other => return internal_err!("{} creates no table", other.name()),
    };
    if !replaces || !context.table_exist(name.clone())? {
        return create(context, statement).await;
    }
    let aside = with_empty_catalog(context, &name)?;
    create(&aside, statement).await?;
    let table = aside.table_provider(name.clone()).await?;
    context.deregister_table(name.clone())?;
    context.register_table(name, table).map(drop)
}

/// A copy of `context` that has no tables, and a schema for `name`. A planned statement already holds its tables.
fn with_empty_catalog(context: &SessionContext, name: &TableReference) -> Result<SessionContext> {
    let mut state = context.state();
    let defaults = &state.config_options().catalog;
    let name = name.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
    let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    catalog.register_schema(&name.schema, Arc::new(MemorySchemaProvider::new()))?;
    catalogs.register_catalog(name.catalog.to_string(), Arc::new(catalog));
    state.register_catalog_list(Arc::new(catalogs));
    Ok(SessionContext::new_with_state(state))
}

async fn create(context: &SessionContext, statement: DdlStatement) -> Result<()> {
    context.execute_logical_plan(LogicalPlan::Ddl(statement)).await.map(drop)
}
