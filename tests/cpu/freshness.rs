//! How a context learns that a remote model has changed, and what it is told when it cannot.

use std::error::Error as _;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use datafusion_predict::{Engine, Error, ErrorKind};
use futures::future::join_all;

use crate::support::fixtures::{LINEAR, model_bytes, scaled_sum};
use crate::support::tenant::Tenant;

/// Each gives 10 times the model's factor.
const QUERIES: [&str; 8] = [
    "SELECT predict_value('$M', x) FROM t",
    "SELECT predict_value('$M', 10)",
    "SELECT predict('$M', x)[1] FROM t WHERE predict_value('$M', x) > 0",
    "SELECT (SELECT max(predict_value('$M', x)) FROM t)",
    "SELECT predicted_value FROM predict_table('$M', (SELECT [x] AS features FROM t))",
    "SELECT named(x)[1] FROM t",
    "SELECT * FROM v",
    "EXECUTE p(10)",
];

async fn warm(engine: &Engine) -> Tenant {
    let tenant = Tenant::with_model(engine, scaled_sum(1, 2.0)).await;
    tenant.rows("CREATE TABLE t AS SELECT 10 AS x").await;
    tenant.rows("CREATE FUNCTION named() LANGUAGE model AS '$M'").await;
    tenant.rows("CREATE VIEW v AS SELECT predict('$M', x)[1] FROM t").await;
    tenant.rows("PREPARE p(INT) AS SELECT predict_value('$M', $1)").await;
    tenant
}

/// On one thread, a query that waited for the store there would never let the test open the gate.
#[tokio::test(flavor = "current_thread")]
async fn no_worker_waits_for_the_check_of_a_warm_model() {
    let tenant = warm(&Engine::builder().store_timeout(Duration::from_secs(20)).build().unwrap()).await;
    let (gate, before) = (tenant.store.gate.write().await, tenant.store.reads.load(SeqCst));
    let unrelated = async {
        while tenant.store.reads.load(SeqCst) < before + QUERIES.len() + 1 {
            assert_eq!(tenant.rows("SELECT 1").await, ["1"]);
            tokio::task::yield_now().await;
        }
        drop(gate);
    };
    let scores = join_all(QUERIES.map(|sql| tenant.rows(sql)));
    let (scores, info, ()) =
        tokio::join!(scores, tenant.rows("SELECT inputs FROM model_info('$M')"), unrelated);
    assert_eq!((scores, info), (vec![vec!["20.0".to_owned()]; QUERIES.len()], vec!["1".to_owned()]));
}

#[tokio::test]
async fn each_query_sees_the_current_version_with_one_request() {
    let tenant = warm(&Engine::new()).await;
    for (factor, sql) in (3u8..).zip(QUERIES) {
        tenant.publish(scaled_sum(1, factor.into())).await;
        assert_eq!(tenant.rows(sql).await, [format!("{factor}0.0")], "{sql}");
        let before = tenant.store.reads.load(SeqCst);
        tenant.rows(sql).await;
        assert_eq!(tenant.store.reads.load(SeqCst), before + 1, "{sql}");
    }
    let plan = tenant.rows("EXPLAIN SELECT predict('$M', x)[1] FROM t").await.join("");
    assert!(plan.contains("PredictExec") && plan.contains("outputs=[predict[1] as"), "{plan}");
}

#[tokio::test]
async fn a_new_version_may_take_and_give_other_things() {
    let tenant = warm(&Engine::new()).await;
    tenant.publish(model_bytes(&[(vec![1.0, 1.0, 2.0, 2.0], vec![0.0; 2])], LINEAR)).await;
    assert_eq!(
        tenant.rows("SELECT * FROM (SELECT predict('$M', x, 1) FROM t) ORDER BY 1").await,
        ["[11.0, 22.0]"]
    );
    for (name, expected) in [("a", "1.0"), ("b", "2.0")] {
        tenant.publish(model_bytes(&[(vec![1.0], vec![0.0])], &[LINEAR[0], ("feature_names", name)])).await;
        let sql = "SELECT predicted_value FROM predict_table('$M', (SELECT 1 AS a, 2 AS b))";
        assert_eq!(tenant.rows(sql).await, [expected]);
    }
}

#[tokio::test]
async fn an_interval_saves_the_requests_until_it_has_passed() {
    let patient = warm(&Engine::builder().check_interval(Duration::from_secs(3600)).build().unwrap()).await;
    patient.publish(scaled_sum(1, 3.0)).await;
    let before = patient.store.reads.load(SeqCst);
    assert_eq!(join_all(QUERIES.map(|sql| patient.rows(sql))).await, [["20.0"]; QUERIES.len()]);
    assert_eq!(patient.store.reads.load(SeqCst), before);

    let eager = warm(&Engine::builder().check_interval(Duration::from_millis(20)).build().unwrap()).await;
    eager.publish(scaled_sum(1, 3.0)).await;
    tokio::time::sleep(Duration::from_millis(30)).await;
    assert_eq!(eager.rows(QUERIES[0]).await, ["30.0"]);
}

#[tokio::test]
async fn an_error_has_a_kind_and_keeps_its_source() {
    let tenant = warm(&Engine::new()).await;
    for (kind, sql) in [
        (ErrorKind::NotFound, "SELECT predict('$M-old', 1)"),
        (ErrorKind::NotFound, "SELECT * FROM model_info('nowhere')"),
        (ErrorKind::Changed, "SELECT predict_value('$M#version=0123456789abcdef', 1)"),
        (ErrorKind::Options, "SELECT predict('$M#colour=red', 1)"),
        (ErrorKind::Format, "SELECT predict('Cargo.toml', 1)"),
        (ErrorKind::Input, "SELECT predict('$M', 1, 2)"),
        (ErrorKind::Input, "SELECT predict('$M', range(value)) FROM range(1, 100)"),
    ] {
        assert_eq!(tenant.error_kind(sql).await, kind, "{sql}");
    }
    tenant.store.is_down.store(true, SeqCst);
    let outage = tenant.try_rows(QUERIES[0]).await.unwrap_err();
    let outage = Error::find(&outage).unwrap();
    assert_eq!(outage.kind(), ErrorKind::Unavailable);
    assert!(matches!(
        outage.source().unwrap().downcast_ref(),
        Some(object_store::Error::Generic { store: "mem", .. })
    ));
}
