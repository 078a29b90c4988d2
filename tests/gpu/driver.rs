//! Gives a test the driver to itself, and a runtime that has ended before the simulator looks for leaks.

use std::sync::{Arc, Mutex, PoisonError};

use cuda_sim::Simulator;
use datafusion::arrow::array::{Array, ArrayRef, FixedSizeListArray, Float32Array, Int64Array, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::session::Session;

pub const OUT_OF_MEMORY: i32 = 2;
pub const UNKNOWN_ERROR: i32 = 999;

/// A filter, a model and a top-k over [`session`]'s table, and its rows by hand.
pub const QUERY: &str =
    "SELECT id, predict_value('$TMP/sum', a, 0, 0) AS p FROM t WHERE id < 2990 ORDER BY p DESC LIMIT 3";
pub const ANSWER: [&str; 3] = ["2989 2989.5", "2988 2988.5", "2987 2987.5"];
/// Every row of the table, so that one that is lost or repeated shows.
pub const EVERY_ROW: &str = "SELECT predict_value('$TMP/sum', a, 0, 0) FROM t";

/// Hours of work for a CPU, to be planned and never run.
pub const HUGE: &str = "SELECT predict_value('$TMP/wide', a.a, b.a, c.a) FROM t a, t b, t c";

pub fn every_row() -> Vec<String> {
    (0..3000).map(|a| format!("{a}.5")).collect()
}

/// Runs `test` on whichever driver is in use.
pub fn on_any_gpu(test: impl AsyncFnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _simulator = Simulator::unless_real_gpu();
    block_on(test());
}

/// Runs a test that has to control the driver.
pub fn on_simulator(test: impl AsyncFnOnce(&Simulator)) {
    let simulator = Simulator::required();
    block_on(test(&simulator));
}

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(3)
        .enable_all()
        .build()
        .unwrap()
        .block_on(test);
}

/// A session that uses the GPU or fails.
pub async fn strict_session() -> Session {
    let session = Session::on("cuda").await;
    session.set("predict.gpu_fallback", false).await;
    session
}

/// A strict session with one partition, and a table `t` of three batches of 1,000 rows in which `a` is `id`.
pub async fn session() -> Session {
    with_table(strict_session().await).await
}

/// The same table and settings in any session.
pub async fn with_table(session: Session) -> Session {
    session.set("datafusion.execution.target_partitions", 1).await;
    session.set("datafusion.execution.batch_size", 1000).await;
    session.run("CREATE TABLE t AS SELECT value AS id, CAST(value AS FLOAT) AS a, repeat('x', 100) AS note FROM range(3000)").await;
    session
}

/// A column of `predict_devices()`, summed over the devices. A sum in SQL would itself run on one of them.
pub async fn figure(session: &Session, column: &str) -> usize {
    let rows = session.rows(&format!("SELECT coalesce({column}, 0) FROM predict_devices()")).await;
    rows.iter().map(|row| row.parse::<usize>().unwrap()).sum()
}

/// Waits for the tasks of dropped queries, which tokio ends a little later, and fails if memory is still held.
pub async fn assert_no_query_memory(session: &Session) {
    for _ in 0..2000 {
        if figure(session, "query_bytes").await == 0 {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("queries that have ended still hold device memory");
}

/// `rows` seeded vectors of `width` values.
pub fn random_vectors(seed: u64, rows: usize, width: usize) -> Vec<f32> {
    StdRng::seed_from_u64(seed).random_iter().take(rows * width).collect()
}

/// Registers a table of `id` and the vector `v`, in one batch that shares the memory of `values`.
pub fn register_vectors(session: &Session, name: &str, values: impl Into<ScalarBuffer<f32>>, width: usize) {
    let (item, values) =
        (Field::new_list_field(DataType::Float32, true), Float32Array::new(values.into(), None));
    let vectors = FixedSizeListArray::new(item.into(), width as i32, Arc::new(values), None);
    let ids = Int64Array::from_iter_values(0..vectors.len() as i64);
    let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("v", Arc::new(vectors))]);
    session.ctx.deregister_table(name).unwrap();
    session.ctx.register_batch(name, batch.unwrap()).unwrap();
}

/// The ids of the `k` vectors that are nearest to `query`, the nearest first.
pub fn nearest(vectors: &[f32], query: &[f32], k: usize) -> Vec<String> {
    let squared = |row: &[f32]| row.iter().zip(query).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
    let mut rows = Vec::from_iter(vectors.chunks(query.len()).map(squared).enumerate());
    rows.sort_by(|a, b| a.1.total_cmp(&b.1));
    rows[..k].iter().map(|(id, _)| id.to_string()).collect()
}
