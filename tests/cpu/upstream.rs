//! Each fault of DataFusion's that `src/upstream/` remedies. When DataFusion has become right, a test here fails, and its
//! remedy can go.

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::{Engine, Session};
use futures::FutureExt;

use crate::support::session::cells;

/// With one partition, the wrong answers are the same on every run.
fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(1)
}

/// The rows of the last statement. Before the first, each of `tables` is saved as Parquet and registered.
async fn rows(
    context: &SessionContext,
    session: Option<&Session>,
    tables: &[(&str, &str)],
    sql: &str,
) -> Result<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let save = |(name, query): &(&str, &str)| {
        let path = folder.path().join(format!("{name}.parquet")).display().to_string();
        format!(
            "COPY ({query}) TO '{path}'; CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{path}';"
        )
    };
    let mut batches = Vec::new();
    for statement in (tables.iter().map(save).collect::<String>() + sql).split(';') {
        let frame = match session {
            Some(session) => session.sql(statement).await?,
            None => context.sql(statement).await?,
        };
        batches = frame.collect().await?;
    }
    Ok(cells(&batches).iter().map(|row| row.join(" ")).collect())
}

async fn assert_remedied(tables: &[(&str, &str)], sql: &str, expected: &[&str]) {
    let session = Session::builder().config(config()).build(&Engine::new()).unwrap();
    assert_eq!(rows(session.context(), Some(&session), tables, sql).await.unwrap(), expected, "{sql}");
    let stock = SessionContext::new_with_config(config());
    let outcome = std::panic::AssertUnwindSafe(rows(&stock, None, tables, sql)).catch_unwind().await;
    assert!(!matches!(outcome, Ok(Ok(found)) if found == expected), "DataFusion is now right about {sql}");
}

#[tokio::test]
async fn float_statistics() {
    let tables = [("t", "SELECT unnest([1.0, 'NaN'::DOUBLE, 1.0]) AS x")];
    assert_remedied(&tables, "SELECT x FROM t", &["1.0", "NaN", "1.0"]).await;
    assert_remedied(&tables, "SELECT max(x) FROM t", &["NaN"]).await;
    assert_remedied(&tables, "SELECT x FROM t WHERE x > 5", &["NaN"]).await;
}

#[tokio::test]
async fn filter_names() {
    let tables =
        [("s", "SELECT 1 AS id, 7 AS x"), ("b", "SELECT value AS k, 10 * value AS x FROM range(1, 4)")];
    let sql = "SELECT b.x FROM s RIGHT JOIN b ON b.k = s.id WHERE b.x <> 30 AND s.x IS NULL";
    assert_remedied(&tables, sql, &["20"]).await;
}

#[tokio::test]
async fn padded_constants() {
    let tables = [
        ("l", "SELECT value AS id FROM range(1, 5)"),
        ("r", "SELECT 2 * value AS id, 1 AS flag FROM range(1, 3)"),
    ];
    let sql = "SELECT l.id FROM l LEFT JOIN r ON l.id = r.id AND r.flag = 1 ORDER BY flag, l.id LIMIT 2";
    assert_remedied(&tables, sql, &["2", "4"]).await;
}

#[tokio::test]
async fn shadowed_columns() {
    let sql = "CREATE TABLE t AS SELECT 3.0 km, {h: 40.0} s;
               SELECT km + s['h'] FROM (SELECT km * 10 AS km, s FROM t WHERE km > 0)";
    assert_remedied(&[], sql, &["70.0"]).await;
}

#[tokio::test]
async fn offset_sorts() {
    let tables = [("t", "SELECT * FROM (VALUES (1, 5), (2, 9), (3, 7)) t(id, x)")];
    assert_remedied(&tables, "SELECT sum(id) FROM (SELECT id FROM t ORDER BY x DESC OFFSET 2)", &["1"]).await;
    assert_remedied(
        &tables,
        "SELECT id FROM (SELECT * FROM t ORDER BY x DESC OFFSET 1) ORDER BY id",
        &["1", "3"],
    )
    .await;
}

