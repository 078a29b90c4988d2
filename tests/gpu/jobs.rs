//! Jobs of many batches.

use datafusion::physical_plan::execute_stream;
use futures::StreamExt;

use crate::driver::{EVERY_ROW, assert_no_query_memory, on_any_gpu, strict_session};
use crate::support::session::{Outcome, Session};

const ROWS: usize = 30_000;

/// One partition, and a table `t` of 100 batches in which `a` is `id`.
async fn session() -> Session {
    let session = strict_session().await;
    session.set("datafusion.execution.target_partitions", 1).await;
    session.set("datafusion.execution.batch_size", 300).await;
    let columns = "value AS id, value::FLOAT AS a, 'row ' || value AS note";
    session.run(&format!("CREATE TABLE t AS SELECT {columns} FROM range({ROWS})")).await;
    session
}

#[test]
fn rows_keep_their_order_and_the_columns_that_stayed_on_the_host() {
    on_any_gpu(async || {
        let session = session().await;
        session
            .run("CREATE TABLE k AS SELECT value * 3 AS id, 'key ' || (value * 3) AS name FROM range(9000)")
            .await;
        let select = "SELECT note, predict_value('$TMP/sum', a, 0, 0)";
        type RowOfId = fn(usize) -> Option<String>;
        let cases: [(String, RowOfId); 3] = [
            (format!("{select} FROM t"), |id| Some(format!("row {id} {id}.5"))),
            (format!("{select} FROM t WHERE a < 450 OR a BETWEEN 9000 AND 9001 OR a > 20000"), |id| {
                (id < 450 || id / 2 == 4500 || id > 20_000).then(|| format!("row {id} {id}.5"))
            }),
            (format!("{select}, name FROM k JOIN t ON k.id = t.id"), |id| {
                (id % 3 == 0 && id < 27_000).then(|| format!("row {id} {id}.5 key {id}"))
            }),
        ];
        for (sql, expected) in cases {
            let outcome = session.run(&sql).await;
            assert_eq!(outcome.rows(), Vec::from_iter((0..ROWS).filter_map(expected)), "{sql}");
            assert!(
                outcome.metric("gpu_rows") >= ROWS && outcome.metric("jobs") <= 10,
                "{}",
                outcome.explained()
            );
            assert!(outcome.batches.iter().all(|batch| batch.num_rows() <= 300));
        }
    });
}

#[test]
fn a_join_with_too_many_pairs_for_a_large_job_goes_on_in_small_ones() {
    on_any_gpu(async || {
        let session = session().await;
        session.run("CREATE TABLE k AS SELECT 7000 + value % 2 AS id, value AS n FROM range(20000)").await;
        let outcome = session.run("SELECT note, n FROM t LEFT JOIN k ON k.id = t.id WHERE t.id < 9000").await;
        let pairs = |id: usize| match id {
            7000 | 7001 => Vec::from_iter((id % 2..20_000).step_by(2).map(|n| format!("row {id} {n}"))),
            _ => vec![format!("row {id} NULL")],
        };
        assert_eq!(outcome.rows(), Vec::from_iter((0..9000).flat_map(pairs)));
        assert_eq!([outcome.count("GpuHashJoinExec"), outcome.metric("retries")], [1, 1]);
    });
}

#[test]
fn a_limit_reads_little_and_does_not_meet_a_later_error() {
    on_any_gpu(async || {
        let session = session().await;
        let outcome =
            session.run("SELECT id FROM t WHERE predict_value('$TMP/sum', a, 0, 0) > 700 LIMIT 2").await;
        assert_eq!(outcome.rows(), ["700", "701"]);
        assert!((900..=3000).contains(&outcome.metric("gpu_rows")));

        let failing = "(SELECT a FROM t WHERE (1 / (id - 700))::TEXT != '')";
        let sql = format!("SELECT a FROM {failing} WHERE predict_value('$TMP/sum#device=cuda', a, 0, 0) > 5");
        session.set("predict.device", "cpu").await;
        let outcome = session.run(&format!("{sql} LIMIT 1")).await;
        assert!(outcome.rows() == ["5.0"] && outcome.metric("gpu_rows") > 0);
        session.assert_error(&sql, "Divide by zero").await;
        assert_no_query_memory(&session).await;
    });
}

#[test]
fn only_the_batches_that_no_kernel_takes_are_left_to_the_cpu() {
    on_any_gpu(async || {
        let session = session().await;
        let vector =
            "CASE WHEN id / 300 = 50 THEN NULL WHEN id / 300 = 60 OR id = 21000 THEN [a, 0] ELSE [a] END";
        session.run(&format!("CREATE TABLE s AS SELECT {vector} AS v FROM t")).await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run("SELECT inner_product(v, v) > 0 FROM s").await;
        let expected =
            (0..ROWS).map(|id| if id / 300 == 50 { "NULL".to_owned() } else { (id > 0).to_string() });
        assert_eq!(outcome.rows(), Vec::from_iter(expected));
        assert_eq!(["cpu_rows", "fallbacks"].map(|name| outcome.metric(name)), [600, 1]);
    });
}

#[test]
fn jobs_stay_within_their_share_of_the_memory_pool() {
    on_any_gpu(async || {
        let session = session().await;
        for (limit, bytes, jobs) in [("1M", 1 << 20, 20..60), ("10K", 10 << 10, 100..101)] {
            session.set("datafusion.runtime.memory_limit", limit).await;
            let (plan, context) = (session.plan(EVERY_ROW).await.unwrap(), session.ctx.task_ctx());
            let mut stream = execute_stream(plan.clone(), context.clone()).unwrap();
            let (mut batches, mut peak) = (Vec::new(), 0);
            while let Some(batch) = stream.next().await {
                batches.push(batch.unwrap());
                peak = peak.max(context.memory_pool().reserved());
            }
            drop(stream);
            let outcome = Outcome { plan, batches };
            assert_eq!(outcome.rows(), Vec::from_iter((0..ROWS).map(|id| format!("{id}.5"))));
            assert!(jobs.contains(&outcome.metric("jobs")), "{} jobs", outcome.metric("jobs"));
            assert!(peak <= bytes / 6 && (peak > 0) == (limit == "1M"), "{peak}");
            assert_eq!(context.memory_pool().reserved(), 0);
        }
    });
}
