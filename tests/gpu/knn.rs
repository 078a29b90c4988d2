//! The kNN join with its products on the GPU, against the plain plan on the CPU.

use crate::driver::{
    UNKNOWN_ERROR, assert_no_query_memory, nearest, on_any_gpu, on_simulator, random_vectors,
    register_vectors, strict_session,
};
use crate::support::random::search::random_search;
use crate::support::session::{Outcome, Session};

pub async fn plain_rows(session: &Session, sql: &str) -> Vec<String> {
    session.set("predict.device", "cpu").await;
    session.set("predict.optimize", false).await;
    let rows = session.rows(sql).await;
    session.set("predict.device", "cuda").await;
    session.set("predict.optimize", true).await;
    rows
}

/// A metric of the join alone.
fn of_join(outcome: &Outcome, metric: &str) -> usize {
    let join = outcome.operators().into_iter().find(|node| node.name() == "GpuKnnJoinExec").unwrap();
    join.metrics().unwrap().sum_by_name(metric).unwrap().as_usize()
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
            screened += usize::from(of_join(&outcome, "kernel_launches") > 0);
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

#[test]
fn what_comes_back_follows_the_queries_and_k_and_not_the_rows() {
    const QUERIES: usize = 16;
    on_any_gpu(async || {
        let (session, queries) = (strict_session().await, random_vectors(1, QUERIES, 4));
        register_vectors(&session, "q", queries.clone(), 4);
        // The last rows come ever nearer, so that no cutoff from earlier ones helps.
        let approaching = Vec::from_iter((0..4 * 16_000).map(|at| 17.0 - (at / 4) as f32 / 1000.0));
        for (rows, condition, most_per_result) in [
            (random_vectors(2, 2000, 4), "", 3),
            (random_vectors(3, 40_000, 4), "", 8),
            (random_vectors(3, 40_000, 4), "WHERE d.id + q.id >= 0", 50),
            (approaching, "", 8),
        ] {
            register_vectors(&session, "d", rows.clone(), 4);
            let distance = "l2_distance(q.v, d.v)";
            let sql = format!(
                "SELECT d.id FROM q CROSS JOIN d {condition}
                 QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY {distance}) <= 10 ORDER BY q.id, {distance}"
            );
            let (first, second) = (session.run(&sql).await, session.run(&sql).await);
            let expected = Vec::from_iter(queries.chunks(4).flat_map(|query| nearest(&rows, query, 10)));
            assert!(first.rows() == expected && second.rows() == expected);
            assert_eq!(of_join(&first, "gpu_rows"), rows.len() / 4);
            let downloaded = of_join(&first, "bytes_downloaded");
            assert!(
                downloaded <= most_per_result * QUERIES * 10 * size_of::<u32>(),
                "{downloaded} for {sql}"
            );
            assert!(
                !condition.is_empty()
                    || of_join(&second, "bytes_uploaded") * 20 <= of_join(&first, "bytes_uploaded")
            );
        }
    });
}

#[test]
fn a_threshold_join_downloads_little_more_than_its_pairs() {
    on_any_gpu(async || {
        let session = strict_session().await;
        let (queries, rows) = (random_vectors(1, 16, 2), random_vectors(2, 20_000, 2));
        register_vectors(&session, "q", queries.clone(), 2);
        register_vectors(&session, "d", rows.clone(), 2);
        let outcome = session.run("SELECT count(*) FROM q JOIN d ON l2_distance(q.v, d.v) < 0.02").await;
        let is_near = |a: &[f32], b: &[f32]| f64::from(a[0] - b[0]).hypot((a[1] - b[1]).into()) < 0.02;
        let pairs: usize = queries.chunks(2).map(|a| rows.chunks(2).filter(|b| is_near(a, b)).count()).sum();
        assert_eq!(outcome.rows(), [pairs.to_string()]);
        assert!(outcome.count("GpuKnnJoinExec") == 1 && outcome.metric("gpu_rows") >= 20_000);
        assert!(outcome.metric("bytes_downloaded") <= 3 * pairs * size_of::<u32>() + 2000);
    });
}

#[test]
fn the_candidates_of_an_index_are_screened_on_the_device() {
    on_any_gpu(async || {
        let session = strict_session().await;
        let vector = "[sin(value), cos(value * 3), sin(value * 7)]::FLOAT[3] AS v";
        session
            .run(&format!("COPY (SELECT value AS id, {vector} FROM range(3000)) TO '$TMP/d.parquet'"))
            .await;
        session.run("CREATE EXTERNAL TABLE d STORED AS PARQUET LOCATION '$TMP/d.parquet'").await;
        session.run(&format!("CREATE TABLE q AS SELECT value AS id, {vector} FROM range(5000, 5020)")).await;
        session.engine.create_index(&session.ctx, "by_v", "d", "v").await.unwrap();
        session.set("predict.recall", 0.999).await;
        let sql = "SELECT q.id AS a, d.id AS b FROM q, d
                   QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) <= 3 ORDER BY a, b";
        let outcome = session.run(sql).await;
        assert!((1..300).contains(&outcome.metric("vectors_read")), "{}", outcome.explained());
        assert!(of_join(&outcome, "kernel_launches") > 0);
        assert_eq!(outcome.rows(), plain_rows(&session, sql).await);
        assert_no_query_memory(&session).await;
    });
}