#[tokio::test]
async fn grouped_extremes() {
    let tables = [(
        "t",
        "SELECT g, x::DOUBLE AS x FROM (VALUES (1, '0.9'), (1, 'NaN'), (1, '0.1'), (2, '-inf')) t(g, x)",
    )];
    assert_remedied(&tables, "SELECT max(x) FROM t GROUP BY g ORDER BY g", &["NaN", "-inf"]).await;
}

#[tokio::test]
async fn total_rows() {
    assert_remedied(&[], "SELECT * FROM (SELECT count(*) AS n, 2 AS k FROM range(5)) WHERE k > 2", &[]).await;
    assert_remedied(&[], "SELECT count(*) FROM range(5) HAVING random() > 2", &[]).await;
}

#[tokio::test]
async fn spaceship() {
    assert_remedied(&[], "SELECT [1.0, 0.0] <=> [0.0, 1.0]", &["1.0"]).await;
}

#[tokio::test]
async fn prepared() {
    assert_remedied(&[], "PREPARE p(FLOAT[]) AS SELECT $1[1]; EXECUTE p([1.5, 2])", &["1.5"]).await;
}

#[tokio::test]
async fn bare_from() {
    assert_remedied(&[], "FROM range(2)", &["0", "1"]).await;
}

#[tokio::test]
async fn counted_sets() {
    let sql = "SELECT * FROM (VALUES (1), (1), (1)) a(x) EXCEPT ALL SELECT 1";
    assert_remedied(&[], sql, &["1", "1"]).await;
}

#[tokio::test]
async fn null_members() {
    let sql =
        "SELECT value FROM range(3) WHERE value = 0 OR value NOT IN (SELECT nullif(value, 1) FROM range(2))";
    assert_remedied(&[], sql, &["0"]).await;
}

#[tokio::test]
async fn sliced_lists() {
    let sql = "SELECT (v::FLOAT[2])[1], arrow_cast(v, 'FixedSizeList(2, Int64)')[2] FROM (SELECT * FROM t OFFSET 2)";
    assert_remedied(&[("t", "SELECT [value, 2 * value] AS v FROM range(3)")], sql, &["2.0 4"]).await;
}

#[tokio::test]
async fn row_changes() {
    assert_remedied(
        &[],
        "CREATE TABLE t AS SELECT 1 AS x; DELETE FROM t WHERE false; SELECT x FROM t",
        &["1"],
    )
    .await;
}

#[tokio::test]
async fn sliding_sums() {
    let sql = "SELECT sum(x::DOUBLE) OVER (ORDER BY id ROWS 1 PRECEDING)
               FROM (VALUES (1, 'NaN'), (2, '1'), (3, '2')) t(id, x) ORDER BY id";
    assert_remedied(&[], sql, &["NaN", "NaN", "3.0"]).await;
}

#[tokio::test]
async fn zoned_timestamps() {
    let sql =
        "SET datafusion.execution.time_zone = '+02:00'; SELECT date_part('hour', to_timestamp(text)) FROM t";
    assert_remedied(
        &[("t", "SELECT unnest(['2026-01-01T05:00', '2026-01-01T06:00']) || ':00' AS text")],
        sql,
        &["5", "6"],
    )
    .await;
}

#[tokio::test]
async fn sort_keys() {
    let sql = "SELECT value FROM (SELECT DISTINCT value FROM range(20000)) ORDER BY sqrt(DISTANCE([value * 1.0], [7.25])) LIMIT 2";
    let config = || SessionConfig::new().with_target_partitions(2);
    let session = Session::builder().config(config()).build(&Engine::new()).unwrap();
    let ours = rows(session.context(), Some(&session), &[], &sql.replace("DISTANCE", "l2_distance")).await;
    assert_eq!(ours.unwrap(), ["7", "8"]);
    let stock = SessionContext::new_with_config(config());
    let refusal = rows(&stock, None, &[], &sql.replace("DISTANCE", "array_distance")).await.unwrap_err();
    assert!(refusal.to_string().contains("SanityCheckPlan"), "{refusal}");
}
