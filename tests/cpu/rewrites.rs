//! The rewrites across query and model. Each keeps the rows that the query gives with them off.

use crate::support::session::{Outcome, Session};

/// 2,000 `facts`, with 20 values of `dim`; 40 `dims`, of which the last has a vector that no model takes.
async fn session() -> Session {
    let session = Session::on("cpu").await;
    let tables = [
        (
            "facts",
            "value AS id, value % 20 AS dim, (value % 7)::FLOAT AS a, [value % 5, 1, 2]::FLOAT[] AS v FROM range(2000)",
        ),
        (
            "dims",
            "value AS id, value::FLOAT AS b, CASE WHEN value < 39 THEN [value, 1, 2] ELSE [1] END::FLOAT[] AS w FROM range(40)",
        ),
    ];
    for (name, columns) in tables {
        session.run(&format!("COPY (SELECT {columns}) TO '$TMP/{name}.parquet'")).await;
        session
            .run(&format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '$TMP/{name}.parquet'"))
            .await;
    }
    session.set("datafusion.execution.batch_size", 100).await;
    session
}

/// The query's outcome with the rewrites on, and the rows that it scored.
pub async fn rewritten(session: &Session, sql: &str) -> (Outcome, usize) {
    session.set("predict.optimize", false).await;
    let mut expected = session.rows(sql).await;
    session.set("predict.optimize", true).await;
    let total = "SELECT coalesce(sum(rows_scored), 0) FROM predict_models()";
    let before = session.number(total).await;
    let outcome = session.run(sql).await;
    let mut rows = outcome.rows();
    if !sql.contains("ORDER BY") {
        rows.sort();
        expected.sort();
    }
    assert_eq!(rows, expected, "{sql}\n{}", outcome.explained());
    (outcome, session.number(total).await - before)
}

async fn assert_scored(session: &Session, cases: &[(&str, usize)]) {
    for &(sql, expected) in cases {
        let (outcome, scored) = rewritten(session, sql).await;
        assert!(!outcome.rows().is_empty(), "{sql}");
        assert_eq!(scored, expected, "{sql}\n{}", outcome.explained());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_is_scored_once() {
    let cases = [
        "SELECT id, predict('$TMP/same', v)[1], predict('$TMP/same', v)[2], predict_label('$TMP/same', v) FROM facts
         WHERE predict('$TMP/same', v)[1] BETWEEN 1 AND 3 ORDER BY predict('$TMP/same', v)[-1], id",
        "SELECT predict('$TMP/sum', v), predict_value('$TMP/sum', v) * predict_value('$TMP/sum', v) FROM facts
         WHERE predict_value('$TMP/sum', v) > 211 OR predict_value('$TMP/sum', v) < 0",
        "SELECT predict_label('$TMP/same', x), sum(first) FROM (SELECT v AS x, predict('$TMP/same', v)[1] AS first FROM facts)
         GROUP BY predict_label('$TMP/same', x)",
        "SELECT id, predict_value('$TMP/sum', v) AS p FROM facts ORDER BY predict('$TMP/sum', v)[1] DESC, id LIMIT 5",
    ];
    assert_scored(&session().await, &cases.map(|sql| (sql, 2000))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cheap_conditions_and_limits_come_first() {
    let cases = [
        ("SELECT id FROM facts WHERE predict_value('$TMP/sum', v) BETWEEN 0 AND 212 AND dim = 1", 100),
        (
            "SELECT * FROM (SELECT dim, predict_value('$TMP/sum', v) AS p FROM facts) WHERE p > 0 AND dim = 1",
            100,
        ),
        ("SELECT predict_value('$TMP/sum', 0, 0, a - a) FROM facts LIMIT 7", 7),
        (
            "SELECT id, predict('$TMP/same', v), predict('$TMP/same', v)[2] FROM facts ORDER BY a DESC, id LIMIT 7",
            7,
        ),
        ("SELECT predict_value('$TMP/sum', v) FROM facts ORDER BY id % 9, id LIMIT 4 OFFSET 3", 4),
        (
            "SELECT id, predict('$TMP/same', v), predict_value('$TMP/sum', v) AS p FROM facts ORDER BY p, id LIMIT 7",
            2007,
        ),
    ];
    assert_scored(&session().await, &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_runs_on_the_side_of_a_join_that_has_fewer_rows() {
    let cases = [
        ("SELECT f.id, predict_value('$TMP/sum', b, 0, 0) FROM facts f JOIN dims d ON dim = d.id", 40),
        ("SELECT sum(predict('$TMP/same', b, 1, 2)[1]) FROM dims d LEFT JOIN facts f ON dim = d.id", 40),
        (
            "SELECT f.id FROM facts f CROSS JOIN dims d ORDER BY predict_value('$TMP/sum', b, 0, 0), f.id LIMIT 3",
            40,
        ),
        (
            "SELECT f.id, predict('$TMP/sum', b, 0, 0) FROM facts f JOIN dims d ON dim = d.id
          WHERE predict_value('$TMP/sum', b, 0, 0) > 5",
            40,
        ),
        ("SELECT predict_value('$TMP/sum', v) FROM facts f JOIN dims d ON dim = d.id WHERE b = 3", 100),
        (
            "SELECT f.id FROM facts f JOIN dims d ON (dim % 2)::TEXT = (d.id % 2)::TEXT WHERE predict_value('$TMP/sum', v) > 0",
            2000,
        ),
    ];
    assert_scored(&session().await, &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moved_call_fails_only_for_a_row_that_the_query_keeps() {
    let session = session().await;
    let sql = "SELECT f.id, predict_value('$TMP/sum', w) FROM facts f JOIN dims d ON dim = d.id";
    assert_scored(&session, &[(sql, 39)]).await;
    session.assert_error(&sql.replace("ON dim", "ON dim + 20"), "takes 3 features").await;

    // Trees give a number for the NULLs of an outer join, so that call stays above it.
    let padded = "SELECT predict_value('models/trees/xgboost-3.2/stump.json', b) FROM facts LEFT JOIN dims d ON dim + 30 = d.id";
    assert_scored(&session, &[(padded, 2000)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn outputs_that_are_not_read_are_not_computed() {
    let session = session().await;
    let digits = |columns: &str| {
        format!(
            "SELECT {columns} FROM (SELECT predict('models/digits.safetensors', features)[8] AS p, * FROM 'models/data/digits.parquet')"
        )
    };
    let plan = rewritten(&session, &digits("p, predict('models/digits.safetensors', features)[-1]"))
        .await
        .0
        .explained();
    assert!(plan.contains("specialized=[2 of 10 outputs]") && !plan.contains("array_element"), "{plan}");
    let plan = rewritten(&session, &digits("p, predict_label('models/digits.safetensors', features)"))
        .await
        .0
        .explained();
    assert!(!plan.contains("specialized"), "{plan}");

    // A softmax needs all of its classes.
    for (file, is_cut) in [("multiclassova", true), ("multiclass", false)] {
        let model = format!("models/trees/lightgbm-4.7/{file}.txt");
        let width = session.number(&format!("SELECT inputs FROM model_info('{model}')")).await;
        let sql = format!("SELECT predict('{model}', {})[2] FROM facts", vec!["a - 3"; width].join(", "));
        let plan = rewritten(&session, &sql).await.0.explained();
        assert_eq!(plan.contains("splits, 1 of "), is_cut, "{plan}");
    }
}
