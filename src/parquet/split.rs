//! Divides a scan's projection between the stock reader and this one.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::error::Result;
use datafusion::functions::core::file_row_index;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::input_file_name::InputFileNameFunc;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};

use super::lists::ListType;
use crate::plans::{ExprRef, columns_of};

pub(super) struct Split {
    /// The columns of the file that are read here.
    pub vectors: SchemaRef,
    /// For each of those, the name of a column and then of the fields of any structs that it lies in.
    pub paths: Vec<Vec<String>>,
    /// For each column of the scan, an expression over `vectors`, or `None` for the stock reader's next column.
    outputs: Vec<Option<ExprRef>>,
    schema: SchemaRef,
}

impl Split {
    /// The split, and a source that reads the rest of what `stock` does and then the row's number. `None` if the scan
    /// reads no vectors, or if the stock reader would have to read them anyway.
    pub fn of(stock: &dyn FileSource) -> Result<Option<(Self, Arc<dyn FileSource>)>> {
        let Some(projection) = stock.projection() else {
            return Ok(None);
        };
        let (table, stored) = (stock.table_schema().table_schema(), stock.table_schema().file_schema());
        let schema = Arc::new(projection.project_schema(table)?);
        let (mut outputs, mut rest, mut paths, mut fields) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (ProjectionExpr { expr, .. }, column) in projection.iter().zip(columns_of(&schema)) {
            let mut reads_others = false;
            let of_vectors = Arc::clone(expr).transform_down(|part| {
                let path = path_of(&part, stored.fields().len());
                let Some(path) =
                    path.filter(|_| part.data_type(table).is_ok_and(|own| ListType::of(&own).is_some()))
                else {
                    reads_others |= part.is::<Column>() || names_the_file(&part);
                    return Ok(Transformed::no(part));
                };
                let (name, index) =
                    (path.join("."), paths.iter().position(|own| *own == path).unwrap_or(paths.len()));
                if index == paths.len() {
                    fields.push(Arc::unwrap_or_clone(part.return_field(table)?).with_name(&name));
                    paths.push(path);
                }
                Ok(Transformed::new(Arc::new(Column::new(&name, index)) as _, true, TreeNodeRecursion::Jump))
            })?;
            match (of_vectors.transformed, reads_others) {
                (true, true) => return Ok(None),
                (true, false) => outputs.push(Some(of_vectors.data)),
                (false, _) => {
                    outputs.push(None);
                    rest.push(column);
                }
            }
        }
        if paths.is_empty() {
            return Ok(None);
        }
        let row_number = ScalarFunctionExpr::try_new(file_row_index(), Vec::new(), &schema, Arc::default())?;
        rest.push(ProjectionExpr::new(Arc::new(row_number), "__predict_row"));

        let split = Self { vectors: Arc::new(Schema::new(fields)), paths, outputs, schema };
        Ok(stock.try_pushdown_projection(&ProjectionExprs::new(rest))?.map(|rest| (split, rest)))
    }

    /// The row numbers in a batch from the source that [`Self::of`] returns.
    pub fn row_numbers(rest: &RecordBatch) -> Result<&[i64]> {
        let numbers = rest.columns().last().and_then(|column| column.as_primitive_opt::<Int64Type>());
        Ok(numbers.ok_or_else(|| internal_datafusion_err!("a Parquet scan gave no row numbers"))?.values())
    }

    /// The batch that the scan as a whole gives.
    pub fn join(&self, rest: &RecordBatch, vectors: Vec<ArrayRef>) -> Result<RecordBatch> {
        let vectors = RecordBatch::try_new(Arc::clone(&self.vectors), vectors)?;
        let mut others = rest.columns().iter().cloned();
        let columns = self.outputs.iter().map(|output| match output {
            Some(expr) => expr.evaluate(&vectors)?.into_array(rest.num_rows()),
            None => {
                others.next().ok_or_else(|| internal_datafusion_err!("a Parquet scan gave too few columns"))
            }
        });
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?)
    }
}

/// The names that lead to `expr`, if it is one of the first `columns` of the table, or a field of a struct there.
fn path_of(expr: &ExprRef, columns: usize) -> Option<Vec<String>> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return (column.index() < columns).then(|| vec![column.name().to_owned()]);
    }
    let call =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.fun().inner().is::<GetFieldFunc>())?;
    let (record, names) = call.args().split_first()?;
    let names =
        names.iter().map(|name| Some(name.downcast_ref::<Literal>()?.value().try_as_str()??.to_owned()));
    path_of(record, columns)?.into_iter().map(Some).chain(names).collect()
}

/// Only the stock reader can evaluate `input_file_name()`.
fn names_the_file(expr: &ExprRef) -> bool {
    expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.fun().inner().is::<InputFileNameFunc>())
}
