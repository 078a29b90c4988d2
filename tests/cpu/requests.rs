//! Scoring without SQL: `Model`, models from bytes, and DataFrames. Also what a service can observe of its loads.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion_predict::{Engine, Error, ErrorKind};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::fixtures::scaled_sum;
use crate::support::session::{Session, cells};

async fn batch(session: &Session, sql: &str) -> RecordBatch {
    let batches = session.run(sql).await.batches;
    concat_batches(batches[0].schema_ref(), &batches).unwrap()
}

fn kind<T: std::fmt::Debug>(outcome: datafusion::error::Result<T>) -> ErrorKind {
    Error::find(&outcome.unwrap_err()).unwrap().kind()
}

#[tokio::test]
async fn a_model_binds_by_name_in_each_batch() {
    let session = Session::on("cpu").await;
    let model = session.engine.model(&session.expand("$TMP/same")).await.unwrap();
    let first = batch(&session, "SELECT 'id' AS id, unnest([[1, 3, 2], NULL]) AS features").await;
    let second = batch(&session, "SELECT [5.0, 3.0, 2.0] AS \"Features\", 7 AS id").await;
    for _ in 0..2 {
        assert_eq!(cells(&[model.predict(&first).unwrap()]), [["[1.0, 3.0, 2.0]", "y"], ["NULL", "NULL"]]);
        assert_eq!(cells(&[model.predict(&second).unwrap()]), [["[5.0, 3.0, 2.0]", "x"]]);
    }
    let none = model.predict(&first.slice(0, 0)).unwrap();
    assert_eq!((none.num_rows(), none.schema()), (0, model.schema()));
    for wrong in ["1 AS a", "[1, 2] AS features", "['a', 'b', 'c'] AS features"] {
        assert_eq!(kind(model.predict(&batch(&session, &format!("SELECT {wrong}")).await)), ErrorKind::Input);
    }
    for refused in ["$TMP/undeclared", "$TMP/sum#device=cuda"] {
        assert_eq!(kind(session.engine.model(&session.expand(refused)).await), ErrorKind::Options);
    }
}

#[tokio::test]
async fn a_model_gives_the_rows_of_predict_table_for_any_batch_on_any_thread() {
    let session = Session::on("cpu").await;
    for (file, table) in [
        ("diabetes_xgboost.json", "diabetes"),
        ("iris_pipeline.onnx", "iris"),
        ("digits.safetensors", "digits"),
    ] {
        let location = format!("models/{file}");
        let rows = batch(&session, &format!("SELECT * FROM 'models/data/{table}.parquet'")).await;
        let frame =
            session.engine.predict_table(&location, session.ctx.read_batch(rows.clone()).unwrap()).unwrap();
        let table = cells(&frame.collect().await.unwrap());
        let expected: Vec<&[String]> = table.iter().map(|row| &row[rows.num_columns()..]).collect();
        let model = session.engine.model(&location).await.unwrap();
        std::thread::scope(|threads| {
            for size in [1, 3, 50, 140] {
                let (model, rows, expected) = (model.clone(), &rows, &expected);
                threads.spawn(move || {
                    for start in (0..=rows.num_rows() - size).step_by(size) {
                        let scores = model.predict(&rows.slice(start, size)).unwrap();
                        assert_eq!(cells(&[scores]), expected[start..start + size], "{file}, {size} rows");
                    }
                });
            }
        });
    }
}

#[tokio::test]
async fn bytes_replace_a_registered_model_only_if_they_load() {
    let session = Session::on("cpu").await;
    let (engine, call) = (&session.engine, "SELECT predict_value('registered://team/risk', 10)");
    engine.register_model("team/risk", scaled_sum(1, 2.0)).unwrap();
    let first = engine.model("registered://team/risk").await.unwrap();
    engine.register_model("team/risk", scaled_sum(1, 3.0)).unwrap();
    assert_eq!(kind(engine.register_model("team/risk", "half a fi")), ErrorKind::Format);
    for name in ["a#b", "team/risk/", "team//risk", "team/./risk"] {
        assert_eq!(kind(engine.register_model(name, scaled_sum(1, 4.0))), ErrorKind::Options);
    }
    assert_eq!(session.rows(call).await, ["30.0"]);
    let ten = batch(&session, "SELECT [10] AS features").await;
    assert_eq!(cells(&[first.predict(&ten).unwrap()]), [["[20.0]", "20.0"]]);

    engine.register_model("bare", std::fs::read(session.folder.path().join("undeclared")).unwrap()).unwrap();
    let declared = "SELECT predict_value('registered://bare#activation=relu&output=none', 0, 0, 2)";
    assert_eq!(session.rows(declared).await, ["-3.5"]);
    assert_eq!([(); 2].map(|()| engine.unregister_model("team/risk").unwrap()), [true, false]);
    session.assert_error(call, "none is registered").await;
}

#[tokio::test]
async fn the_cache_shows_load_times_and_evictions() {
    let session = Session::on("cpu").await;
    session.run("SELECT predict('$TMP/wide', 1, 1, 1)").await;
    for size in ["0", "1G"] {
        session.set("predict.model_cache_size", size).await;
        assert_eq!(session.number("SELECT count(*) FROM predict_models()").await, 0);
    }
    session.run("SELECT predict('$TMP/wide', 1, 1, 1)").await;
    assert_eq!(
        session.rows("SELECT loads, evictions, load_seconds > 0 FROM predict_models()").await,
        ["2 1 true"]
    );
}

/// The name of each span, and each of its fields that is set.
#[derive(Default)]
struct Spans(Arc<Mutex<Vec<String>>>);

impl Spans {
    fn note(&self) -> impl FnMut(&Field, &dyn std::fmt::Debug) {
        |field, value| self.0.lock().push(format!("{field}={value:?}"))
    }
}

impl Subscriber for Spans {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("datafusion_predict")
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().push(span.metadata().name().to_owned());
        span.record(&mut self.note());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut self.note());
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn a_load_has_a_span_and_a_warm_model_has_none() {
    let (engine, noted) = (Engine::new(), Arc::<Mutex<_>>::default());
    // With only one subscriber, tracing would let a thread that has none turn the span off for all.
    let _other = tracing::Dispatch::new(Spans::default());
    let _listening = tracing::subscriber::set_default(Spans(Arc::clone(&noted)));
    let model = engine.model("models/iris.safetensors").await.unwrap();
    engine.model("models/iris.safetensors").await.unwrap();
    let noted = noted.lock();
    assert_eq!(
        noted[..3],
        ["load_model", "model=\"models/iris.safetensors\"", &format!("version={:?}", model.version())]
    );
    assert!(matches!(&noted[3..], [bytes] if bytes.starts_with("bytes=")), "{noted:?}");
}
