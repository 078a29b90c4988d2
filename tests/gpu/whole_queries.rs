//! Join, filter, predict and aggregate as one run: its copies, its memory and its ways back to the CPU.

use datafusion::physical_plan::execute_stream;
use futures::StreamExt;

use crate::driver::{UNKNOWN_ERROR, assert_no_query_memory, figure, on_any_gpu, on_simulator, session};
use crate::support::session::Session;

/// Rows 0 to 1999 of `t` find their own `id` in `d`.
const WHOLE: &str =
    "SELECT d.g, count(*), sum(predict_value('$TMP/sum', t.a, d.b, 0)) FROM t JOIN d ON t.id = d.id
                     WHERE t.a < 1000::FLOAT OR d.b > 0 GROUP BY d.g ORDER BY d.g";
/// By hand. Of the even rows, those below 1000 sum to 249,500. All the odd ones sum to 1,000,000, and each gains 10.
const GROUPS: [&str; 2] = ["0 500 249750.0", "1 1000 1010500.0"];
/// Each of the first 40 rows of `t` meets 1,000 of `d`.
const DUPLICATES: &str = "SELECT t.id, d.id FROM d JOIN t ON d.g = t.id % 2 + t.id / 40 * 2";

async fn with_tables() -> Session {
    let session = session().await;
    session
        .run("CREATE TABLE d AS SELECT value AS id, (value % 2)::INT AS g, (value % 2)::FLOAT AS b FROM range(2000)")
        .await;
    session
}

fn every_pair() -> Vec<String> {
    (0..40).flat_map(|row| (row % 2..2000).step_by(2).map(move |other| format!("{row} {other}"))).collect()
}

#[test]
fn each_input_goes_up_once_and_only_the_groups_come_back() {
    on_simulator(async |simulator| {
        let session = with_tables().await;
        let outcome = session.run(WHOLE).await;
        assert_eq!(outcome.rows(), GROUPS);
        let run =
            ["GpuHashJoinExec", "GpuFilterExec", "GpuPredictExec", "GpuAggregateExec", "DeviceToHostExec"];
        assert_eq!((run.map(|name| outcome.count(name)), outcome.count("HostToDeviceExec")), ([1; 5], 2));
        assert_eq!(
            (simulator.uploads(), simulator.downloads()),
            (4, 1),
            "the rows, the constants, the table and the weights"
        );
        assert_eq!(["jobs", "gpu_rows", "cpu_rows"].map(|name| outcome.metric(name)), [1, 3000, 0]);

        let of = |operator: &str, metric: &str| {
            let nodes = outcome.operators().into_iter().filter(|node| node.name() == operator);
            Vec::from_iter(nodes.map(|node| node.metrics().unwrap().sum_by_name(metric).unwrap().as_usize()))
        };
        let [table, rows] = of("HostToDeviceExec", "bytes_uploaded")[..] else {
            panic!("{}", outcome.explained())
        };
        assert!((36_000..42_000).contains(&rows), "an id and a feature for each row, once: {rows}");
        assert!((24_000..120_000).contains(&table), "two columns and the hash table, once: {table}");
        let end = outcome.operators().into_iter().find(|node| node.name() == "DeviceToHostExec").unwrap();
        assert_eq!(end.metrics().unwrap().output_rows(), Some(GROUPS.len()));
        assert!(outcome.metric("bytes_downloaded") < 8000, "{}", outcome.metric("bytes_downloaded"));
    });
}

#[test]
fn a_condition_on_one_sides_score_keeps_the_run_whole() {
    on_any_gpu(async || {
        let session = with_tables().await;
        session.set("predict.optimize", false).await;
        let sql = "SELECT d.g, count(*) FROM t JOIN d ON t.id = d.id WHERE predict_value('$TMP/sum', a, 0, 0) < 5 GROUP BY 1 ORDER BY 1";
        let outcome = session.run(sql).await;
        assert_eq!(outcome.rows(), ["0 3", "1 2"]);
        assert!(outcome.count("GpuHashJoinExec") == 1 && outcome.metric("cpu_rows") == 0);
    });
}

