//! Gives the Parquet scans of a query that calls a model or a distance a faster reader for their float vectors.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::search::{has_lambda, plan_contains};
use crate::PredictOptions;
use crate::functions::{DistanceUdf, ModelUdf};
use crate::parquet::VectorSource;
use crate::physical_plan::{ExprRef, Plan};

/// The operators that stand for calls, before any is moved to a GPU.
const OPERATORS: [&str; 2] = ["PredictExec", "KnnJoinExec"];

#[derive(Debug)]
pub(super) struct DecodeVectors;

impl PhysicalOptimizerRule for DecodeVectors {
    fn name(&self) -> &str {
        "decode_vectors"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !PredictOptions::of(config).optimize || !has_calls(&plan)? || has_lambda(&plan)? {
            return Ok(plan);
        }
        plan.transform_up(|node| Ok(rewrite_scan(&node)?.map_or(Transformed::no(node), Transformed::yes)))
            .data()
    }
}

fn has_calls(plan: &Plan) -> Result<bool> {
    let is_call = |expr: &ExprRef| {
        let udf = expr.downcast_ref::<ScalarFunctionExpr>().map(|call| call.fun().inner());
        udf.is_some_and(|udf| udf.is::<ModelUdf>() || udf.is::<DistanceUdf>())
    };
    Ok(plan.exists(|node| Ok(OPERATORS.contains(&node.name())))? || plan_contains(plan, is_call)?)
}

fn rewrite_scan(node: &Plan) -> Result<Option<Plan>> {
    let Some(scan) = node.downcast_ref::<DataSourceExec>() else {
        return Ok(None);
    };
    let Some(config) = scan.data_source().downcast_ref::<FileScanConfig>() else {
        return Ok(None);
    };
    Ok(VectorSource::replacing(config)?.map(|source| {
        let mut config = config.clone();
        config.file_source = Arc::new(source);
        Arc::new(scan.clone().with_data_source(Arc::new(config))) as Plan
    }))
}
