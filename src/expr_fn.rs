//! The functions as [`Expr`] builders, for the DataFrame API.
//!
//! ```
//! use datafusion::prelude::{SessionContext, col};
//! use datafusion_predict::expr_fn::predict_label;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! let engine = datafusion_predict::register(&ctx)?;
//! let species = predict_label(&engine, "models/iris.safetensors", [col("features")]);
//! let flowers = ctx.read_parquet("models/data/iris.parquet", Default::default()).await?;
//! assert_eq!(flowers.select([species])?.distinct()?.count().await?, 3);
//! # Ok(()) }
//! ```

use datafusion::prelude::{Expr, lit};
use datafusion_predict_runtime::Metric;

use crate::Engine;
use crate::functions::{CosineSimilarity, DistanceUdf, Evaluation, ModelUdf, Reading, ToVector, VectorAvg};

/// `predict(model, features...)`, on models that `engine` loads.
pub fn predict(engine: &Engine, model: &str, features: impl IntoIterator<Item = Expr>) -> Expr {
    call(Reading::Outputs, engine, model, features)
}

/// `predict_value(model, features...)`, on models that `engine` loads.
pub fn predict_value(engine: &Engine, model: &str, features: impl IntoIterator<Item = Expr>) -> Expr {
    call(Reading::Value, engine, model, features)
}

/// `predict_label(model, features...)`, on models that `engine` loads.
pub fn predict_label(engine: &Engine, model: &str, features: impl IntoIterator<Item = Expr>) -> Expr {
    call(Reading::Label, engine, model, features)
}

/// `predict_contributions(model, features...)`, on models that `engine` loads.
pub fn predict_contributions(engine: &Engine, model: &str, features: impl IntoIterator<Item = Expr>) -> Expr {
    call(Reading::Contributions, engine, model, features)
}

/// `embed(model, text)`, on models that `engine` loads.
pub fn embed(engine: &Engine, model: &str, text: Expr) -> Expr {
    call(Reading::Embedding, engine, model, [text])
}

/// `chunk_text(model, text, sizes...)`, on models that `engine` loads. `sizes` is empty, or has the most tokens of a
/// piece, and then perhaps the overlap.
pub fn chunk_text(engine: &Engine, model: &str, text: Expr, sizes: impl IntoIterator<Item = Expr>) -> Expr {
    call(Reading::Chunks, engine, model, [text].into_iter().chain(sizes))
}

/// `l2_distance(a, b)`
pub fn l2_distance(a: Expr, b: Expr) -> Expr {
    DistanceUdf::of(Metric::L2).call(vec![a, b])
}

/// `cosine_distance(a, b)`
pub fn cosine_distance(a: Expr, b: Expr) -> Expr {
    DistanceUdf::of(Metric::Cosine).call(vec![a, b])
}

/// `inner_product(a, b)`
pub fn inner_product(a: Expr, b: Expr) -> Expr {
    DistanceUdf::of(Metric::InnerProduct).call(vec![a, b])
}

/// `cosine_similarity(a, b)`
pub fn cosine_similarity(a: Expr, b: Expr) -> Expr {
    CosineSimilarity::function().call(vec![a, b])
}

/// `to_vector(value)`
pub fn to_vector(value: Expr) -> Expr {
    ToVector::function().call(vec![value])
}

/// The aggregate `vector_avg(vector)`
pub fn vector_avg(vector: Expr) -> Expr {
    VectorAvg::function().call(vec![vector])
}

/// The aggregate `roc_auc(label, score)`
pub fn roc_auc(label: Expr, score: Expr) -> Expr {
    Evaluation::roc_auc().call(vec![label, score])
}

/// The aggregate `log_loss(label, probability)`
pub fn log_loss(label: Expr, probability: Expr) -> Expr {
    Evaluation::log_loss().call(vec![label, probability])
}

fn call(reading: Reading, engine: &Engine, model: &str, features: impl IntoIterator<Item = Expr>) -> Expr {
    ModelUdf::unbound(reading, engine.clone()).call([lit(model)].into_iter().chain(features).collect())
}
