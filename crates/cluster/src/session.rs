//! What the client, the scheduler and the executors must agree on.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_predict::proto::{LogicalCodec, PhysicalCodec};
use datafusion_predict::{Engine, PredictOptions};

pub(crate) fn logical_codec(engine: &Engine) -> Arc<LogicalCodec> {
    Arc::new(LogicalCodec::new(engine, Arc::new(BallistaLogicalExtensionCodec::default())))
}

pub(crate) fn physical_codec(engine: &Engine) -> Arc<PhysicalCodec> {
    Arc::new(PhysicalCodec::new(engine, Arc::new(BallistaPhysicalExtensionCodec::default())))
}

/// What a query's settings are applied to. Ballista drops those that it has no place for.
pub(crate) fn blank_config() -> SessionConfig {
    SessionConfig::new_with_ballista().with_option_extension(PredictOptions::default())
}

pub(crate) fn environment(tables: Option<&Arc<dyn ObjectStoreRegistry>>) -> RuntimeEnvBuilder {
    tables.into_iter().cloned().fold(RuntimeEnvBuilder::new(), RuntimeEnvBuilder::with_object_store_registry)
}

pub(crate) fn from_ballista<T>(outcome: ballista_core::error::Result<T>) -> Result<T> {
    outcome.map_err(|error| DataFusionError::Execution(error.to_string()))
}
