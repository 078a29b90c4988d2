//! Which version of a model file a query gets.

use datafusion::physical_plan::collect;

use crate::support::fixtures::{LINEAR, write_model};
use crate::support::session::{Session, cells};

const QUERY: &str = "SELECT predict('$TMP/m', a) FROM t";

/// Saves a model that multiplies its one feature by each of `factors`.
fn save(session: &Session, factors: &[f32]) {
    let layer = (factors.to_vec(), vec![0.0; factors.len()]);
    write_model(&session.folder.path().join("m"), &[layer], LINEAR);
}

async fn session() -> Session {
    let session = Session::on("cpu").await;
    session.run("CREATE TABLE t AS SELECT 10 AS a").await;
    save(&session, &[1.0]);
    session
}

#[tokio::test]
async fn the_next_query_sees_a_replaced_file() {
    let session = session().await;
    assert_eq!(session.rows(QUERY).await, ["[10.0]"]);
    assert_eq!(session.rows(QUERY).await, ["[10.0]"]);
    assert_eq!(session.number("SELECT loads FROM predict_models()").await, 1);
    save(&session, &[2.0]);
    assert_eq!(session.rows(QUERY).await, ["[20.0]"]);
    save(&session, &[3.0, 4.0]);
    assert_eq!(session.rows(QUERY).await, ["[30.0, 40.0]"]);
}

#[tokio::test]
async fn a_planned_query_keeps_its_version_through_replacement_and_eviction() {
    let session = session().await;
    let plan = session.plan(QUERY).await.unwrap();
    save(&session, &[2.0]);
    assert_eq!(session.rows(QUERY).await, ["[20.0]"]);
    assert!(session.engine.unload(&session.expand("$TMP/m")).unwrap());
    std::fs::remove_file(session.folder.path().join("m")).unwrap();
    assert_eq!(cells(&collect(plan, session.ctx.task_ctx()).await.unwrap()), [["[10.0]"]]);
    session.assert_error(QUERY, "model file not found").await;
}

#[tokio::test]
async fn views_and_prepared_statements_take_the_current_version() {
    let session = session().await;
    session.run(&format!("CREATE VIEW v AS {QUERY}")).await;
    session.run(&format!("PREPARE on_column AS {QUERY}")).await;
    session.run("PREPARE on_constant AS SELECT predict('$TMP/m', 10)").await;
    let statements = ["SELECT * FROM v", "EXECUTE on_column", "EXECUTE on_constant"];
    for factor in [1.0, 2.0] {
        save(&session, &[factor]);
        for statement in statements {
            assert_eq!(session.rows(statement).await, [format!("[{:?}]", 10.0 * factor)], "{statement}");
        }
    }
    save(&session, &[3.0, 4.0]);
    // A view has promised its column types. DataFusion works those of a prepared statement out again.
    session.assert_error(statements[0], "has changed shape").await;
    for statement in &statements[1..] {
        assert_eq!(session.rows(statement).await, ["[30.0, 40.0]"]);
    }
}

#[tokio::test]
async fn a_pinned_version_is_that_one_or_an_error() {
    let session = session().await;
    let version = &session.rows("SELECT version FROM model_info('$TMP/m')").await[0];
    let pinned = format!("SELECT predict('$TMP/m#version={version}', a) FROM t");
    assert_eq!(session.rows(&pinned).await, ["[10.0]"]);
    save(&session, &[2.0]);
    session.engine.unload(&session.expand("$TMP/m")).unwrap();
    session.assert_error(&pinned, version).await;
}

#[tokio::test]
async fn a_failure_is_not_remembered() {
    let session = session().await;
    std::fs::write(session.folder.path().join("m"), "half a fi").unwrap();
    session.assert_error(QUERY, "/m: ").await;
    save(&session, &[5.0]);
    assert_eq!(session.rows(QUERY).await, ["[50.0]"]);
}
