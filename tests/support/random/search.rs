//! Random tables of vectors, and searches in them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, ListArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use datafusion::datasource::MemTable;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::session::Session;

/// How the vectors of a table are drawn.
#[derive(Clone, Copy)]
pub struct Cloud {
    pub width: usize,
    pub centre: f64,
    pub spread: f64,
    /// The share of vectors that are NULL, zero, or have a NULL, a NaN or an infinity.
    pub awkward: f64,
}

/// `id` repeats in `pair`.
pub fn register(session: &Session, name: &str, rows: usize, cloud: Cloud, rng: &mut StdRng) {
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

/// Registers `q` and `d`, changes the settings, and gives a query that is a kNN join.
pub async fn random_search(session: &Session, seed: u64) -> String {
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
    register(session, "q", queries, cloud, rng);
    register(session, "d", docs, cloud, rng);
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
    format!("/* seed {seed} */ {sql} ORDER BY a, b")
}
