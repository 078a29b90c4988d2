//! Runs trained models and vector search inside [DataFusion](datafusion) SQL.
//!
//! ```
//! use datafusion::prelude::*;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_predict::register(&ctx)?;
//!
//! ctx.register_parquet("tumours", "models/data/breast_cancer.parquet", Default::default()).await?;
//! let sql = "SELECT id, predict_value('models/scorer.safetensors', features) AS risk
//!            FROM tumours ORDER BY risk DESC NULLS LAST LIMIT 10";
//! assert_eq!(ctx.sql(sql).await?.count().await?, 10);
//! # Ok(()) }
//! ```
//!
//! An [`Engine`] owns the loaded models and the devices; several contexts can share one. A program that has no
//! context of its own can run its statements in a [`Session`].
#![forbid(unsafe_code)]

// The modules are layers, in this order: each may use only those before it. The blank lines keep rustfmt from sorting them.
mod error;

mod threads;

mod forward;

mod settings;

mod plans;

mod boundary;

mod devices;

mod remote;

mod index_cache;

mod engine;

mod builder;

mod functions;

mod csv;

mod text_files;

mod parquet;

mod index;

mod physical_plan;

mod upstream;

mod optimizer;

mod install;

mod model;

pub mod expr_fn;

#[cfg(feature = "proto")]
pub mod proto;

mod session;

#[cfg(feature = "testing")]
pub mod testing;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use datafusion_predict_runtime::Metric;
pub use datafusion_predict_runtime::{Error, ErrorKind};

pub use builder::EngineBuilder;
pub use engine::Engine;
pub use error::error_message;
use functions::{DistanceUdf, ModelUdf, Reading};
pub use model::Model;
pub use remote::Download;
#[cfg(feature = "stores")]
pub use remote::Stores;
pub use session::{Session, SessionBuilder};
pub use settings::{PredictOptions, parse_size};

/// Adds every function, setting and optimizer rule to `ctx`, on a new [`Engine`], which it returns.
pub fn register(ctx: &SessionContext) -> Result<Engine> {
    let engine = Engine::new();
    engine.register(ctx)?;
    Ok(engine)
}

/// The bare `predict` function, with an engine of its own. See [`Engine::scalar_functions`].
pub fn predict_udf() -> Arc<ScalarUDF> {
    ModelUdf::bare(Reading::Outputs, Engine::new())
}

/// The bare `predict_value` function, with an engine of its own. See [`Engine::scalar_functions`].
pub fn predict_value_udf() -> Arc<ScalarUDF> {
    ModelUdf::bare(Reading::Value, Engine::new())
}

/// The bare `predict_label` function, with an engine of its own. See [`Engine::scalar_functions`].
pub fn predict_label_udf() -> Arc<ScalarUDF> {
    ModelUdf::bare(Reading::Label, Engine::new())
}

/// The bare `embed` function, with an engine of its own. See [`Engine::scalar_functions`].
pub fn embed_udf() -> Arc<ScalarUDF> {
    ModelUdf::bare(Reading::Embedding, Engine::new())
}

/// The `l2_distance` function.
pub fn l2_distance_udf() -> Arc<ScalarUDF> {
    DistanceUdf::of(Metric::L2)
}

/// The `cosine_distance` function, which replaces DataFusion's own.
pub fn cosine_distance_udf() -> Arc<ScalarUDF> {
    DistanceUdf::of(Metric::Cosine)
}

/// The `inner_product` function and its alias `dot_product`, which replace DataFusion's own.
pub fn inner_product_udf() -> Arc<ScalarUDF> {
    DistanceUdf::of(Metric::InnerProduct)
}
