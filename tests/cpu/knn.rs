//! `KnnJoinExec`, against the plain plan, which builds every pair.

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::rewrites::rewritten;
use crate::support::random::search::{Cloud, random_search, register};
use crate::support::session::Session;

#[tokio::test(flavor = "multi_thread")]
async fn random_searches_give_the_rows_of_the_plain_plan() {
    let session = Session::on("cpu").await;
    let mut found = 0;
    for seed in 0..70 {
        let sql = random_search(&session, seed).await;
        let (outcome, _) = rewritten(&session, &sql).await;
        assert_eq!(outcome.count("KnnJoinExec"), 1, "{sql}\n{}", outcome.explained());
        found += outcome.rows().len();
    }
    assert!(found > 2000, "{found}");
}

const NEAREST: &str = "SELECT q.id, d.id FROM q CROSS JOIN d
                       QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) <= 2";

#[tokio::test(flavor = "multi_thread")]
async fn few_pairs_are_measured_and_memory_does_not_grow_with_the_rows() {
    let session = Session::on("cpu").await;
    session.run("CREATE TABLE q AS SELECT value AS id, [10000, 10000 + value * 1000.25]::FLOAT[] AS v FROM range(8)").await;
    // Each row is nearer to every query than those before it, so all of them are kept for a while.
    let rows = |order| {
        format!(
            "SELECT value AS id, [10000, {order}]::FLOAT[] AS v, repeat('x', 400) || value AS t FROM range(40000)"
        )
    };
    session.run(&format!("CREATE VIEW d AS {}", rows("value - 30000"))).await;
    session.set("datafusion.execution.batch_size", 1024).await;
    session.set("datafusion.execution.sort_spill_reservation_bytes", 0).await;
    session.set("datafusion.execution.target_partitions", 1).await;
    session.set("datafusion.runtime.memory_limit", "5M").await;
    let outcome = session.run(&NEAREST.replace("d.id FROM", "d.id, length(t) FROM")).await;
    assert!(outcome.rows().iter().all(|row| row.ends_with(" 39999 405") || row.ends_with(" 39998 405")));
    assert_eq!(outcome.rows().len(), 16);
    drop(outcome);
    assert_eq!(session.ctx.runtime_env().memory_pool.reserved(), 0);

    session.run(&format!("CREATE OR REPLACE VIEW d AS {}", rows("value * 7919 % 40000"))).await;
    let measured = session.run(NEAREST).await.metric("pairs_measured");
    assert!((16..2000).contains(&measured), "{measured}");

    session.set("datafusion.runtime.memory_limit", "2K").await;
    session.assert_error(NEAREST, "KnnJoinExec").await;
}

#[tokio::test]
async fn vectors_of_unequal_length_fail_only_if_they_meet() {
    let session = Session::on("cpu").await;
    session.run("CREATE TABLE q (id INT, v FLOAT[]) AS VALUES (1, [10000, 10000])").await;
    session
        .run(
            "CREATE TABLE d (id INT, v FLOAT[]) AS VALUES (1, [0]), (2, [10000, 10001]), (3, [10000, 10000])",
        )
        .await;
    session.assert_error(NEAREST, "l2_distance: the vectors must have the same length").await;
    let (outcome, _) =
        rewritten(&session, &(NEAREST.replace("CROSS JOIN d", "JOIN d ON q.id <> d.id") + " ORDER BY 2"))
            .await;
    assert_eq!((outcome.rows().join(", "), outcome.count("KnnJoinExec")), ("1 2, 1 3".to_owned(), 1));
}

#[tokio::test]
async fn other_rankings_keep_the_plain_plan() {
    let (session, rng) = (Session::on("cpu").await, &mut StdRng::seed_from_u64(0));
    for name in ["q", "d"] {
        register(&session, name, 5, Cloud { width: 2, centre: 0.0, spread: 1.0, awkward: 0.0 }, rng);
    }
    for (old, new) in [
        ("row_number", "dense_rank"),
        ("<= 2", ">= 2"),
        ("BY q.id", "BY q.id + d.g"),
        ("d.v))", "d.v), q.id + d.id)"),
        ("CROSS JOIN d", "FULL JOIN d ON q.g = d.g"),
        ("<= 2", "<= 2 AND count(*) OVER (PARTITION BY q.id) > 3"),
    ] {
        assert_eq!(session.run(&NEAREST.replace(old, new)).await.count("KnnJoinExec"), 0, "{new}");
    }
}

/// pandas gives a category's codes 8 bits, and each batch has a dictionary of its own.
#[tokio::test(flavor = "multi_thread")]
async fn a_category_with_nearly_as_many_values_as_its_codes_hold_is_carried() {
    let session = Session::on("cpu").await;
    session.set("datafusion.execution.batch_size", 500).await;
    for (name, rows) in [("q", 1200), ("d", 3000)] {
        let columns = "value AS id, arrow_cast('c' || (value * 7 % 120), 'Dictionary(Int8, Utf8)') AS s, [value % 97]::FLOAT[] AS v";
        session.run(&format!("CREATE TABLE {name} AS SELECT {columns} FROM range({rows})")).await;
    }
    let sql = NEAREST.replace("CROSS JOIN d", "JOIN d ON q.s = d.s");
    let outcome = session
        .run(&format!("SELECT count(*) FROM ({})", sql.replace("d.id FROM", "d.id AS other FROM")))
        .await;
    assert_eq!((outcome.rows(), outcome.count("KnnJoinExec")), (vec!["2400".to_owned()], 1));
}
