//! What the client, the scheduler and the executors must agree on.

use std::fmt::Display;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_predict::proto::PhysicalCodec;
use datafusion_predict::{Engine, PredictOptions};

use crate::Secret;

pub(crate) fn physical_codec(engine: &Engine) -> Arc<PhysicalCodec> {
    Arc::new(PhysicalCodec::new(engine, Arc::new(BallistaPhysicalExtensionCodec::default())))
}

/// What a query's settings are applied to. Ballista drops those that it has no place for.
pub(crate) fn blank_config(secret: &Secret) -> SessionConfig {
    let config = SessionConfig::new_with_ballista().with_option_extension(PredictOptions::default());
    config.with_ballista_override_create_grpc_client_endpoint(secret.for_ballista())
}

pub(crate) fn environment(tables: Option<&Arc<dyn ObjectStoreRegistry>>) -> RuntimeEnvBuilder {
    tables.into_iter().cloned().fold(RuntimeEnvBuilder::new(), RuntimeEnvBuilder::with_object_store_registry)
}

pub(crate) fn from_ballista<T>(outcome: Result<T, impl Display>) -> Result<T> {
    outcome.map_err(|error| DataFusionError::Execution(error.to_string()))
}
