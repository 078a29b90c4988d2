//! The codecs, between sessions that share nothing but files.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::Engine;
use datafusion_predict::proto::{LogicalCodec, PhysicalCodec, install_unplaced, place};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::DefaultLogicalExtensionCodec;
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;

use crate::support::fixtures::{LINEAR, write_model};
use crate::support::session::{Outcome, Session};

const DIABETES: &str =
    "predict_table('models/diabetes_xgboost.json', (SELECT * FROM 'models/data/diabetes.parquet'))";
const SUM: &str = "SELECT id, predict_value('$TMP/sum', v) FROM '$TMP/t.parquet' ORDER BY id LIMIT 2";
const IN_CASE: &str =
    "SELECT CASE WHEN id = 1 THEN predict_value('$TMP/sum', v) END FROM '$TMP/t.parquet' ORDER BY id LIMIT 2";

async fn session() -> Session {
    let session = Session::on("cpu").await;
    let columns = "value AS id, nullif(value % 4, 3) AS kind, [value % 5, value % 11, value]::FLOAT[] AS v";
    session.run(&format!("COPY (SELECT {columns} FROM range(60)) TO '$TMP/t.parquet'")).await;
    session
}

fn physical(engine: &Engine) -> PhysicalCodec {
    PhysicalCodec::new(engine, Arc::new(DefaultPhysicalExtensionCodec {}))
}

/// Sends the query to a second engine, and returns the physical plan that this makes.
async fn planned(session: &Session, sql: &str) -> Vec<u8> {
    let logical = |engine| LogicalCodec::new(engine, Arc::new(DefaultLogicalExtensionCodec {}));
    let plan = session.ctx.sql(&session.expand(sql)).await.unwrap().into_optimized_plan().unwrap();
    let bytes = logical_plan_to_bytes_with_extension_codec(&plan, &logical(&session.engine)).unwrap();

    let (engine, config) = (Engine::new(), SessionConfig::new().with_target_partitions(3));
    let state =
        install_unplaced(&engine, SessionStateBuilder::new_with_default_features().with_config(config))
            .build();
    let plan =
        logical_plan_from_bytes_with_extension_codec(&bytes, &state.task_ctx(), &logical(&engine)).unwrap();
    let plan = state.create_physical_plan(&plan).await.unwrap();
    physical_plan_to_bytes_with_extension_codec(plan, &physical(&engine)).unwrap().to_vec()
}

/// In a context with none of our functions.
async fn run(engine: &Engine, bytes: &[u8]) -> Result<Outcome> {
    let context = SessionContext::new().task_ctx();
    let plan = physical_plan_from_bytes_with_extension_codec(bytes, &context, &physical(engine))?;
    let plan = place(engine, plan, context.session_config().options())?;
    Ok(Outcome { batches: collect(Arc::clone(&plan), context).await?, plan })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_gives_the_same_rows_with_the_same_operators() {
    let session = session().await;
    let nearest = |join: &str, order: &str| {
        format!(
            "SELECT d.id, q.id FROM '$TMP/t.parquet' d JOIN '$TMP/t.parquet' q ON {join}
             QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY {order}) <= 2 ORDER BY 2, 1"
        )
    };
    let cases = [
        (SUM.to_owned(), "decode_vectors=[v]"),
        (IN_CASE.to_owned(), "predict_value("),
        ("SELECT predict('$TMP/same', v)[2], predict_label('$TMP/same', v) FROM '$TMP/t.parquet' ORDER BY id".into(), "predict[2] as"),
        ("SELECT predict('$TMP/same', v)[3] FROM '$TMP/t.parquet' ORDER BY id".into(), "1 of 3 outputs"),
        ("SELECT predict('$TMP/undeclared#activation=tanh&output=none', v) FROM '$TMP/t.parquet' ORDER BY id".into(), "#activation=tanh"),
        (format!("SELECT predicted_value FROM {DIABETES} WHERE bmi > 30 AND s5 < 4.8 ORDER BY id"), "splits]"),
        ("SELECT id FROM '$TMP/t.parquet' ORDER BY cosine_distance(v, [1, 2, 9]), id LIMIT 4".into(), "distance=cosine"),
        (nearest("true", "l2_distance(q.v, d.v), d.id DESC"), "then=[id@0 DESC"),
        (nearest("(q.kind IS NOT DISTINCT FROM d.kind) AND d.id < q.id", "inner_product(d.v, q.v) DESC, d.id"), "filter=["),
    ];
    for (sql, shown) in cases {
        let outcome = run(&Engine::new(), &planned(&session, &sql).await).await.unwrap();
        assert!(outcome.explained().contains(shown), "{sql}\n{}", outcome.explained());
        assert!(!outcome.rows().is_empty(), "{sql}");
        assert_eq!(outcome.rows(), session.rows(&sql).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_runs_its_own_version_or_says_why_not() {
    for (sql, rows) in [(SUM, ["0 0.5", "1 111.5"]), (IN_CASE, ["NULL", "111.5"])] {
        let (session, warm) = (session().await, Engine::new());
        let (bytes, file) = (planned(&session, sql).await, session.folder.path().join("sum"));
        let refusal = async |engine: Engine| run(&engine, &bytes).await.err().unwrap().to_string();
        assert_eq!(run(&warm, &bytes).await.unwrap().rows(), rows);
        let confined = refusal(Engine::builder().confine_to(["models"]).build().unwrap()).await;
        assert!(confined.contains("predict_value: ") && confined.contains("confined"), "{confined}");

        write_model(&file, &[(vec![0.0; 3], vec![7.0])], LINEAR);
        assert_eq!(run(&warm, &bytes).await.unwrap().rows(), rows);
        let replaced = refusal(Engine::new()).await;
        assert!(replaced.contains("but the file now holds version"), "{replaced}");

        std::fs::remove_file(&file).unwrap();
        let missing = refusal(Engine::new()).await;
        assert!(missing.contains(file.to_str().unwrap()), "{missing}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_version_of_the_format_is_refused() {
    let mut bytes = planned(&session().await, SUM).await;
    let mark = bytes.windows(9).position(|window| window == b"\0predict\x04").unwrap();
    bytes[mark + 8] = 5;
    let message = run(&Engine::new(), &bytes).await.err().unwrap().to_string();
    assert!(message.contains("version 5 of datafusion-predict's format"), "{message}");
}
