//! A guest changes nothing of the host's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session as HostSession, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::{MemTable, TableType};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{Expr, SessionContext};
use datafusion_predict::Engine;

use crate::support::session::Session;

/// A function of one text that gives 42.
fn own_function(name: &str) -> ScalarUDF {
    let answer = Arc::new(|_: &_| Ok(ScalarValue::from(42).into()));
    create_udf(name, vec![DataType::Utf8], DataType::Int32, Volatility::Immutable, answer)
}

async fn on(ctx: SessionContext) -> Session {
    Session { ctx, ..Session::on("cpu").await }
}

#[tokio::test]
async fn a_function_that_has_replaced_an_alias_of_a_built_in_stays() {
    let engine = Engine::new();
    for _ in 0..30 {
        let ctx = SessionContext::new();
        ctx.register_udf(own_function("length"));
        ctx.register_udaf(sum_udaf().as_ref().clone().with_aliases(["mean"]));
        let before = ctx.state();
        engine.register(&ctx).unwrap();
        let after = ctx.state();
        let mut aggregates = after.aggregate_functions().clone();
        assert!(["vector_avg", "roc_auc", "log_loss"].iter().all(|&name| aggregates.remove(name).is_some()));
        assert!(aggregates == *before.aggregate_functions());
        for name in ["length", "char_length"] {
            assert_eq!(after.scalar_functions()[name], before.scalar_functions()[name]);
        }
    }
}

#[tokio::test]
async fn a_function_by_one_of_our_names_is_an_error_and_stays() {
    for name in ["predict", "embed", "l2_distance", "dot_product"] {
        let ctx = SessionContext::new();
        ctx.register_udf(own_function(name));
        let refusal = Engine::new().register(&ctx).unwrap_err().to_string();
        assert!(refusal.contains(&format!("has its own {name};")), "{refusal}");
        assert!(!ctx.state().scalar_functions().contains_key("predict_value"));

        let mut builder = SessionStateBuilder::new_with_default_features();
        builder.scalar_functions().as_mut().unwrap().push(Arc::new(own_function(name)));
        let session = on(SessionContext::new_with_state(Engine::new().install(builder).build())).await;
        let sql = format!("SELECT {name}('a'), predict_value('$TMP/sum', 1, 0, 0)");
        assert_eq!(session.rows(&sql).await, ["42 1.5"]);
    }
    let ctx = SessionContext::new();
    ctx.register_udtf("model_info", Arc::clone(ctx.table_function("range").unwrap().function()));
    assert!(Engine::new().register(&ctx).unwrap_err().to_string().contains("its own model_info;"));
}

#[tokio::test]
async fn predict_table_reads_no_table_that_the_statement_does_not_list() {
    let session = Session::on("cpu").await;
    session.run("CREATE TABLE t AS SELECT [1, 0, 0] AS features").await;
    let scoring = |input| format!("SELECT predicted_value FROM predict_table('$TMP/sum', {input})");
    session.assert_error(&scoring("t"), "write (SELECT * FROM t)").await;
    let (sql, state) = (scoring("(SELECT * FROM t)"), session.ctx.state());
    assert_eq!(session.rows(&sql).await, ["1.5"]);
    let listed = state.resolve_table_references(&state.sql_to_statement(&sql, &Default::default()).unwrap());
    assert!(listed.unwrap().contains(&"t".into()));
}

#[derive(Debug)]
struct Counted {
    table: MemTable,
    rows: usize,
    scans: AtomicUsize,
}

#[async_trait]
impl TableProvider for Counted {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(self.rows)))
    }

    async fn scan(
        &self,
        session: &dyn HostSession,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scans.fetch_add(1, SeqCst);
        self.table.scan(session, projection, filters, limit).await
    }
}

#[tokio::test]
async fn a_table_is_scanned_once_and_its_statistics_still_place_a_call() {
    let session = Session::on("cpu").await;
    let tables = [("a", 4), ("b", 400), ("c", 4), ("d", 4)].map(|(name, rows)| {
        let keys = Arc::new(Int64Array::from_iter_values((0..rows as i64).map(|row| row % 4)));
        let batch = RecordBatch::try_from_iter([("k", keys as _)]).unwrap();
        let table = MemTable::try_new(batch.schema(), vec![vec![batch]]).unwrap();
        let table = Arc::new(Counted { table, rows, scans: AtomicUsize::new(0) });
        session.ctx.register_table(name, table.clone()).unwrap();
        table
    });
    let joins = "a JOIN c ON a.k = c.k JOIN d ON c.k = d.k JOIN b ON d.k = b.k";
    let outcome =
        session.run(&format!("SELECT sum(predict_value('$TMP/sum', d.k, 0, 0)) FROM {joins}")).await;
    assert_eq!((outcome.rows(), outcome.metric("cpu_rows")), (vec!["800.0".to_owned()], 4));
    assert_eq!(tables.map(|table| table.scans.load(SeqCst)), [1; 4]);
}

#[derive(Debug)]
struct OwnPlanner;

#[async_trait]
impl QueryPlanner for OwnPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn a_planner_that_replaces_ours_is_refused_for_our_calls() {
    let original = Engine::new().install(SessionStateBuilder::new_with_default_features()).build();
    let builder = SessionStateBuilder::new_from_existing(original.clone());
    let session =
        on(SessionContext::new_with_state(builder.with_query_planner(Arc::new(OwnPlanner)).build())).await;
    assert_eq!(session.rows("SELECT * FROM range(1)").await, ["0"]);
    let sql = "SELECT predict_value('$TMP/sum', value, 0, 0) FROM range(1)";
    session.assert_error(sql, "call with_query_planner before Engine::install").await;
    session.engine.register(&session.ctx).unwrap();
    assert_eq!(session.rows(sql).await, ["0.5"]);
}
