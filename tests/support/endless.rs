//! Queries on an input that never ends.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Float32Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::session::{Outcome, Session};

/// Gives one batch, and then waits for ever.
#[derive(Debug)]
struct Endless(RecordBatch);

impl PartitionStream for Endless {
    fn schema(&self) -> &SchemaRef {
        self.0.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([Ok(self.0.clone())]).chain(stream::pending());
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema(), batches))
    }
}

/// Asserts that rows come out before more arrive, and that `operator` is among those that passed them on.
pub async fn assert_rows_come_out(session: &Session, operator: &str) {
    let batch =
        RecordBatch::try_from_iter([("x", Arc::new(Float32Array::from(vec![-1.0, 2.0])) as _)]).unwrap();
    let table = StreamingTable::try_new(batch.schema(), vec![Arc::new(Endless(batch))]).unwrap();
    session.ctx.register_table("endless", Arc::new(table.with_infinite_table(true))).unwrap();
    for (sql, expected) in [
        ("SELECT x FROM endless WHERE predict_value('$TMP/sum', x, 0, 0) > 0", "2.0"),
        ("SELECT predict_value('$TMP/sum', x, 0, 0) FROM endless WHERE x > 0", "2.5"),
        (
            "SELECT x FROM endless WHERE l2_distance([x], [2]) < 1 AND predict_value('$TMP/relu', x, 0, 0) > 0",
            "2.0",
        ),
    ] {
        let plan = session.plan(sql).await.unwrap();
        assert!(plan.boundedness().is_unbounded(), "{sql}");
        assert_eq!(format!("{:?}", plan.pipeline_behavior()), "Incremental", "{sql}");
        let mut batches = execute_stream(Arc::clone(&plan), session.ctx.task_ctx()).unwrap();
        // Only a query that waits for a full batch takes this long.
        let first = tokio::time::timeout(Duration::from_secs(60), batches.try_next()).await.expect(sql);
        let outcome = Outcome { plan, batches: Vec::from_iter(first.unwrap()) };
        assert_eq!(outcome.rows(), [expected], "{sql}");
        assert!(outcome.count(operator) > 0, "{}", outcome.explained());
    }
}
