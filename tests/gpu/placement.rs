//! `predict.device = 'auto'`.

use std::sync::Arc;

use datafusion_predict::Engine;
use datafusion_predict_runtime::placement::{Fingerprint, Store};

use crate::driver::{
    ANSWER, HUGE, QUERY, UNKNOWN_ERROR, figure, on_any_gpu, on_simulator, random_vectors, register_vectors,
    with_table,
};
use crate::rates::Rates;
use crate::support::random::compare_with_stock;
use crate::support::session::Session;
use crate::support::slt;

/// A GPU that is a hundred times as fast as a core, on an ordinary bus.
const CHEAP_TRANSFERS: Rates = Rates {
    cpu_multiply_adds: 2e10,
    gpu_multiply_adds: 2e12,
    bytes_per_second: 2e10,
    staging_bytes_per_second: 2e10,
    opening_seconds: 0.0,
    latency_seconds: 1e-5,
    launch_seconds: 5e-6,
};
const EXPENSIVE_TRANSFERS: Rates = Rates { bytes_per_second: 1e6, ..CHEAP_TRANSFERS };

async fn with_profile(rates: Rates) -> Session {
    let session = Session::on("auto").await;
    session.set("predict.gpu_fallback", false).await;
    let profile = rates.profile(Fingerprint::current()).unwrap();
    Store::at(session.folder.path().join("profile.json")).save(&profile).unwrap();
    session
}

#[test]
fn sqllogictests() {
    on_simulator(async |_| {
        for file in slt::files("auto") {
            let rates = match file.file_stem().unwrap().to_str().unwrap() {
                "cheap_transfers" => CHEAP_TRANSFERS,
                "dear_transfers" => EXPENSIVE_TRANSFERS,
                other => panic!("there is no profile called {other}"),
            };
            let session = Arc::new(with_profile(rates).await);
            slt::run_file(&file, &session, |_, outcome| assert_eq!(outcome.metric("fallbacks"), 0)).await;
            assert!(figure(&session, "kernel_launches").await > 0);
        }
    });
}

#[test]
fn a_knn_join_moves_only_if_its_products_pay_for_the_copies() {
    on_simulator(async |_| {
        let sql = "SELECT d.id FROM t q CROSS JOIN t d
                   QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance([q.a], [d.a])) = 1";
        for (rates, operator) in [(CHEAP_TRANSFERS, " GpuKnnJoinExec"), (EXPENSIVE_TRANSFERS, " KnnJoinExec")]
        {
            let plan = &with_table(with_profile(rates).await).await.rows(&format!("EXPLAIN {sql}")).await[1];
            assert!(plan.contains(operator) && plan.contains("gpu_cost="), "{plan}");
        }
    });
}

#[test]
fn a_search_moves_once_its_table_is_on_the_device() {
    on_any_gpu(async || {
        let session = with_profile(Rates { cpu_multiply_adds: 1e7, ..EXPENSIVE_TRANSFERS }).await;
        register_vectors(&session, "q", random_vectors(1, 8, 32), 32);
        let top_k = format!("SELECT id FROM d ORDER BY l2_distance(v, {:?}) LIMIT 3", [0.5; 32]);
        let join = "SELECT d.id FROM q CROSS JOIN d
                    QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) = 1";
        for sql in [&top_k, join] {
            let mut moved = Vec::new();
            for (is_new, device) in [(true, "auto"), (false, "cuda"), (false, "auto"), (true, "auto")] {
                if is_new {
                    register_vectors(&session, "d", random_vectors(0, 10_000, 32), 32);
                }
                session.set("predict.device", device).await;
                moved.push(session.run(sql).await.metric("gpu_rows") > 0);
            }
            assert_eq!(moved, [false, true, true, false], "{sql}");
        }
    });
}

/// With these rates, the tiny models and the filters of the random queries are near the point where a GPU pays.
#[test]
fn random_queries_agree_with_stock_datafusion_wherever_their_parts_run() {
    on_any_gpu(async || {
        // A machine so slow that even these queries are not too small to be priced.
        let rates = Rates {
            cpu_multiply_adds: 1e4,
            gpu_multiply_adds: 2e9,
            bytes_per_second: 4e4,
            latency_seconds: 1e-2,
            launch_seconds: 1e-3,
            ..CHEAP_TRANSFERS
        };
        let session = with_profile(rates).await;
        session.set("predict.gpu_fallback", true).await;
        let (mut on_cpu, mut on_gpu, mut on_both) = (0, 0, 0);
        for seed in 200..220 {
            for outcome in compare_with_stock(&session, seed).await {
                let (cpu, gpu) = (outcome.count("PredictExec") > 0, outcome.metric("kernel_launches") > 0);
                *if cpu && gpu {
                    &mut on_both
                } else if gpu {
                    &mut on_gpu
                } else {
                    &mut on_cpu
                } += 1;
            }
        }
        assert!(
            on_cpu >= 5 && on_gpu >= 5 && on_both >= 5,
            "{on_cpu} on the CPU, {on_gpu} on the GPU, {on_both} on both"
        );
    });
}

