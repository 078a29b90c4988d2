//! The indexes of all of a session's tables: `predict_indexes()` and `DROP INDEX`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{TableReference, internal_datafusion_err, plan_err};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

use super::files::Files;
use super::folder::{Folder, Index};
use crate::Engine;
use crate::forward::forward_scan;
use crate::functions::live_table::{batch, counts, text};
use crate::functions::no_arguments;
use crate::plans::Plan;

pub(crate) const LIST_FUNCTION: &str = "predict_indexes";

type Table = Arc<dyn TableProvider>;

/// The session's tables that can have an index, by their names.
async fn parquet_tables(engine: &Engine, state: &SessionState) -> Result<BTreeMap<String, (Table, Folder)>> {
    let (defaults, catalogs, mut tables) =
        (&state.config_options().catalog, state.catalog_list(), BTreeMap::new());
    for catalog_name in catalogs.catalog_names() {
        let Some(catalog) = catalogs.catalog(&catalog_name) else { continue };
        for schema_name in catalog.schema_names() {
            let Some(schema) = catalog.schema(&schema_name) else { continue };
            for name in schema.table_names() {
                let Some(table) = schema.table(&name).await? else { continue };
                let name = match (&catalog_name, &schema_name)
                    == (&defaults.default_catalog, &defaults.default_schema)
                {
                    true => name,
                    false => TableReference::full(&*catalog_name, &*schema_name, name).to_string(),
                };
                tables.extend(Folder::of(&*table, state, engine).map(|folder| (name, (table, folder))));
            }
        }
    }
    Ok(tables)
}

/// Deletes the index `name` of `table`, or else of the one table of the session that has it. Says whether it was there.
pub(crate) async fn drop_index(
    (engine, state): (&Engine, &SessionState),
    name: &str,
    table: Option<&dyn TableProvider>,
) -> Result<bool> {
    let folders: BTreeMap<String, Folder> = match table {
        Some(table) => {
            Folder::of(table, state, engine).into_iter().map(|own| (own.location(), own)).collect()
        }
        None => {
            parquet_tables(engine, state).await?.into_values().map(|(_, own)| (own.location(), own)).collect()
        }
    };
    let mut found = Vec::new();
    for folder in folders.values() {
        found.extend(folder.list().await?.remove(name).map(|segments| (folder, segments)));
    }
    if let [(one, _), (other, _), ..] = &found[..] {
        let (one, other) = (one.location(), other.location());
        return plan_err!("DROP INDEX: both {one} and {other} have an index {name}; add ON and the table");
    }
    let Some((folder, segments)) = found.pop() else {
        folders.values().filter(|_| table.is_some()).for_each(|folder| folder.delete_unfinished(name));
        return Ok(false);
    };
    folder.delete_unfinished(name);
    folder.delete(segments).await.map(|()| true)
}

/// The function, and the table that it gives.
#[derive(Clone, Debug)]
pub(crate) struct ListIndexes(pub Engine);

impl TableFunctionImpl for ListIndexes {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Table> {
        no_arguments(LIST_FUNCTION, &call).map(|()| Arc::new(self.clone()) as _)
    }
}

impl TableProvider for ListIndexes {
    fn schema(&self) -> SchemaRef {
        listing(&[]).expect("the columns have one length").schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    forward_scan!(ListIndexes::plan_scan);
}

struct Summary {
    table: String,
    index: Index,
    files: usize,
    /// The rows of each file that it covers.
    covered: Vec<usize>,
}

impl ListIndexes {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Plan> {
        let state = session.as_any().downcast_ref();
        let state = state.ok_or_else(|| internal_datafusion_err!("{LIST_FUNCTION} needs a SessionState"))?;
        let mut summaries = Vec::new();
        for (name, (table, folder)) in parquet_tables(&self.0, state).await? {
            for index in folder.indexes().await? {
                let files =
                    Files::of(&table.scan(state, Some(&Vec::new()), &[], None).await?).map(|own| own.1);
                let (files, schema) = (files.unwrap_or_default(), table.schema());
                let column = index.column().filter(|_| index.damage().is_none());
                let column = column.and_then(|column| schema.field_with_name(column).ok());
                let covered =
                    files.iter().filter_map(|file| Some(index.place(&file.object_meta, column?)?.1.len()));
                summaries.push(Summary {
                    table: name.clone(),
                    files: files.len(),
                    covered: covered.collect(),
                    index,
                });
            }
        }
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![listing(&summaries)?]],
            self.schema(),
            projection.cloned(),
        )?)
    }
}

fn listing(all: &[Summary]) -> Result<RecordBatch> {
    let columns: ArrayRef = Arc::new(StringArray::from_iter(all.iter().map(|own| own.index.column())));
    let bytes = |own: &Summary| own.index.segments.iter().map(|segment| segment.object.size).sum::<u64>();
    batch(vec![
        ("name", text(all.iter().map(|own| &own.index.name))),
        ("table", text(all.iter().map(|own| &own.table))),
        ("column", columns),
        ("files", counts(all.iter().map(|own| own.files))),
        ("stale_files", counts(all.iter().map(|own| own.files - own.covered.len()))),
        ("rows", counts(all.iter().map(|own| own.covered.iter().sum::<usize>()))),
        ("bytes", counts(all.iter().map(bytes))),
    ])
}
