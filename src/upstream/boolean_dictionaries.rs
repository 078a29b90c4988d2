//! The Parquet reader panics on a column that was saved as a dictionary of booleans, as a pandas category of them is.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;

use crate::physical_plan::{Plan, change_parquet_scans};

/// Refuses a plan that reads such a column.
pub(super) fn refusing_them(plan: Plan, rule: &dyn Fn(Plan) -> Result<Plan>) -> Result<Plan> {
    rule(change_parquet_scans(plan, |config, source| {
        for field in config.file_schema().fields() {
            if !matches!(field.data_type(), DataType::Dictionary(_, values) if **values == DataType::Boolean)
            {
                continue;
            }
            let exprs = source.projection().into_iter().flat_map(|projection| projection.expr_iter());
            let mut read = exprs.chain(source.filter()).flat_map(|expr| collect_columns(&expr));
            if read.any(|column| column.name() == field.name()) {
                return plan_err!(
                    "the column {} is a category of booleans, which cannot be read from Parquet; \
                     leave it out, or save it as plain booleans with astype('boolean')",
                    field.name()
                );
            }
        }
        Ok(None)
    })?)
}
