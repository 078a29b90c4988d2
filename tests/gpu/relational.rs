//! Joins and aggregates on the GPU, against a DataFusion without the extension.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Date32Array, Float32Array, Int8Array, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict_runtime::JoinTable;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::driver::{assert_no_query_memory, on_any_gpu, strict_session};
use crate::support::random::{Check, Query, compare};
use crate::support::session::Session;

/// The values that a table's keys are drawn from.
fn keys(rng: &mut StdRng) -> Vec<i64> {
    match rng.random_range(0..4) {
        0 => vec![i64::MIN, i64::MIN + 1, -1, 0, 1, i64::MAX, 1 << 32],
        1 => (0..5000).collect(),
        // All in one slot of any table that the tests build.
        2 => {
            (0..).filter(|&key| JoinTable::hash(&[key as u64, 0]).is_multiple_of(1 << 13)).take(40).collect()
        }
        _ => (0..30).collect(),
    }
}

/// Registers the same rows whole with `stock`, and cut up with `session`.
fn register(
    name: &str,
    rows: usize,
    keys: &[i64],
    rng: &mut StdRng,
    (session, stock): (&Session, &SessionContext),
) {
    let nulls = *[0.0, 0.1].choose(rng).unwrap();
    let mut column = |value: &dyn Fn(&mut StdRng) -> i64| {
        Vec::from_iter((0..rows).map(|_| (!rng.random_bool(nulls)).then(|| value(rng)))).into_iter()
    };
    let key = |rng: &mut StdRng| *keys.choose(rng).unwrap();
    let small = |rng: &mut StdRng| rng.random_range(-4..=4);
    let columns: [(&str, ArrayRef); 7] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("k", Arc::new(Int64Array::from_iter(column(&key)))),
        ("u", Arc::new(UInt64Array::from_iter(column(&key).map(|key| Some(key? as u64))))),
        ("g", Arc::new(Int8Array::from_iter(column(&small).map(|value| Some(value? as i8 * 31))))),
        ("day", Arc::new(Date32Array::from_iter(column(&small).map(|value| Some(value? as i32))))),
        ("x", Arc::new(Float32Array::from_iter(column(&small).map(|value| Some(value? as f32 / 4.0))))),
        ("s", Arc::new(StringArray::from_iter(column(&small).map(|value| Some(format!("s{}", value?)))))),
    ];
    let batch =
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, name != "id")))
            .unwrap();
    stock.register_batch(name, batch.clone()).unwrap();
    let mut partitions = vec![Vec::new(); rng.random_range(1..4)];
    let (count, step) = (partitions.len(), *[40, 3000].choose(rng).unwrap());
    for start in (0..rows).step_by(step) {
        partitions[start / step % count].push(batch.slice(start, step.min(rows - start)));
    }
    let table = MemTable::try_new(batch.schema(), partitions).unwrap();
    let by_id = vec![datafusion::prelude::col("id").sort(true, false)];
    let table = if rng.random_bool(0.5) { table.with_sort_order(vec![by_id]) } else { table };
    session.ctx.deregister_table(name).unwrap();
    session.ctx.register_table(name, Arc::new(table)).unwrap();
}

