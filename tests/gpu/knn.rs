//! The kNN join with its products on the GPU, against the plain plan on the CPU.

use crate::driver::{UNKNOWN_ERROR, assert_no_query_memory, on_any_gpu, on_simulator, strict_session};
use crate::support::random::search::random_search;
use crate::support::session::Session;

async fn plain_rows(session: &Session, sql: &str) -> Vec<String> {
    session.set("predict.device", "cpu").await;
    session.set("predict.optimize", false).await;
    let rows = session.rows(sql).await;
    session.set("predict.device", "cuda").await;
    session.set("predict.optimize", true).await;
    rows
}

#[test]
fn random_searches_give_the_rows_of_the_plain_plan() {
    on_any_gpu(async || {
        let (session, mut screened) = (strict_session().await, 0);
        for seed in 100..130 {
            let sql = random_search(&session, seed).await;
            let outcome = session.run(&sql).await;
            assert_eq!(outcome.count("GpuKnnJoinExec"), 1, "{sql}");
            assert_eq!(outcome.rows(), plain_rows(&session, &sql).await, "{sql}\n{}", outcome.explained());
            let join = outcome.operators().into_iter().find(|node| node.name() == "GpuKnnJoinExec").unwrap();
            screened +=
                usize::from(join.metrics().unwrap().sum_by_name("kernel_launches").unwrap().as_usize() > 0);
        }
        assert!(screened > 15, "{screened}");
    });
}

#[test]
fn few_pairs_reach_the_host_and_the_cpu_can_take_over() {
    on_simulator(async |simulator| {
        let session = strict_session().await;
        session
            .run("CREATE TABLE q AS SELECT value AS id, [value * 100.25, 1]::FLOAT[] AS v FROM range(8)")
            .await;
        session.run("CREATE TABLE d AS SELECT value * 7919 % 2000 AS id, [value * 7919 % 2000, 1]::FLOAT[] AS v FROM range(2000)").await;
        let sql = "SELECT d.id FROM q CROSS JOIN d
                   QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.id) = 1 ORDER BY q.id";
        let nearest = ["0", "100", "200", "301", "401", "501", "601", "702"];
        let outcome = session.run(sql).await;
        assert_eq!(outcome.rows(), nearest);
        assert!(outcome.metric("gpu_rows") >= 2000 && outcome.metric("pairs_measured") < 1000);

        session.set("predict.gpu_memory_limit", "16K").await;
        let outcome = session.run(sql).await;
        assert!(outcome.rows() == nearest && outcome.metric("retries") > 0);

        simulator.fail_from_call(30, UNKNOWN_ERROR);
        session.assert_error(sql, "predict.gpu_fallback is false").await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run(sql).await;
        assert!(outcome.rows() == nearest && outcome.metric("fallbacks") > 0);
        simulator.clear_failures();
        assert_no_query_memory(&session).await;
    });
}