#[test]
fn a_profile_is_measured_when_it_is_first_needed_and_then_reused() {
    on_simulator(async |simulator| {
        let session = with_table(Session::on("auto").await).await;
        let path = session.folder.path().join("profile.json");
        session.run("SELECT id FROM t WHERE id > 5").await;
        session.run("SELECT predict('$TMP/sum#device=cpu', a, a, a) FROM t").await;
        assert_eq!(simulator.calls(), 0, "nothing has needed a GPU yet");

        let explain = async || session.rows(&format!("EXPLAIN {HUGE}")).await[1].clone();
        let plan = explain().await;
        assert!(plan.contains("cpu_cost=") && plan.contains("gpu_cost="), "{plan}");
        let (measured, saved) = (simulator.launches(), std::fs::read(&path).unwrap());
        assert!(measured > 0);

        Engine::builder().profile_path(&path).build().unwrap().register(&session.ctx).unwrap();
        assert!(explain().await.contains("gpu_cost="));
        assert_eq!((simulator.launches(), &std::fs::read(&path).unwrap()), (measured, &saved));

        simulator.set_device_name("Another GPU");
        Engine::builder().profile_path(&path).build().unwrap().register(&session.ctx).unwrap();
        session.plan(HUGE).await.unwrap();
        assert!(simulator.launches() > measured);
        assert!(std::fs::read_to_string(&path).unwrap().contains("Another GPU"));
    });
}

#[test]
fn a_machine_with_no_gpu_measures_nothing() {
    on_simulator(async |simulator| {
        simulator.set_devices(0);
        let session = with_table(Session::on("auto").await).await;
        session.plan(HUGE).await.unwrap();
        let calls = simulator.calls();
        assert!(calls > 0);
        session.plan(HUGE).await.unwrap();
        assert_eq!(simulator.calls(), calls, "the driver is asked once");
        assert!(!session.folder.path().join("profile.json").exists());
    });
}

#[test]
fn a_gpu_that_fails_its_calibration_is_not_used() {
    on_simulator(async |simulator| {
        let session = with_table(Session::on("auto").await).await;
        simulator.fail_from_call(60, UNKNOWN_ERROR);
        let plan = &session.rows(&format!("EXPLAIN {HUGE}")).await[1];
        assert!(plan.contains(" PredictExec") && plan.contains("CUDA_ERROR_UNKNOWN"), "{plan}");
        assert_eq!(session.rows(QUERY).await, ANSWER);
    });
}

#[test]
fn small_work_never_calls_the_driver() {
    const SMALL: [&str; 5] = [
        QUERY,
        "SELECT predict('$TMP/wide', id, id, id) FROM 'models/data/iris.csv'",
        "SELECT embed('models/tiny_encoder', note) FROM t WHERE id < 300",
        "SELECT predict('$TMP/wide', v, v, v) FROM (SELECT unnest([a, a]) AS v FROM t WHERE id < 100)",
        "SELECT d.id FROM t q CROSS JOIN t d
         QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance([q.a], [d.a])) = 1",
    ];
    on_simulator(async |simulator| {
        let calibrated = with_profile(Rates { opening_seconds: 1.0, ..CHEAP_TRANSFERS }).await;
        let calls = simulator.calls();
        for session in [with_table(Session::on("auto").await).await, with_table(calibrated).await] {
            for sql in SMALL {
                let outcome = session.run(sql).await;
                assert!(!outcome.rows().is_empty() && !outcome.explained().contains("gpu_cost"), "{sql}");
            }
        }
        assert_eq!(simulator.calls(), calls);
    });
}

/// The query takes about 10 ms on the CPU at these rates, and a twentieth of that on the GPU.
#[test]
fn a_query_moves_only_if_it_repays_opening_the_gpu_or_that_is_open() {
    const SQL: &str = "SELECT predict_value('$TMP/wide', a, a, a) FROM t";
    for (opening_seconds, first_rows_on_gpu) in [(0.001, 3000), (1.0, 0)] {
        on_simulator(async |simulator| {
            let session = with_table(with_profile(Rates { opening_seconds, ..CHEAP_TRANSFERS }).await).await;
            assert_eq!(session.run(SQL).await.metric("gpu_rows"), first_rows_on_gpu);
            assert_eq!(simulator.openings(), u64::from(first_rows_on_gpu > 0));

            session.run("SELECT predict('$TMP/sum#device=cuda', a, a, a) FROM t").await;
            assert_eq!(session.run(SQL).await.metric("gpu_rows"), 3000);
            assert_eq!(simulator.openings(), 1);
        });
    }
}