fn query(rng: &mut StdRng, is_small: bool) -> Query {
    let mut pick = |choices: &[&'static str]| *choices.choose(rng).unwrap();
    let on = pick(&[
        "a.k = b.k",
        "a.k = b.k",
        "a.u = b.u",
        "a.k = b.k AND a.day = b.day",
        "a.id = b.id + 1",
        "a.id = b.k",
    ]);
    let on = if is_small { pick(&[on, on, "a.g = b.g", "(a.k IS NOT DISTINCT FROM b.k)"]) } else { on };
    let (from, other) = match pick(&["a", "inner", "inner", "more", "left", "right", "semi", "anti", "twice"])
    {
        "a" => ("a WHERE true".to_owned(), "a"),
        "inner" => (format!("a JOIN b ON {on} WHERE true"), "b"),
        "more" => (format!("b JOIN a ON {on} AND {} WHERE true", pick(&["a.x < b.x", "a.s <> b.s"])), "b"),
        "left" => (format!("a LEFT JOIN b ON {on} WHERE true"), "b"),
        "right" => (format!("a RIGHT JOIN b ON {on} WHERE true"), "b"),
        "semi" => (format!("a WHERE EXISTS (SELECT 1 FROM b WHERE {on})"), "a"),
        "anti" => (format!("a WHERE NOT EXISTS (SELECT 1 FROM b WHERE {on})"), "a"),
        _ => (
            format!(
                "a JOIN b ON {on} LEFT JOIN (SELECT * FROM b WHERE id < 20) c ON b.day = c.day WHERE true"
            ),
            "c",
        ),
    };
    let second = pick(&["a", other]);
    let score = format!(
        "{{predict_value('$TMP/sum', a.x, {second}.g, 0)|(CAST(a.x AS DOUBLE) + 10 * CAST({second}.g AS DOUBLE) + 0.5)}}"
    );
    let filter = match pick(&["none", "plain", "score"]) {
        "plain" => format!("AND (a.g > 0 OR {other}.x IS NULL)"),
        "score" => format!("AND {score} > 0"),
        _ => String::new(),
    };
    let key = pick(&["a.k", "a.u", "a.id", "#.day, a.g", "a.id % 7", "#.x > 0", "a.s"]).replace('#', other);
    let functions = format!(
        "count(*), count({other}.s) AS n, sum({score}) AS total, avg({other}.x) AS mean, min({score}) AS least, {}",
        pick(&[
            "sum(a.k), max(a.u)",
            "min(a.day), max(a.g)",
            "sum(a.u), min(a.k), max(a.x)",
            "sum(a.g * 2), avg(a.g)"
        ])
    );
    let rows = format!("SELECT a.id AS i, {other}.id AS j, {other}.s, {score} AS p FROM {from} {filter}");
    match pick(&["rows", "sorted", "limit", "top", "whole", "groups", "groups", "ordered groups"]) {
        "rows" => Query::new(rows, Check::AnyOrder),
        "sorted" => Query::new(format!("SELECT a.id FROM {from} {filter} ORDER BY a.id"), Check::InOrder),
        "limit" => Query::new(format!("{rows} LIMIT 9"), Check::Count),
        "top" => Query::new(format!("{rows} ORDER BY p DESC, i, j LIMIT 9"), Check::InOrder),
        "whole" => Query::new(format!("SELECT {functions} FROM {from} {filter}"), Check::InOrder),
        "groups" => Query::new(
            format!("SELECT {key}, {functions} FROM {from} {filter} GROUP BY {key}"),
            Check::AnyOrder,
        ),
        _ => Query::new(
            format!("SELECT {key}, {functions} FROM {from} {filter} GROUP BY {key} ORDER BY {key} LIMIT 50"),
            Check::InOrder,
        ),
    }
}

#[test]
fn random_joins_and_aggregates_agree_with_stock_datafusion() {
    on_any_gpu(async || {
        let (session, mut seen) = (strict_session().await, BTreeMap::new());
        for seed in 0..40 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
            let keys = keys(rng);
            let sizes: &[_] = match keys.len() {
                5000 => &[[4000, 900], [900, 3000]],
                _ => &[[0, 20], [50, 0], [200, 60], [200, 60], [30, 150], [30, 150]],
            };
            let sizes = *sizes.choose(rng).unwrap();
            for (name, rows) in ["a", "b"].into_iter().zip(sizes) {
                register(name, rows, &keys, rng, (&session, &stock));
            }
            let batch_size = *if keys.len() == 5000 { [500, 8192] } else { [16, 8192] }.choose(rng).unwrap();
            session.set("datafusion.execution.batch_size", batch_size).await;
            session.set("datafusion.execution.target_partitions", rng.random_range(1..4)).await;
            let threshold = [0, 1 << 20].choose(rng).unwrap();
            for unit in ["", "_rows"] {
                session
                    .set(
                        &format!("datafusion.optimizer.hash_join_single_partition_threshold{unit}"),
                        threshold,
                    )
                    .await;
            }
            for _ in 0..7 {
                let outcome = compare(&session, &stock, &query(rng, keys.len() < 5000), seed).await;
                let plan = outcome.explained();
                assert_eq!(outcome.count("HashJoinExec") + outcome.metric("cpu_rows"), 0, "{plan}");
                assert!(outcome.batches.iter().all(|batch| batch.num_rows() <= 2 * batch_size), "{plan}");
                for part in [
                    "=Inner",
                    "=Left",
                    "=Semi",
                    "=Anti",
                    "=shared",
                    "=partitioned",
                    "keys=[],",
                    "GpuAggregateExec",
                ] {
                    *seen.entry(part).or_insert(0) +=
                        usize::from(plan.contains(part) && outcome.metric("kernel_launches") > 0);
                }
            }
        }
        assert!(seen.values().all(|&count| count >= 8), "{seen:?}");
        assert_no_query_memory(&session).await;
    });
}