#[test]
fn pairs_come_in_order_and_in_bounded_batches_whenever_the_device_is_lost() {
    on_simulator(async |simulator| {
        let session = with_tables().await;
        let before = simulator.calls();
        let outcome = session.run(DUPLICATES).await;
        assert_eq!(outcome.rows(), every_pair());
        assert!(outcome.batches.iter().all(|batch| batch.num_rows() <= 1000));
        assert_eq!(outcome.metric("jobs"), 5 + 2, "8,000 pairs in a job, and two batches with none");

        let (calls, mut shared) = (simulator.calls() - before, 0);
        session.set("predict.gpu_fallback", true).await;
        for call in (1..calls).step_by(11) {
            // An engine does not use a lost device again.
            datafusion_predict::Engine::new().register(&session.ctx).unwrap();
            simulator.fail_from_call(call, UNKNOWN_ERROR);
            let outcome = session.run(DUPLICATES).await;
            assert_eq!(outcome.rows(), every_pair(), "call {call}");
            shared += usize::from((1..5).contains(&outcome.metric("jobs")));
            simulator.clear_failures();
            drop(outcome);
            assert_no_query_memory(&session).await;
        }
        assert!(shared > 2, "the CPU took over in the middle of a batch {shared} times");
    });
}

#[test]
fn a_table_that_does_not_fit_falls_back() {
    on_any_gpu(async || {
        let session = with_tables().await;
        session.set("predict.gpu_memory_limit", "40K").await;
        session.assert_error(WHOLE, "predict.gpu_fallback is false: a join's table").await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run(WHOLE).await;
        assert_eq!(outcome.rows(), GROUPS);
        assert_eq!(["fallbacks", "cpu_rows", "gpu_rows"].map(|name| outcome.metric(name)), [3, 3000, 0]);

        session.set("datafusion.runtime.memory_limit", "50K").await;
        session.assert_error(DUPLICATES, "GpuHashJoinExec").await;
    });
}

#[test]
fn a_table_is_on_the_device_only_while_a_stream_needs_it() {
    on_any_gpu(async || {
        let session = with_tables().await;
        let plan = session.plan(DUPLICATES).await.unwrap();
        let mut batches = execute_stream(plan.clone(), session.ctx.task_ctx()).unwrap();
        batches.next().await.unwrap().unwrap();
        assert!(figure(&session, "query_bytes").await > 8000);
        drop(batches);
        assert_eq!(figure(&session, "query_bytes").await, 0);
    });
}

#[test]
fn an_argument_that_fails_only_for_a_dropped_row_is_left_to_the_cpu() {
    on_any_gpu(async || {
        let session = session().await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run("SELECT sum(3000 / id) FROM t WHERE id > 1000").await;
        assert_eq!(outcome.rows(), [(500 * 2 + 1499).to_string()]);
        assert_eq!(["cpu_rows", "gpu_rows"].map(|name| outcome.metric(name)), [1000, 2000]);
    });
}

#[test]
fn a_constant_that_an_outer_join_pads_is_sorted_and_grouped() {
    on_any_gpu(async || {
        let session = with_tables().await;
        let join = "FROM d LEFT JOIN (SELECT *, 1 AS one FROM t WHERE id % 2 = 0 OR id > 1999) e ON d.id = e.id AND d.id = e.a::BIGINT";
        session.set("datafusion.optimizer.join_reordering", false).await;
        let mut groups = session.rows(&format!("SELECT one, count(*) {join} GROUP BY one")).await;
        groups.sort();
        assert_eq!(groups, ["1 1000", "NULL 1000"]);
        assert_eq!(
            session.rows(&format!("SELECT one {join} ORDER BY one")).await,
            [["1"; 1000], ["NULL"; 1000]].concat()
        );
    });
}

#[test]
fn an_inner_join_computes_nothing_for_a_row_of_nulls() {
    on_any_gpu(async || {
        let session = with_tables().await;
        session.run("CREATE TABLE e (id BIGINT, w BIGINT) AS VALUES (1, 2), (2, 5)").await;
        let outcome = session.run("SELECT sum(10 / coalesce(w, 0)) FROM t JOIN e USING (id)").await;
        assert_eq!((outcome.rows(), outcome.count("GpuAggregateExec")), (vec!["7".to_owned()], 1));
    });
}

#[test]
fn an_aggregate_with_an_order_stays() {
    on_any_gpu(async || {
        let plan = &session().await.rows("EXPLAIN SELECT min(a ORDER BY id) FROM t WHERE id > 1").await[1];
        assert!(plan.contains("no GPU kernel computes an aggregate with an ORDER BY"), "{plan}");
    });
}
