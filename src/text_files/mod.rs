//! `read_text(location)`: a table of text files, with a row for each file.

mod list;
mod source;

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, Statistics, plan_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};

use self::list::TextFile;
pub(crate) use self::source::Source;
use crate::forward::forward_scan;
use crate::functions::calls::is_our_call;
use crate::plans::{Location, Plan};

pub(crate) const NAME: &str = "read_text";
const PATH: &str = "path";

#[derive(Debug)]
pub(crate) struct ReadText;

impl TableFunctionImpl for ReadText {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let written = match call.exprs() {
            [only] => only.as_literal().and_then(|literal| literal.try_as_str()?),
            _ => None,
        };
        let Some(written) = written.filter(|written| !written.is_empty()) else {
            return plan_err!(
                "{NAME}: it takes one string literal: a file, a folder or a pattern such as 'docs/**/*.md'"
            );
        };
        let location = list::locate(written)?;
        let schema =
            Schema::new([PATH, "content"].map(|name| Field::new(name, DataType::Utf8, false)).to_vec());
        Ok(Arc::new(TextFiles { written: written.to_owned(), location, schema: schema.into() }))
    }
}

/// Its files are listed afresh for each scan.
#[derive(Debug)]
struct TextFiles {
    written: String,
    location: Location,
    schema: SchemaRef,
}

/// Whether `table` is one of `read_text`.
#[cfg(feature = "proto")]
pub fn is_text_files(table: &dyn TableProvider) -> bool {
    table.is::<TextFiles>()
}

impl TableProvider for TextFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// A condition on the path alone keeps a file from being read, which matters if that file is not text.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match filter.column_refs().iter().all(|column| column.name == PATH) {
            true if !filter.is_volatile() && !calls_or_queries(filter) => TableProviderFilterPushDown::Exact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    forward_scan!(TextFiles::plan_scan);
}

/// Whether `filter` needs more than a batch of paths to be evaluated.
fn calls_or_queries(filter: &Expr) -> bool {
    let is_query =
        |part: &Expr| matches!(part, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_));
    filter.exists(|part| Ok(is_query(part) || is_our_call(part))).unwrap_or(true)
}

impl TextFiles {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let mut files = list::list(&self.written, &self.location, session).await?;
        if let Some(condition) = conjunction(filters.iter().cloned()) {
            files = self.matching(files, condition, session)?;
        }
        let rows = Precision::Inexact(files.len());
        let file = |(path, object): TextFile| {
            PartitionedFile::new_from_meta(object).with_partition_values(vec![ScalarValue::from(path)])
        };
        let mut groups = FileGroup::from_iter(files.into_iter().map(file))
            .split_files(session.config().target_partitions());
        groups.resize_with(groups.len().max(1), FileGroup::default);

        // The path is a partition column, and a scan has those last.
        let content = Arc::new(self.schema.project(&[1])?);
        let source = Source::new(
            TableSchema::builder(content)
                .with_table_partition_cols(vec![Arc::clone(&self.schema.fields()[0])])
                .build(),
        );
        let columns = projection.map_or(&[0, 1][..], Vec::as_slice).iter().map(|column| 1 - column);
        let statistics = Statistics::new_unknown(source.table_schema().table_schema()).with_num_rows(rows);
        let scan = FileScanConfigBuilder::new(self.location.url.object_store(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(Some(columns.collect()))?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    fn matching(
        &self,
        files: Vec<TextFile>,
        condition: Expr,
        session: &dyn Session,
    ) -> Result<Vec<TextFile>> {
        let schema = Arc::new(self.schema.project(&[0])?);
        let condition = session.create_physical_expr(condition, &DFSchema::try_from(Arc::clone(&schema))?)?;
        let paths = StringArray::from_iter_values(files.iter().map(|(path, _)| path));
        let matches = condition
            .evaluate(&RecordBatch::try_new(schema, vec![Arc::new(paths)])?)?
            .into_array(files.len())?;
        let matches = matches.as_boolean_opt().into_iter().flatten();
        Ok(files.into_iter().zip(matches).filter_map(|(file, is_match)| is_match?.then_some(file)).collect())
    }
}
