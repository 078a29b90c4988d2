//! Runs SQL as the shell does, and then a test file. From the repository root:
//!
//!     cargo run --example session

use datafusion::error::Result;
use datafusion_predict::testing::Tests;
use datafusion_predict::{Engine, Session, Stores};

#[tokio::main]
async fn main() -> Result<()> {
    let engine = Engine::builder()
        .stores(Stores::from_env())
        .confine_to(["models", "s3://team/models", "hf://sentence-transformers"])
        .build()?;
    let session = Session::new(&engine)?;
    let sql = "SELECT count(*) AS high FROM predict_table($model, 'models/data/diabetes.parquet')
               WHERE predicted_value > 250";
    session.sql_with(sql, [("model", "models/diabetes_xgboost.json".into())]).await?.show().await?;

    let report = Tests::new().run(&session, "examples/models.slt").await?;
    assert!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    session.close().await;
    Ok(())
}
