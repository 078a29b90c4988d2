//! Tenants that each have other models at one URL, and replace them while they query.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use datafusion_predict::Engine;

use crate::support::fixtures::scaled_sum;
use crate::support::tenant::Tenant;
use crate::variable;

const TENANTS: u32 = 16;

/// A tenant's models have its own number of features, and a factor that tells both the tenant and the version.
fn model(tenant: u32, version: u32) -> Vec<u8> {
    scaled_sum(1 + tenant as usize % 3, (version * TENANTS + tenant) as f32)
}

/// Returns the numbers of queries and of versions.
async fn serve(engine: Engine, number: u32, end: Instant) -> [u32; 2] {
    let tenant = Arc::new(Tenant::with_model(&engine, model(number, 0)).await);
    let features = ["one", "0", "0"][..1 + number as usize % 3].join(", ");
    let calls = format!("min(predict_value('$M', {features})), max(predict('$M', {features})[1])");
    let query = format!("SELECT {calls}, predict_value('$M', {}) FROM t", features.replace("one", "1"));
    tenant.rows("SET datafusion.execution.batch_size = 50").await;
    tenant.rows("CREATE TABLE t AS SELECT 1 + 0 * value AS one FROM range(200)").await;
    tenant.rows(&format!("PREPARE p AS {query}")).await;

    let published = Arc::new(AtomicU32::new(0));
    let (writer, written) = (Arc::clone(&tenant), Arc::clone(&published));
    let replacing = tokio::spawn(async move {
        for version in (1..).take_while(|_| Instant::now() < end) {
            tokio::time::sleep(Duration::from_millis((1 + version * 7 % 150).into())).await;
            writer.publish(model(number, version)).await;
            written.store(version, SeqCst);
        }
    });
    let mut queries = 0;
    while Instant::now() < end || queries < 2 {
        let oldest = published.load(SeqCst);
        let answer = tenant.rows(if queries % 2 == 0 { &query } else { "EXECUTE p" }).await.remove(0);
        let is_of = |version| answer == vec![format!("{}.0", version * TENANTS + number); 3].join(" ");
        assert!(
            (oldest..=published.load(SeqCst) + 1).any(is_of),
            "tenant {number} got {answer} after version {oldest}"
        );
        queries += 1;
    }
    replacing.await.unwrap();
    [queries, published.load(SeqCst)]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_answer_is_of_a_current_version_of_the_tenants_own_model() {
    let (engine, end) = (Engine::new(), Instant::now() + Duration::from_secs(variable("SOAK_SECONDS", 20)));
    let tenants = (0..TENANTS).map(|number| tokio::spawn(serve(engine.clone(), number, end)));
    let counts = futures::future::try_join_all(tenants).await.unwrap();
    println!("queries and versions by tenant: {counts:?}");
    assert!(counts.iter().all(|[_, versions]| *versions > 1));
}
