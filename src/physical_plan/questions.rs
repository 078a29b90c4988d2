//! Questions about a physical plan.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::functions::core::file_row_index::FileRowIndexFunc;
use datafusion::functions::core::input_file_name::InputFileNameFunc;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::LambdaVariable;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use crate::functions::{DistanceUdf, ModelUdf};
use crate::physical_plan::gpu::DeviceToHostExec;
use crate::physical_plan::{KnnJoinExec, PredictExec};
use crate::plans::{ExprRef, Plan};

/// The values in a list whose type does not say.
pub(crate) const ASSUMED_WIDTH: usize = 256;

pub(crate) fn contains(expr: &ExprRef, test: impl Fn(&ExprRef) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

pub(crate) fn plan_contains(plan: &Plan, test: impl Fn(&ExprRef) -> bool) -> Result<bool> {
    use TreeNodeRecursion::{Continue, Stop};
    let mut visit = |expr: &ExprRef| Ok(if contains(expr, &test) { Stop } else { Continue });
    plan.exists(|node| Ok(node.apply_expressions(&mut visit)? == Stop))
}

/// Whether the plan has a call of a model or a distance, as a function or as an operator.
pub(crate) fn has_physical_calls(plan: &Plan) -> Result<bool> {
    let is_call = |expr: &ExprRef| {
        let udf = expr.downcast_ref::<ScalarFunctionExpr>().map(|call| call.fun().inner());
        udf.is_some_and(|udf| udf.is::<ModelUdf>() || udf.is::<DistanceUdf>())
    };
    let is_operator = |node: &Plan| {
        Ok(node.is::<PredictExec>() || node.is::<KnnJoinExec>() || node.is::<DeviceToHostExec>())
    };
    Ok(plan.exists(is_operator)? || plan_contains(plan, is_call)?)
}

/// Whether the plan has a lambda, which numbers its variables after its input's columns.
pub(crate) fn has_lambda(plan: &Plan) -> Result<bool> {
    plan_contains(plan, |part| part.is::<LambdaVariable>())
}

/// Whether the plan has an expression that fails if a rule puts an operator below it.
pub(crate) fn must_keep_shape(plan: &Plan) -> Result<bool> {
    let is_for_scan =
        |part: &ExprRef| part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| needs_scan(call.fun()));
    Ok(has_lambda(plan)? || plan_contains(plan, is_for_scan)?)
}

/// Only a scan can evaluate these.
pub(crate) fn needs_scan(function: &ScalarUDF) -> bool {
    function.inner().is::<InputFileNameFunc>() || function.inner().is::<FileRowIndexFunc>()
}

pub(crate) fn estimated_rows(plan: &Plan) -> Result<Option<usize>> {
    Ok(StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?.num_rows.get_value().copied())
}

/// DataFusion's estimate of the rows, or else a guess from the size of the files or the inputs.
pub(crate) fn likely_rows(plan: &Plan) -> Result<Option<usize>> {
    estimated_rows(plan)?.map_or_else(|| guessed_rows(plan), |rows| Ok(Some(rows)))
}

/// The rows of a plan of which DataFusion has no estimate.
pub(crate) fn guessed_rows(plan: &Plan) -> Result<Option<usize>> {
    let files = plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.data_source().downcast_ref());
    let rows = match files {
        Some(files) => Some(rows_in(files)),
        None if plan.is::<UnnestExec>() => None,
        None => {
            let inputs: Result<Option<Vec<usize>>> = plan.children().into_iter().map(likely_rows).collect();
            let pairs_all = plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>();
            inputs?.and_then(|inputs| {
                inputs.into_iter().reduce(if pairs_all { usize::saturating_mul } else { usize::max })
            })
        }
    };
    Ok(rows.into_iter().chain(plan.fetch()).min())
}

/// Takes each value to have a usual length, in a format such as CSV.
fn rows_in(scan: &FileScanConfig) -> usize {
    const NUMBER_BYTES: usize = 8;
    const TEXT_BYTES: usize = 64;
    let value_bytes = |data_type: &DataType| match data_type {
        _ if data_type.is_string() => TEXT_BYTES,
        _ if data_type.is_list() => ASSUMED_WIDTH * NUMBER_BYTES,
        _ => NUMBER_BYTES,
    };
    let row_bytes: usize =
        scan.file_schema().fields().iter().map(|field| value_bytes(field.data_type())).sum();
    let bytes: u64 =
        scan.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.effective_size()).sum();
    usize::try_from(bytes).unwrap_or(usize::MAX).div_ceil(row_bytes.max(1))
}
