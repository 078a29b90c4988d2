//! Work that was meant for a GPU and cannot run there.

use cuda_sim::Simulator;

use crate::driver::{
    ANSWER, EVERY_ROW, HUGE, QUERY, UNKNOWN_ERROR, assert_no_query_memory, every_row, on_any_gpu,
    on_simulator, session,
};

pub const FORBIDDEN: &str = "cannot run on the GPU, and predict.gpu_fallback is false";

#[test]
fn without_a_usable_driver_the_plan_says_why_it_is_on_the_cpu() {
    let no_device: fn(&Simulator) = |simulator| simulator.set_devices(0);
    let old_driver: fn(&Simulator) = |simulator| simulator.set_driver_version(11_080);
    let old_card: fn(&Simulator) = |simulator| simulator.set_compute_capability(6, 1);
    for (spoil, reason) in [
        (no_device, "the CUDA driver found no device"),
        (old_driver, "the driver supports CUDA 11.8"),
        (old_card, "Simulated GPU has compute capability 6.1, but 7.5 or newer is needed"),
    ] {
        on_simulator(async |simulator| {
            spoil(simulator);
            let session = session().await;
            session.assert_error(QUERY, &format!("{FORBIDDEN}: {reason}")).await;
            assert!(
                session.rows(&format!("EXPLAIN {QUERY}")).await[1].contains(&format!("on_cpu=[{reason}"))
            );

            session.set("predict.gpu_fallback", true).await;
            let outcome = session.run(QUERY).await;
            assert_eq!(outcome.rows(), ANSWER);
            assert_eq!([outcome.metric("fallbacks"), outcome.metric("cpu_rows")], [1, 2990]);
            assert!(outcome.explained().contains(reason));

            // Under `auto` nothing was meant for a GPU.
            session.set("predict.gpu_fallback", false).await;
            session.set("predict.device", "auto").await;
            let outcome = session.run(QUERY).await;
            assert_eq!(
                (outcome.rows(), outcome.metric("fallbacks")),
                (ANSWER.map(str::to_owned).to_vec(), 0)
            );
            assert!(session.rows(&format!("EXPLAIN {HUGE}")).await[1].contains(reason));
        });
    }
}

#[test]
fn vectors_of_several_lengths_run_on_the_cpu() {
    on_any_gpu(async || {
        let session = session().await;
        session.run("CREATE TABLE pairs (v FLOAT[], w FLOAT[]) AS VALUES ([0], [2]), ([0, 0], [3, 4])").await;
        let sql = "SELECT l2_distance(v, w) FROM pairs";
        session.assert_error(sql, &format!("{FORBIDDEN}: v@0: it has lists of 1 and of 2 values")).await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run(sql).await;
        assert_eq!(outcome.rows(), ["2.0", "5.0"]);
        assert_eq!(["fallbacks", "cpu_rows", "gpu_rows"].map(|name| outcome.metric(name)), [1, 2, 0]);
    });
}

#[test]
fn a_full_device_gets_smaller_batches_before_it_is_given_up() {
    on_any_gpu(async || {
        let session = session().await;
        session.set("predict.gpu_memory_limit", "8K").await;
        let outcome = session.run(EVERY_ROW).await;
        assert_eq!(outcome.rows(), every_row());
        assert_eq!(outcome.metric("gpu_rows"), 3000);
        assert!(outcome.metric("retries") > 0 && outcome.metric("jobs") > 6);

        session.set("predict.gpu_memory_limit", "100").await;
        session.assert_error(EVERY_ROW, "and the limit is 100").await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run(EVERY_ROW).await;
        assert_eq!(outcome.rows(), every_row());
        assert_eq!(["fallbacks", "cpu_rows", "gpu_rows"].map(|name| outcome.metric(name)), [3, 3000, 0]);
    });
}

#[test]
fn ties_that_do_not_fit_get_smaller_batches_too() {
    on_any_gpu(async || {
        let session = session().await;
        let sql = "SELECT id FROM t ORDER BY predict_value('$TMP/sum', a * 0, 0, 0), id DESC LIMIT 2";
        for kilobytes in (40..120).step_by(8) {
            session.set("predict.gpu_memory_limit", format!("{kilobytes}K")).await;
            let outcome = session.run(sql).await;
            assert_eq!(outcome.rows(), ["2999", "2998"]);
            assert_eq!((outcome.count("GpuTopKExec"), outcome.metric("gpu_rows")), (1, 3000));
        }
    });
}

