//! Scores a table inside your own DataFusion program. From the repository root:
//!
//!     cargo run --example embedding

use datafusion::error::Result;
use datafusion::prelude::{SessionContext, col};
use datafusion_predict::expr_fn::predict_value;

const MODEL: &str = "models/scorer.safetensors";

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    let engine = datafusion_predict::register(&ctx)?;
    ctx.register_parquet("tumours", "models/data/breast_cancer.parquet", Default::default()).await?;

    // In SQL: how often the model's class is the diagnosis.
    let sql = format!(
        "SELECT target, predict_label('{MODEL}', features) AS predicted, count(*) AS tumours
         FROM tumours GROUP BY target, predicted ORDER BY target, predicted"
    );
    ctx.sql(&sql).await?.show().await?;

    // With the DataFrame API: the five lowest risks.
    let risk = predict_value(&engine, MODEL, [col("features")]).alias("risk");
    let scored = ctx.table("tumours").await?.select([col("id"), risk])?;
    scored.sort_by(vec![col("risk")])?.show_limit(5).await?;

    // A model that knows its features' names finds them among a frame's columns.
    let patients = ctx.read_parquet("models/data/diabetes.parquet", Default::default()).await?;
    let explained = engine.explain_table("models/diabetes_xgboost.json", patients)?;
    explained
        .select_exprs(&["id", "reasons[1] AS main_reason"])?
        .sort_by(vec![col("id")])?
        .show_limit(2)
        .await?;

    // Each model was loaded once.
    ctx.sql("SELECT model, loads, rows_scored FROM predict_models() ORDER BY model").await?.show().await
}
