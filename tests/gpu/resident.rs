//! The columns of in-memory tables stay on the device between queries.

use datafusion::arrow::buffer::ScalarBuffer;

use crate::driver::{
    figure, nearest, on_any_gpu, on_simulator, random_vectors, register_vectors, session, strict_session,
};
use crate::support::session::{Outcome, Session};

const WIDTH: usize = 32;

/// Searches the table `d`, which must hold `vectors`.
async fn search(session: &Session, vectors: &[f32], seed: u64) -> Outcome {
    let query = random_vectors(seed, 1, WIDTH);
    let outcome = session.run(&format!("SELECT id FROM d ORDER BY l2_distance(v, {query:?}) LIMIT 10")).await;
    assert_eq!(outcome.rows(), nearest(vectors, &query, 10));
    assert_eq!((outcome.count("GpuTopKExec"), outcome.metric("gpu_rows")), (1, vectors.len() / WIDTH));
    outcome
}

#[test]
fn a_search_takes_few_jobs_and_the_next_one_uploads_next_to_nothing() {
    on_any_gpu(async || {
        let (session, vectors) = (strict_session().await, random_vectors(0, 50_000, WIDTH));
        for (partitions, is_copied) in [(2, false), (16, true)] {
            session.set("datafusion.execution.target_partitions", partitions).await;
            register_vectors(&session, "d", vectors.clone(), WIDTH);
            if is_copied {
                session.run("CREATE OR REPLACE TABLE d AS SELECT id, v::FLOAT[] AS v FROM d").await;
            }
            let (first, second) = (search(&session, &vectors, 1).await, search(&session, &vectors, 2).await);
            assert!(first.metric("jobs") <= 4 && first.metric("bytes_uploaded") >= size_of_val(&vectors[..]));
            assert!(
                second.metric("bytes_uploaded") * 20 <= first.metric("bytes_uploaded"),
                "{}",
                second.explained()
            );
        }
    });
}

#[test]
fn new_rows_at_the_same_address_are_uploaded_again() {
    on_any_gpu(async || {
        let (session, mut memory) = (strict_session().await, vec![0.0; 3000 * WIDTH]);
        let address = memory.as_ptr();
        for seed in 0..3 {
            let vectors = random_vectors(seed, 3000, WIDTH);
            memory.copy_from_slice(&vectors);
            let shared = ScalarBuffer::from(memory);
            register_vectors(&session, "d", shared.clone(), WIDTH);
            let uploaded = search(&session, &vectors, 9).await.metric("bytes_uploaded");
            assert!(search(&session, &vectors, 9).await.metric("bytes_uploaded") * 20 <= uploaded);
            session.run("DROP TABLE d").await;
            memory = shared.into_inner().into_vec().expect("the device should not keep the table alive");
            assert_eq!(memory.as_ptr(), address);
        }
    });
}

#[test]
fn a_changed_table_gives_its_new_rows() {
    on_any_gpu(async || {
        let session = session().await;
        let largest = async || {
            let sql =
                "SELECT predict_value('$TMP/sum', a, 0, 0) AS p FROM t ORDER BY p DESC NULLS LAST LIMIT 1";
            session.run(sql).await;
            let outcome = session.run(sql).await;
            assert!(outcome.metric("gpu_rows") > 2000 && outcome.metric("bytes_uploaded") < 4000);
            outcome.rows().remove(0)
        };
        assert_eq!(largest().await, "2999.5");
        for (change, expected) in [
            ("INSERT INTO t VALUES (-1, 5000, '')", "5000.5"),
            ("UPDATE t SET a = 7000 WHERE id = 10", "7000.5"),
            ("UPDATE t SET a = 1 WHERE id = 10", "5000.5"),
            ("DELETE FROM t WHERE id < 0", "2999.5"),
            ("CREATE OR REPLACE TABLE t AS SELECT id, -a AS a FROM t", "0.5"),
        ] {
            session.run(change).await;
            assert_eq!(largest().await, expected, "{change}");
        }
    });
}

#[test]
fn each_way_of_reading_a_column_has_its_own_copy() {
    on_any_gpu(async || {
        let session = session().await;
        session
            .run("CREATE TABLE s AS SELECT id, CASE WHEN id % 7 > 0 THEN [a, 1, 0]::FLOAT[] END AS v FROM t")
            .await;
        let queries = [
            "SELECT count(v), max(predict_value('$TMP/sum', v)) FROM s",
            "SELECT max(l2_distance(v, [0, 1, 0])), max(inner_product(v, [1e-60, 0, 0])) FROM s",
            "SELECT sum(predict_value('$TMP/sum', v)) FROM (SELECT v FROM s LIMIT 1500 OFFSET 501)",
        ];
        for sql in queries.iter().chain(&queries) {
            session.set("predict.device", "cpu").await;
            let expected = session.rows(sql).await;
            session.set("predict.device", "cuda").await;
            let outcome = session.run(sql).await;
            assert!(outcome.rows() == expected && outcome.metric("gpu_rows") > 0, "{sql}");
        }
    });
}

#[test]
fn a_dropped_table_gives_its_device_memory_back() {
    on_simulator(async |simulator| {
        let (session, vectors) = (strict_session().await, random_vectors(0, 10_000, WIDTH));
        register_vectors(&session, "d", vectors.clone(), WIDTH);
        search(&session, &vectors, 1).await;
        let before = figure(&session, "cached_bytes").await;
        session.run("DROP TABLE d").await;
        let after = figure(&session, "cached_bytes").await;
        assert_eq!((before - after, simulator.used_bytes()), (size_of_val(&vectors[..]), after));
    });
}

#[test]
fn of_a_table_that_is_over_the_limit_a_part_stays() {
    on_any_gpu(async || {
        let (session, vectors) = (strict_session().await, random_vectors(0, 20_000, 3));
        session.set("datafusion.execution.target_partitions", 1).await;
        session.set("datafusion.execution.batch_size", 500).await;
        register_vectors(&session, "d", vectors.clone(), 3);
        // A small memory pool keeps the jobs small.
        session.set("datafusion.runtime.memory_limit", "1M").await;
        session.set("predict.gpu_memory_limit", "200K").await;
        let mut uploads = Vec::new();
        for _ in 0..3 {
            let outcome = session.run("SELECT id FROM d ORDER BY l2_distance(v, [0, 0, 0]) LIMIT 3").await;
            assert_eq!(outcome.rows(), nearest(&vectors, &[0.0; 3], 3));
            assert!(figure(&session, "cached_bytes").await <= 200 << 10);
            uploads.push(outcome.metric("bytes_uploaded"));
        }
        assert!(
            uploads[1..].iter().all(|&later| (uploads[0] / 4..uploads[0] * 2 / 3).contains(&later)),
            "{uploads:?}"
        );
    });
}