#[test]
fn the_next_query_uses_a_device_that_has_come_back() {
    on_simulator(async |simulator| {
        let session = session().await;
        simulator.fail_from_call(1, UNKNOWN_ERROR);
        session.assert_error(QUERY, FORBIDDEN).await;
        simulator.clear_failures();
        assert_eq!(session.rows(QUERY).await, ANSWER);
    });
}

#[test]
fn a_card_that_is_lost_in_mid_query_is_not_used_again() {
    const LOSS: &str = "CUDA_ERROR_ILLEGAL_ADDRESS; restart the process to use this GPU again";
    for may_fall_back in [true, false] {
        on_simulator(async |simulator| {
            let session = session().await;
            let launches = session.run(EVERY_ROW).await.metric("kernel_launches");
            session.set("predict.gpu_fallback", may_fall_back).await;
            simulator.fault_after_launches(launches as u64 / 2);
            if may_fall_back {
                let outcome = session.run(EVERY_ROW).await;
                assert_eq!(outcome.rows(), every_row());
                assert_eq!([outcome.metric("gpu_rows"), outcome.metric("cpu_rows")], [1000, 2000]);
                assert!(
                    outcome
                        .explained()
                        .contains(&format!("fell_back=[the CUDA driver could not finish its work: {LOSS}]"))
                );
            } else {
                session.assert_error(EVERY_ROW, LOSS).await;
                assert_no_query_memory(&session).await;
                session.assert_error(QUERY, LOSS).await;
            }

            let calls = simulator.calls();
            session.set("predict.gpu_fallback", true).await;
            let outcome = session.run(QUERY).await;
            assert_eq!(
                (outcome.rows(), outcome.count("PredictExec")),
                (ANSWER.map(str::to_owned).to_vec(), 1)
            );
            assert!(outcome.explained().contains(LOSS));
            assert_eq!(simulator.calls(), calls, "the driver is left alone");

            // Nor does a new engine help.
            datafusion_predict::Engine::new().register(&session.ctx).unwrap();
            let outcome = session.run(QUERY).await;
            assert_eq!((outcome.rows(), outcome.metric("gpu_rows")), (ANSWER.map(str::to_owned).to_vec(), 0));
            assert!(outcome.explained().contains(LOSS));
        });
    }
}

#[test]
fn a_full_card_gives_its_reason_and_is_used_once_it_has_room() {
    for (capacity, action) in [(0, "create a context"), (300, "allocate")] {
        on_simulator(async |simulator| {
            let (session, reason) = (session().await, format!("the CUDA driver could not {action}"));
            simulator.set_capacity(capacity);
            session.assert_error(EVERY_ROW, &format!("{FORBIDDEN}: {reason}")).await;
            session.set("predict.gpu_fallback", true).await;
            let outcome = session.run(EVERY_ROW).await;
            assert_eq!((outcome.rows(), outcome.metric("cpu_rows")), (every_row(), 3000));
            let plan = outcome.explained();
            assert!(
                plan.contains(&format!("fell_back=[{reason}")) && plan.contains("OUT_OF_MEMORY"),
                "{plan}"
            );
            assert!(simulator.openings() <= 2, "each query tries to open it once");

            simulator.set_capacity(1 << 30);
            assert_eq!(session.run(EVERY_ROW).await.metric("gpu_rows"), 3000);
        });
    }
}

#[test]
fn features_that_no_kernel_takes_are_scored_on_the_cpu() {
    on_any_gpu(async || {
        let session = session().await;
        session.run("CREATE TABLE lists (v FLOAT[], w FLOAT[]) AS VALUES ([5.1, 3.5], [1.4, 0.2])").await;
        let sql = "SELECT predict_label('models/onnx/forest_leaf.onnx', v, w) FROM lists";
        session
            .assert_error(sql, &format!("{FORBIDDEN}: no GPU kernel computes which features v@0 holds"))
            .await;
        session.set("predict.gpu_fallback", true).await;
        let outcome = session.run(sql).await;
        assert_eq!(outcome.rows(), ["0"]);
        assert_eq!(["cpu_rows", "gpu_rows"].map(|name| outcome.metric(name)), [1, 0]);
    });
}
