//! How `PredictExec` behaves towards its input, the memory pool and tokio.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::MemTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, poll, stream};

use crate::support::fixtures::write_mean_model;
use crate::support::session::{Session, cells};

const QUERY: &str = "SELECT predict_value('$TMP/sum', a, 0, 0) FROM t";

fn batch(values: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("a", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)]).unwrap()
}

/// One partition, with a table `t` of these batches.
async fn session(batches: Vec<RecordBatch>) -> Session {
    let session = Session::on("cpu").await;
    session.set("datafusion.execution.target_partitions", 1).await;
    let table = MemTable::try_new(batch(0..0).schema(), vec![batches]).unwrap();
    session.ctx.register_table("t", Arc::new(table)).unwrap();
    session
}

#[tokio::test]
async fn small_batches_are_gathered_in_order_and_large_ones_pass() {
    let small = (0..150).map(|index| batch(index * 10..index * 10 + 10));
    let session = session(small.chain([batch(0..0), batch(1500..6500), batch(6500..6501)]).collect()).await;
    let outcome = session.run(QUERY).await;
    assert_eq!(Vec::from_iter(outcome.batches.iter().map(RecordBatch::num_rows)), [1030, 470, 5000, 1]);
    assert_eq!(outcome.rows(), Vec::from_iter((0..6501).map(|a| format!("{a}.5"))));
    assert_eq!(outcome.metric("cpu_rows"), 6501);
    let metrics = outcome.operators()[1].metrics().unwrap();
    assert_eq!(metrics.output_rows(), Some(6501));
    assert!(metrics.elapsed_compute().unwrap() > 0);
}

/// Three rows, and then nothing for ever.
#[derive(Debug)]
struct Trickle(SchemaRef);

impl PartitionStream for Trickle {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([Ok(batch(0..3))]).chain(stream::pending());
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), batches))
    }
}

#[tokio::test]
async fn rows_of_an_endless_input_are_not_held_back() {
    let (session, schema) = (session(Vec::new()).await, batch(0..0).schema());
    let table = StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(Trickle(schema))]).unwrap();
    session.ctx.register_table("endless", Arc::new(table.with_infinite_table(true))).unwrap();
    let plan = session.plan("SELECT predict_value('$TMP/sum', a, 0, 0) FROM endless").await.unwrap();
    let mut batches = execute_stream(plan, session.ctx.task_ctx()).unwrap();
    let std::task::Poll::Ready(Some(first)) = poll!(batches.next()) else { panic!("no rows came") };
    assert_eq!(cells(&[first.unwrap()]), [["0.5"], ["1.5"], ["2.5"]]);
}

#[tokio::test]
async fn the_arena_is_reserved_from_the_memory_pool() {
    let session = session(vec![batch(0..2000), batch(0..2000)]).await;
    let sql = "SELECT predict_value('$TMP/wide', a, 0, 0) FROM t";
    let arena = session.number("SELECT arena_bytes FROM model_info('$TMP/wide')").await;
    let pool = Arc::clone(&session.ctx.runtime_env().memory_pool);
    let mut batches = execute_stream(session.plan(sql).await.unwrap(), session.ctx.task_ctx()).unwrap();
    batches.next().await.unwrap().unwrap();
    assert_eq!(pool.reserved(), arena + 2000 * size_of::<f32>());
    drop(batches);
    assert_eq!(pool.reserved(), 0);

    session.set("datafusion.runtime.memory_limit", "16K").await;
    session.assert_error(sql, "PredictExec[0]").await;
}

/// One batch is seconds of work. On this runtime's only thread, it must stop for others long before its end.
#[tokio::test]
async fn a_slow_batch_yields_and_stops_when_it_is_dropped() {
    let session = session(vec![batch(0..8192)]).await;
    write_mean_model(&session.folder.path().join("slow"), &[1, 2048, 2048, 2048, 1]);
    let frame = session.ctx.sql(&session.expand("SELECT predict('$TMP/slow', a) FROM t")).await.unwrap();
    let query = tokio::spawn(frame.collect());
    let scored = || session.number("SELECT sum(rows_scored) FROM predict_models()");
    while scored().await == 0 {
        tokio::task::yield_now().await;
    }
    query.abort();
    let at_abort = scored().await;
    assert!(query.await.unwrap_err().is_cancelled());
    assert!(at_abort < 8192 / 8, "{at_abort} rows were scored before another task could run");
    assert_eq!(scored().await, at_abort);
}

#[tokio::test]
async fn the_rows_of_an_endless_input_come_out_as_they_arrive() {
    crate::support::endless::assert_rows_come_out(&Session::on("cpu").await, "PredictExec").await;
}
