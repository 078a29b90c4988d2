//! A small service: two tenants on one engine, each with its own model at the same URL. From the repository root:
//!
//!     cargo run --example service

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_predict::{Engine, Error, ErrorKind};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

const MODEL: &str = "mem://models/risk";
const NETWORK: &str = "models/diabetes.safetensors";
const TREES: &str = "models/diabetes_xgboost.json";

struct Tenant {
    ctx: SessionContext,
    /// It stands for the tenant's bucket.
    store: Arc<InMemory>,
}

impl Tenant {
    async fn new(engine: &Engine, model_file: &str) -> Result<Self> {
        let tenant = Self { ctx: SessionContext::new(), store: Arc::default() };
        tenant.ctx.register_object_store(&"mem://models".parse().expect("a URL"), tenant.store.clone());
        // The tenant's SQL can read no model outside its own store.
        engine.confined_to(["mem://models"])?.register(&tenant.ctx)?;
        tenant.publish(model_file).await?;

        tenant.ctx.register_parquet("patients", "models/data/diabetes.parquet", Default::default()).await?;
        let query = format!(
            "SELECT predicted_value FROM predict_table('{MODEL}', (SELECT * FROM patients)) WHERE id = $1"
        );
        tenant.ctx.sql(&format!("PREPARE risk(BIGINT) AS {query}")).await?;
        Ok(tenant)
    }

    async fn publish(&self, model_file: &str) -> Result<()> {
        self.store.put(&"risk".into(), std::fs::read(model_file)?.into()).await?;
        Ok(())
    }

    async fn risk(&self, patient: i64) -> Result<f64> {
        Ok(first_value(&self.ctx.sql(&format!("EXECUTE risk({patient})")).await?.collect().await?[0]))
    }
}

fn first_value(results: &RecordBatch) -> f64 {
    results["predicted_value"].as_primitive::<Float64Type>().value(0)
}

#[tokio::main]
async fn main() -> Result<()> {
    // No tenant can change this size.
    let engine = Engine::builder().model_cache_size(256 << 20).build()?;
    let (north, south) = (Tenant::new(&engine, NETWORK).await?, Tenant::new(&engine, TREES).await?);
    let (by_network, by_trees) = (north.risk(7).await?, south.risk(7).await?);
    println!("north: {by_network:.2}, south: {by_trees:.2}");
    assert_ne!(by_network, by_trees);

    // A request that needs no SQL goes straight to a model, which keeps its version.
    let model = engine.for_context(&north.ctx)?.model(MODEL).await?;
    let patient = north.ctx.sql("SELECT * FROM patients WHERE id = 7").await?.collect().await?.remove(0);

    // One tenant replaces its model while requests run. Each gets the old version or the new one.
    let requests = futures::future::try_join_all((0..20).map(|_| north.risk(7)));
    let (answers, ()) = tokio::try_join!(requests, north.publish(TREES))?;
    assert!(answers.iter().all(|answer| [by_network, by_trees].contains(answer)));
    println!("north, with its new model: {:.2}", north.risk(7).await?);
    assert_eq!(north.risk(7).await?, by_trees);
    let scores: RecordBatch = model.predict(&patient)?;
    assert_eq!(first_value(&scores), by_network);

    // An error has a kind, from which to choose a status code.
    let refusal =
        south.ctx.sql(&format!("SELECT predict('{NETWORK}', 1)")).await.expect_err("it is confined");
    let status = match Error::find(&refusal).map(Error::kind) {
        Some(ErrorKind::Denied) => 403,
        Some(ErrorKind::Unavailable) => 503,
        _ => 400,
    };
    println!("south, with a model from outside its store: {status}");

    // A model can also come from memory.
    engine.register_model("risk", std::fs::read(TREES)?)?;
    let registered = engine.model("registered://risk").await?;
    assert_eq!(first_value(&registered.predict(&patient)?), by_trees);
    Ok(())
}
