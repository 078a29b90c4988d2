//! Gives the Parquet scans of a query that calls a model or a distance a faster reader for their vectors.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::PredictOptions;
use crate::parquet::VectorSource;
use crate::physical_plan::questions::{has_lambda, has_physical_calls};
use crate::plans::{Plan, change_parquet_scans};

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
        if !PredictOptions::of(config).optimize || !has_physical_calls(&plan)? || has_lambda(&plan)? {
            return Ok(plan);
        }
        change_parquet_scans(plan, |config, parquet| {
            Ok(VectorSource::replacing(config, parquet)?.map(|source| {
                let mut config = config.clone();
                config.file_source = Arc::new(source);
                config
            }))
        })
    }
}
