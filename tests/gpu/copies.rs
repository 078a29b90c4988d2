//! What crosses the bus, by the driver's own count.

use crate::driver::{ANSWER, EVERY_ROW, QUERY, every_row, on_any_gpu, on_simulator, session};

#[test]
fn a_filter_a_model_and_a_top_k_share_their_copies() {
    on_simulator(async |simulator| {
        let session = session().await;
        assert_eq!(session.rows(QUERY).await, ANSWER);
        assert_eq!(
            (simulator.uploads(), simulator.downloads()),
            (3, 1),
            "the weights, the rows and the constants"
        );

        let (allocations, launches) = (simulator.allocations(), simulator.launches());
        let outcome = session.run(QUERY).await;
        assert_eq!(outcome.rows(), ANSWER);
        assert_eq!(
            (simulator.uploads(), simulator.downloads()),
            (3 + 1, 1 + 1),
            "the weights and the rows stay"
        );
        assert_eq!(simulator.allocations(), allocations, "the first query's buffers are reused");
        assert_eq!(outcome.metric("kernel_launches") as u64, simulator.launches() - launches);
        assert_eq!(
            [outcome.metric("gpu_rows"), outcome.metric("cpu_rows"), outcome.metric("jobs")],
            [3000, 0, 1]
        );
    });
}

#[test]
fn only_what_a_kernel_reads_is_copied() {
    on_any_gpu(async || {
        let session = session().await;
        let outcome = session.run("SELECT id, note, predict_value('$TMP/sum', a, a, a) FROM t").await;
        assert_eq!(outcome.rows()[2], format!("2 {} 222.5", "x".repeat(100)));
        let (one_float_column, uploaded) = (3000 * size_of::<f32>(), outcome.metric("bytes_uploaded"));
        assert!((one_float_column..one_float_column * 5 / 4).contains(&uploaded), "{uploaded}");
        // Any result may be NaN, so each has a byte that says whether it is NULL.
        assert_eq!(outcome.metric("bytes_downloaded"), one_float_column + 3000);
    });
}

#[test]
fn rows_are_counted_as_scored_even_if_they_are_never_downloaded() {
    on_any_gpu(async || {
        let session = session().await;
        let sql = "SELECT id FROM t WHERE id < 1500 ORDER BY predict_value('$TMP/sum', a, try_cast(a AS TINYINT), 0) LIMIT 1";
        let outcome = session.run(sql).await;
        assert_eq!((outcome.rows(), outcome.count("DeviceToHostExec")), (vec!["0".to_owned()], 1));
        assert_eq!(session.number("SELECT rows_scored FROM predict_models()").await, 128);
        session.run(QUERY).await;
        assert_eq!(session.number("SELECT rows_scored FROM predict_models()").await, 128 + 2990);
    });
}

#[test]
fn partitions_are_spread_over_the_gpus_unless_one_is_named() {
    on_simulator(async |simulator| {
        simulator.set_devices(2);
        let session = session().await;
        session.set("datafusion.execution.target_partitions", 2).await;
        session.set("predict.device", "cuda:1").await;
        assert_eq!(session.rows(&format!("{EVERY_ROW} ORDER BY 1")).await, every_row());
        let named = simulator.launches_on(1);
        assert!(simulator.launches_on(0) == 0 && named > 0);

        session.set("predict.device", "cuda").await;
        assert_eq!(session.rows(&format!("{EVERY_ROW} ORDER BY 1")).await, every_row());
        assert!(simulator.launches_on(0) > 0 && simulator.launches_on(1) > named);
        let listed = session.rows("SELECT device, kernel_launches FROM predict_devices()").await;
        let [first, second] = [0, 1].map(|gpu| format!("cuda:{gpu} {}", simulator.launches_on(gpu)));
        assert_eq!(listed, ["cpu 0".to_owned(), first, second]);
    });
}

#[test]
fn the_rows_of_an_endless_input_come_out_as_they_arrive() {
    on_any_gpu(async || {
        crate::support::endless::assert_rows_come_out(&session().await, "DeviceToHostExec").await
    });
}
