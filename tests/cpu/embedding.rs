//! The Rust API, as a host program uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session as HostSession;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext, col, lit, make_array};
use datafusion_predict::{Engine, PredictOptions, expr_fn};

use crate::support::fixtures::{LINEAR, write_model};
use crate::support::session::{Session, cells};

const QUERY: &str = "SELECT predict_value('$TMP/sum#device=cpu', value, 0, 0) FROM range(1, 3) ORDER BY 1";

/// A session on `ctx` as it is.
async fn on(ctx: SessionContext) -> Session {
    Session { ctx, ..Session::on("cpu").await }
}

#[tokio::test]
async fn the_bare_functions_need_no_rule() {
    let ctx = SessionContext::new();
    ctx.register_udf(Arc::unwrap_or_clone(datafusion_predict::predict_udf()));
    ctx.register_udf(Arc::unwrap_or_clone(datafusion_predict::predict_value_udf()));
    ctx.register_udf(Arc::unwrap_or_clone(datafusion_predict::predict_label_udf()));
    ctx.register_udf(Arc::unwrap_or_clone(datafusion_predict::l2_distance_udf()));
    let session = on(ctx).await;
    let sql = "SELECT predict('$TMP/pair', value, 2, 0), predict_value('$TMP/sum', value, 0, 0),
               predict_label('$TMP/same', value, 2, 0) FROM range(1, 5) WHERE l2_distance([value], [2]) = 1";
    let outcome = session.run(sql).await;
    assert_eq!(outcome.rows(), ["[1.0, 2.0] 1.5 y", "[3.0, 2.0] 3.5 x"]);
    assert_eq!(outcome.count("PredictExec"), 0);
}

#[tokio::test]
async fn a_bare_function_takes_the_version_that_is_current_when_it_is_planned() {
    let session = on(SessionContext::new()).await;
    for function in session.engine.scalar_functions() {
        session.ctx.register_udf(Arc::unwrap_or_clone(function));
    }
    assert_eq!(session.rows(QUERY).await, ["1.5", "2.5"]);
    let planned = session.plan(QUERY).await.unwrap();
    write_model(&session.folder.path().join("sum"), &[(vec![2.0, 0.0, 0.0], vec![0.0])], LINEAR);
    let refusal = collect(planned, session.ctx.task_ctx()).await.unwrap_err();
    assert!(refusal.to_string().contains("has changed since this call was planned"), "{refusal}");
    assert_eq!(session.rows(QUERY).await, ["2.0", "4.0"]);
}

#[tokio::test]
async fn an_undeclared_network_is_refused_at_planning_with_or_without_rules() {
    let config = SessionConfig::new().with_option_extension(PredictOptions::default());
    let bare = on(SessionContext::new_with_config(config)).await;
    for function in bare.engine.scalar_functions() {
        bare.ctx.register_udf(Arc::unwrap_or_clone(function));
    }
    for session in [bare, Session::on("cpu").await] {
        let sql = "SELECT predict_value('$TMP/undeclared', value, 0, 2) FROM range(1)";
        for refused in [sql, &sql.replace("value, 0", "0, 0")] {
            let message = session.plan(refused).await.unwrap_err().to_string();
            assert!(message.ends_with("#activation=relu&output=none"), "{message}");
        }
        session.set("predict.assume_relu", true).await;
        assert_eq!(session.rows(sql).await, ["-3.5"]);
    }
}

#[tokio::test]
async fn contexts_that_share_an_engine_load_a_model_once() {
    let first = Session::on("cpu").await;
    first.engine.preload(&first.expand("$TMP/sum")).unwrap();
    assert_eq!(first.rows("SELECT loads, rows_scored FROM predict_models()").await, ["1 0"]);
    let state = first.engine.install(SessionStateBuilder::new_with_default_features()).build();
    let second = SessionContext::new_with_state(state);
    second.sql(&first.expand(QUERY)).await.unwrap().collect().await.unwrap();
    first.run(QUERY).await;
    assert_eq!(first.rows("SELECT loads, rows_scored FROM predict_models()").await, ["1 4"]);
    assert!(
        first.engine.preload("nowhere").unwrap_err().to_string().contains("nowhere: model file not found")
    );
}

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn registering_keeps_the_hosts_tables_settings_and_planner_and_may_be_repeated() {
    let planner = Arc::new(CountingPlanner::default());
    let state = SessionStateBuilder::new_with_default_features().with_query_planner(planner.clone()).build();
    let session = on(SessionContext::new_with_state(state)).await;
    session.run("CREATE TABLE t AS SELECT 7 AS a").await;
    session.set("datafusion.execution.batch_size", 77).await;
    Engine::new().register(&session.ctx).unwrap();
    session.set("predict.device", "cpu").await;
    session.engine.register(&session.ctx).unwrap();

    let before = planner.0.load(Ordering::Relaxed);
    let outcome = session.run("SELECT predict_value('$TMP/sum', a, 0, 0) FROM t").await;
    assert_eq!((outcome.rows(), outcome.count("PredictExec")), (vec!["7.5".to_owned()], 1));
    assert_eq!(planner.0.load(Ordering::Relaxed), before + 1);
    assert_eq!(session.ctx.state().config().batch_size(), 77);
    assert!(session.engine.unload(&session.expand("$TMP/sum")).unwrap(), "the later engine has the model");
}

#[tokio::test]
async fn expressions_work_in_data_frames() {
    let session = Session::on("cpu").await;
    let (engine, features) = (&session.engine, || [col("value"), lit(2), lit(0)]);
    let vector = || make_array(features().to_vec());
    let columns = [
        expr_fn::predict(engine, &session.expand("$TMP/pair"), features()),
        expr_fn::predict_value(engine, &session.expand("$TMP/sum"), [vector()]),
        expr_fn::predict_label(engine, &session.expand("$TMP/same"), features()),
        expr_fn::l2_distance(vector(), make_array(vec![lit(0), lit(6), lit(0)])),
        expr_fn::cosine_distance(vector(), make_array(vec![lit(0), lit(0), lit(1)])),
        expr_fn::inner_product(vector(), vector()),
    ];
    let frame = session.ctx.sql("SELECT * FROM range(3, 4)").await.unwrap().select(columns).unwrap();
    assert_eq!(cells(&frame.collect().await.unwrap()), [["[3.0, 2.0]", "23.5", "x", "5.0", "1.0", "13.0"]]);
}
