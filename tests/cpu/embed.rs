//! How often `embed` runs, and on how many threads. `sqllogictests/cpu/embed.slt` checks its results.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use futures::TryStreamExt;

use crate::support::fixtures::write_mean_model;
use crate::support::session::{Session, cells};

#[tokio::test(flavor = "multi_thread")]
async fn a_constant_text_is_embedded_once_for_a_query() {
    let session = Session::on("cpu").await;
    session
        .run("CREATE TABLE docs AS SELECT id, expected AS v FROM 'models/expected/tiny_encoder.parquet'")
        .await;
    session.run("CREATE TABLE asked AS VALUES ('refund policy')").await;
    session.set("datafusion.execution.batch_size", 2).await;
    let search = |text| {
        let distance = format!("cosine_distance(v, embed('models/tiny_encoder', {text}))");
        format!("SELECT id, {distance} + 1 FROM docs WHERE {distance} < 5 ORDER BY {distance}, id LIMIT 3")
    };
    session.run(&format!("PREPARE search(VARCHAR) AS {}", search("$1"))).await;
    let queries = [
        search("'refund policy'"),
        search("'refund ' || lower('POLICY')"),
        search("(SELECT max(column1) FROM asked)"),
        "EXECUTE search('refund policy')".to_owned(),
    ];
    let mut results = Vec::new();
    for sql in &queries {
        results.push(session.rows(sql).await);
        assert_eq!(session.number("SELECT rows_scored FROM predict_models()").await, results.len(), "{sql}");
    }
    assert!(results.iter().all(|rows| rows.len() == 3 && *rows == results[0]), "{results:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_batch_for_a_heavy_model_is_spread_over_threads_as_memory_allows() {
    let session = Session::on("cpu").await;
    write_mean_model(&session.folder.path().join("heavy"), &[1, 2048, 2048, 1]);
    session.set("datafusion.optimizer.enable_round_robin_repartition", false).await;
    let arena = session.number("SELECT arena_bytes FROM model_info('$TMP/heavy')").await;
    let expected: Vec<[String; 1]> = (0..1000).map(|value| [format!("{value}.0")]).collect();
    for (room, arenas) in [(3 * arena, 2), (arena * 3 / 2, 1)] {
        let plan = session.plan("SELECT predict_value('$TMP/heavy', value) FROM range(1000)").await.unwrap();
        let pool = Arc::new(GreedyMemoryPool::new(room));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool) as _).build_arc().unwrap();
        let context = TaskContext::from(&session.ctx).with_runtime(runtime);
        let mut stream = plan.execute(0, Arc::new(context)).unwrap();
        assert_eq!(cells(&[stream.try_next().await.unwrap().unwrap()]), expected);
        assert_eq!(pool.reserved() / arena, arenas);
    }
}
