//! `KnnJoinExec`, against the plain plan, which builds every pair.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, ListArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use datafusion::datasource::MemTable;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::rewrites::rewritten;
use crate::support::session::Session;

/// How the vectors of a table are drawn.
#[derive(Clone, Copy)]
struct Cloud {
    width: usize,
    centre: f64,
    spread: f64,
    /// The share of vectors that are NULL, zero, or have a NULL, a NaN or an infinity.
    awkward: f64,
}

/// `id` repeats in `pair`.
fn register(session: &Session, name: &str, rows: usize, cloud: Cloud, rng: &mut StdRng) {
    let vector = |rng: &mut StdRng| {
        let value = |_| Some(cloud.centre + cloud.spread * f64::from(rng.random_range(-20..20)));
        let mut values: Vec<Option<f64>> = (0..cloud.width).map(value).collect();
        match rng.random_bool(cloud.awkward).then(|| rng.random_range(0..5)) {
            Some(0) => return None,
            Some(1) => values.fill(Some(0.0)),
            Some(odd) => values[0] = [None, Some(f64::NAN), Some(f64::INFINITY)][odd - 2],
            None => {}
        }
        Some(values)
    };
    let vectors: Vec<_> = (0..rows).map(|_| vector(rng)).collect();
    let narrow = |vector: Vec<Option<f64>>| vector.into_iter().map(|value| value.map(|value| value as f32));
    let vectors: ArrayRef = match rng.random_bool(0.25) {
        true => Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(vectors)),
        false => Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(
            vectors.into_iter().map(|v| v.map(narrow)),
        )),
    };
    let groups = (0..rows).map(|_| rng.random_bool(0.9).then(|| rng.random_range(0..3)));
    let columns: [(&str, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("pair", Arc::new(Int64Array::from_iter_values((0..rows as i64).map(|id| id / 2)))),
        ("g", Arc::new(groups.collect::<Int32Array>())),
        (
            "title",
            Arc::new(StringViewArray::from_iter_values((0..rows).map(|id| format!("the title of row {id}")))),
        ),
        ("v", vectors),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut partitions = vec![Vec::new(); 2];
    for start in (0..rows).step_by(70) {
        partitions[start / 70 % 2].push(batch.slice(start, 70.min(rows - start)));
    }
    session.ctx.deregister_table(name).unwrap();
    session
        .ctx
        .register_table(name, Arc::new(MemTable::try_new(batch.schema(), partitions).unwrap()))
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn random_searches_give_the_rows_of_the_plain_plan() {
    let session = Session::on("cpu").await;
    let (mut held_sides, mut found) = ([0; 2], 0);
    for seed in 0..70 {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Far from the origin, a matrix product cancels all of a distance's digits.
        let (centre, spread) =
            *[(0.0, 0.37), (0.0, 1.0), (10_000.0, 0.01), (0.0, 1e-24), (0.0, 1e19)].choose(rng).unwrap();
        let cloud = Cloud {
            width: *[1, 3, 19].choose(rng).unwrap(),
            centre,
            spread,
            awkward: *[0.0, 0.1].choose(rng).unwrap(),
        };
        let (queries, docs) = *[(3, 300), (20, 300), (20, 300), (270, 30), (9, 2)].choose(rng).unwrap();
        register(&session, "q", queries, cloud, rng);
        register(&session, "d", docs, cloud, rng);
        session.set("datafusion.execution.target_partitions", rng.random_range(1..4)).await;
        session.set("datafusion.execution.batch_size", [50, 8192].choose(rng).unwrap()).await;

        let mut pick = |choices: &[&'static str]| *choices.choose(rng).unwrap();
        let join = pick(&[
            "q CROSS JOIN d",
            "d CROSS JOIN q WHERE d.id % 3 > 0 AND q.id > 0",
            "q JOIN d ON q.g = d.g",
            "d JOIN q ON q.g IS NOT DISTINCT FROM d.g",
            "q JOIN d ON q.id <> d.id",
            "q JOIN d ON q.g = d.g AND q.id < d.id",
        ]);
        let distance = format!("{}(q.v, d.v)", pick(&["l2_distance", "cosine_distance", "inner_product"]));
        let order = pick(&["", "", "DESC", "DESC NULLS LAST", "NULLS FIRST"]);
        let rank = format!(
            "row_number() OVER (PARTITION BY {} ORDER BY {distance} {order}, {}, q.id)",
            pick(&["q.id", "q.pair"]),
            pick(&["d.id", "d.title DESC"])
        );
        let (columns, cut) =
            (format!("q.id AS a, d.id AS b, d.title, {distance} AS s"), pick(&["<= 5", "< 3", "= 2"]));
        let sql = match pick(&["qualify", "subquery"]) {
            "qualify" => format!("SELECT {columns} FROM {join} QUALIFY {rank} {cut}"),
            _ => format!("SELECT * FROM (SELECT {columns}, {rank} AS rank FROM {join}) WHERE rank {cut}"),
        };
        let (outcome, _) = rewritten(&session, &format!("/* seed {seed} */ {sql} ORDER BY a, b")).await;
        assert_eq!(outcome.count("KnnJoinExec"), 1, "{sql}\n{}", outcome.explained());
        let holds_queries = ["left", "right"]
            .map(|side| outcome.explained().contains(&format!("queries={side}, held={side}")));
        held_sides[usize::from(holds_queries.contains(&true))] += 1;
        found += outcome.rows().len();
    }
    assert!(held_sides.iter().all(|&count| count > 3) && found > 2000, "{held_sides:?} {found}");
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

    session.set("datafusion.runtime.memory_limit", "20K").await;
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
        ("row_number", "rank"),
        ("<= 2", ">= 2"),
        ("BY q.id", "BY q.id, d.g"),
        ("d.v))", "d.v), q.id + d.id)"),
        ("CROSS JOIN d", "LEFT JOIN d ON q.g = d.g"),
        ("<= 2", "<= 2 AND count(*) OVER (PARTITION BY q.id) > 3"),
    ] {
        assert_eq!(session.run(&NEAREST.replace(old, new)).await.count("KnnJoinExec"), 0, "{new}");
    }
}
