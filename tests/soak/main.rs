//! Many clients at once, over every kind of model, while the files change, the cache is too small, the memory pool is
//! tight and queries are dropped. `SOAK_SECONDS` and `SOAK_SEED` change the short run of `cargo test`.

#![cfg(target_os = "linux")]

mod files;
#[allow(dead_code, reason = "some of it is only for the other test programs")]
#[path = "../support/mod.rs"]
mod support;
mod tenants;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::{sleep, timeout};

use self::files::{SLOTS, Slot};

const CLIENTS: u64 = 16;
/// No query needs a hundredth of this.
const DEADLOCK: Duration = Duration::from_secs(120);
/// Each spans many batches and has two calls, so that a mix of versions gives an answer of its own.
const QUERIES: [&str; 3] = [
    "SELECT sum((1000 * CALL)::BIGINT), count(CALL) FROM t",
    "SELECT id, CALL FROM t WHERE CALL IS NOT NULL AND x < 1.5 ORDER BY CALL DESC, id LIMIT 3",
    "SELECT g, sum((1000 * CALL)::BIGINT) FROM t JOIN (SELECT id AS other FROM t) ON id = other GROUP BY g ORDER BY g",
];

struct Soak {
    ctx: SessionContext,
    folder: tempfile::TempDir,
    /// By model, query and version, from files that never change.
    answers: Vec<Vec<[String; 2]>>,
    end: Instant,
    right: [[AtomicUsize; 2]; SLOTS.len()],
    bad_files: AtomicUsize,
    out_of_memory: AtomicUsize,
    dropped: AtomicUsize,
}

async fn context() -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(50);
    let ctx = SessionContext::new_with_config(config.with_sort_spill_reservation_bytes(0));
    datafusion_predict::register(&ctx).unwrap();
    answer(&ctx, "SET predict.device = 'cpu'").await.unwrap();
    let columns =
        "value AS id, value % 3 AS g, (value % 40 / 20.0)::FLOAT AS x, repeat('a b ', value % 3) AS s";
    answer(&ctx, &format!("CREATE TABLE t AS SELECT {columns} FROM range(300)")).await.unwrap();
    ctx
}

async fn answer(ctx: &SessionContext, sql: &str) -> Result<String> {
    let table = pretty_format_batches(&ctx.sql(sql).await?.collect().await?)?.to_string();
    // Without the columns' names, which have the model's path.
    let rows = table.lines().skip(2).filter(|line| line.starts_with('|'));
    Ok(rows.flat_map(str::split_whitespace).collect())
}

fn sql(query: usize, slot: &Slot, path: &str) -> String {
    QUERIES[query].replace("CALL", &slot.call.replace("MODEL", path))
}

impl Soak {
    async fn client(self: Arc<Self>, mut rng: StdRng) {
        while Instant::now() < self.end {
            let (model, query) = (rng.random_range(0..SLOTS.len()), rng.random_range(0..QUERIES.len()));
            let path = SLOTS[model].path_in(self.folder.path());
            let sql = sql(query, &SLOTS[model], &path);
            let is_impatient = rng.random_bool(0.2);
            let patience =
                if is_impatient { Duration::from_millis(rng.random_range(0..30)) } else { DEADLOCK };
            let count = match timeout(patience, answer(&self.ctx, &sql)).await {
                Ok(Ok(rows)) => {
                    let versions = &self.answers[model][query];
                    let version = versions.iter().position(|version| *version == rows);
                    &self.right[model]
                        [version.unwrap_or_else(|| panic!("{sql}\ngave {rows}, not one of {versions:?}"))]
                }
                Ok(Err(error)) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                    &self.out_of_memory
                }
                Ok(Err(error)) => {
                    let message = error.to_string();
                    assert!(
                        message.contains(&path) && !message.contains("Internal"),
                        "{sql}\nfailed: {message}"
                    );
                    &self.bad_files
                }
                Err(_) => {
                    assert!(is_impatient, "{sql}\nis deadlocked");
                    &self.dropped
                }
            };
            count.fetch_add(1, Relaxed);
        }
    }
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn resident_mebibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap()
        >> 10
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_answer_is_of_one_version_and_memory_stays_flat() {
    let (length, seed) = (Duration::from_secs(variable("SOAK_SECONDS", 20)), variable("SOAK_SEED", 0));
    let (ctx, folder, mut answers) = (context().await, tempfile::tempdir().unwrap(), Vec::new());
    for slot in &SLOTS {
        let mut by_query = vec![<[String; 2]>::default(); QUERIES.len()];
        for version in 0..2 {
            let steady = tempfile::tempdir().unwrap();
            slot.create(steady.path(), version);
            for (query, answers) in by_query.iter_mut().enumerate() {
                answers[version] =
                    answer(&ctx, &sql(query, slot, &slot.path_in(steady.path()))).await.unwrap();
            }
        }
        assert!(by_query.iter().all(|[first, second]| first != second), "{by_query:?}");
        slot.create(folder.path(), 0);
        answers.push(by_query);
    }
    let ctx = context().await;
    answer(&ctx, "SET predict.model_cache_size = '100K'").await.unwrap();
    answer(&ctx, "SET datafusion.runtime.memory_limit = '1M'").await.unwrap();

    let (right, bad_files, out_of_memory, dropped) = Default::default();
    let end = Instant::now() + length;
    let soak = Arc::new(Soak { ctx, folder, answers, end, right, bad_files, out_of_memory, dropped });
    let rng = |number| StdRng::seed_from_u64(seed * (CLIENTS + 1) + number);
    let clients =
        Vec::from_iter((0..CLIENTS).map(|number| tokio::spawn(Arc::clone(&soak).client(rng(number)))));
    let (path, writer_rng) = (soak.folder.path().to_owned(), rng(CLIENTS));
    let writer = std::thread::spawn(move || files::keep_replacing(&path, end, writer_rng));
    sleep(length / 3).await;
    let warm = resident_mebibytes();
    for client in clients {
        client.await.unwrap();
    }
    let (replaced, last) = (writer.join().unwrap(), resident_mebibytes());

    let Soak { right, bad_files, out_of_memory, dropped, .. } = &*soak;
    println!("answers by model and version: {right:?}; {replaced} files replaced");
    println!(
        "{bad_files:?} bad files, {out_of_memory:?} out of memory, {dropped:?} dropped; {warm} then {last} MiB"
    );
    assert!(
        right
            .as_flattened()
            .iter()
            .chain([bad_files, out_of_memory, dropped])
            .all(|count| count.load(Relaxed) > 0)
    );
    assert!(last <= warm + warm / 4 + 16, "memory grew from {warm} to {last} MiB");
    let all_returned = async {
        while soak.ctx.runtime_env().memory_pool.reserved() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLOCK, all_returned).await.expect("dropped queries still hold memory");
}
