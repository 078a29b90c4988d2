//! Failures of the driver, at each of its calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuda_sim::Simulator;
use datafusion_predict::Engine;

use crate::driver::{OUT_OF_MEMORY, UNKNOWN_ERROR, assert_no_query_memory, figure, on_simulator, session};
use crate::fallback::FORBIDDEN;
use crate::knn::plain_rows;
use crate::support::random::compare_with_stock;
use crate::support::random::search::random_search;
use crate::support::session::Session;
use crate::support::slt;

/// On a new engine, each call of `sql` fails in turn: once, or from then on as if the device were lost. The same query must
/// then work, with whatever the failed one has left on the device.
async fn fail_each_call(simulator: &Simulator, session: &Session, sql: &str, expected: &[impl AsRef<str>]) {
    let expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
    let fresh = async || {
        simulator.clear_failures();
        Engine::new().register(&session.ctx).unwrap();
        // Tokio drops the other tasks of a failed query a little later.
        let start = Instant::now();
        while simulator.used_bytes() > 0 {
            assert!(start.elapsed() < Duration::from_secs(20), "the engine before has leaked");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    session.engine.release_device_memory();
    fresh().await;
    let before = simulator.calls();
    let outcome = session.run(sql).await;
    assert!(outcome.rows() == expected && outcome.metric("gpu_rows") > 0 && outcome.metric("fallbacks") == 0);
    drop(outcome);
    let calls = simulator.calls() - before;

    let (mut fallbacks, mut errors) = (0, 0);
    for call in 1..=calls {
        for (may_fall_back, code) in [(true, UNKNOWN_ERROR), (true, OUT_OF_MEMORY), (false, UNKNOWN_ERROR)] {
            fresh().await;
            session.set("predict.gpu_fallback", may_fall_back).await;
            let is_lost = (call % 2 == 0) ^ may_fall_back;
            if is_lost {
                simulator.fail_from_call(call, code)
            } else {
                simulator.fail_call(call, code)
            }
            match session.try_run(sql).await {
                Ok(outcome) => {
                    assert_eq!(outcome.rows(), expected, "call {call}");
                    assert!(may_fall_back || outcome.metric("cpu_rows") == 0, "call {call}");
                    fallbacks += u64::from(outcome.metric("fallbacks") > 0);
                }
                Err(error) => {
                    assert!(!may_fall_back && error.to_string().contains(FORBIDDEN), "call {call}: {error}");
                    errors += 1;
                }
            }
            simulator.clear_failures();
            assert_no_query_memory(session).await;
            if may_fall_back && !is_lost {
                assert_eq!(session.rows(sql).await, expected, "after call {call}");
            }
        }
    }
    assert!(
        fallbacks > calls / 2 && errors > calls / 3,
        "{fallbacks} fallbacks, {errors} errors, {calls} calls"
    );
}

#[test]
fn a_filter_and_a_network_give_the_right_rows_or_a_clean_error() {
    on_simulator(async |simulator| {
        let sql = "SELECT predict_value('$TMP/sum', a, 0, 0) FROM t WHERE id > 10 AND id % 10 = 0";
        let sql = &format!("SELECT * FROM ({sql}) AS s(p) WHERE p < 2500");
        let expected = Vec::from_iter((2..250).map(|tens| format!("{}.5", tens * 10)));
        fail_each_call(simulator, &session().await, sql, &expected).await;
    });
}

#[test]
fn a_search_of_rows_that_stay_gives_the_right_rows_or_a_clean_error() {
    on_simulator(async |simulator| {
        let session = session().await;
        session.set("datafusion.execution.batch_size", 256).await;
        session.run("CREATE TABLE d AS SELECT id, [a]::FLOAT[] AS v FROM t WHERE id < 520").await;
        let sql = "SELECT id FROM d ORDER BY l2_distance(v, [255.75]) LIMIT 3";
        fail_each_call(simulator, &session, sql, &["256", "255", "257"]).await;
    });
}

#[test]
fn a_knn_join_gives_the_right_rows_or_a_clean_error() {
    on_simulator(async |simulator| {
        let session = session().await;
        session.run("CREATE TABLE d AS SELECT id, [a]::FLOAT[] AS v FROM t WHERE id < 260").await;
        session.run("CREATE TABLE q AS SELECT id, [a * 30 + 0.25]::FLOAT[] AS v FROM t WHERE id < 8").await;
        let sql = "SELECT d.id FROM q CROSS JOIN d
                   QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) = 1 ORDER BY q.id";
        fail_each_call(simulator, &session, sql, &Vec::from_iter((0..8).map(|id| (id * 30).to_string())))
            .await;
    });
}

/// Every `stride`-th of the next calls fails, with either kind of error.
fn fail_often(simulator: &Simulator, stride: u64) {
    simulator.clear_failures();
    for (number, code) in (1..2000).zip([UNKNOWN_ERROR, OUT_OF_MEMORY].into_iter().cycle()) {
        simulator.fail_call(number * stride, code);
    }
}

async fn assert_nothing_is_left(simulator: &Simulator, session: &Session) {
    simulator.clear_failures();
    assert_no_query_memory(session).await;
    assert!(figure(session, "kernel_launches").await > 0);
    session.engine.release_device_memory();
    assert_eq!(simulator.used_bytes(), 0);
}

/// The strides are prime, so over a suite's queries the failures fall on every kind of call.
#[test]
fn the_suites_give_their_rows_on_a_driver_that_often_fails() {
    let opened = async || {
        let session = Arc::new(Session::on("cuda").await);
        session.run("SELECT l2_distance([value], [0]) FROM range(3)").await;
        session
    };
    on_simulator(async |simulator| {
        for file in slt::files("") {
            let session = opened().await;
            fail_often(simulator, 101);
            slt::run_file(&file, &session, |_, _| {}).await;
            assert_nothing_is_left(simulator, &session).await;
        }

        let (session, mut fallbacks) = (opened().await, 0);
        for (seed, stride) in (200..212).zip([37, 53, 79, 131].into_iter().cycle()) {
            fail_often(simulator, stride);
            fallbacks += compare_with_stock(&session, seed)
                .await
                .iter()
                .map(|own| own.metric("fallbacks"))
                .sum::<usize>();
        }
        assert!(fallbacks > 20, "{fallbacks}");
        for (seed, stride) in (200..220).zip([23, 37, 53, 79].into_iter().cycle()) {
            let sql = random_search(&session, seed).await;
            fail_often(simulator, stride);
            assert_eq!(session.rows(&sql).await, plain_rows(&session, &sql).await, "{sql}");
        }
        assert_nothing_is_left(simulator, &session).await;
    });
}
