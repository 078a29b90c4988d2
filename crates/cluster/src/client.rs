//! Makes a session send its queries to a cluster.
//!
//! The client makes the physical plan, which names every file to read, and sends that. So the cluster reads the files
//! that one process would, and only one kind of plan has to survive encoding.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::config::BallistaConfig;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::catalog::Session;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::prelude::SessionContext;
use datafusion_predict::Engine;
use datafusion_predict::proto::{bind_remote_models, builder_from, is_text_files, listing_table};

use crate::job::{Cluster, Job};
use crate::{Address, Secret, distribute, subqueries};

/// A cluster has more cores than the client, whose number is DataFusion's default.
const LEAST_PARTITIONS: usize = 16;

/// As [`connect_with`], with the secret at [`Secret::default_path`].
pub async fn connect(ctx: &SessionContext, engine: &Engine, scheduler: &Address) -> Result<()> {
    connect_with(ctx, engine, scheduler, Secret::or_default(None)?).await
}

/// Registers `engine` with `ctx`, and sends the queries that read only files to the scheduler at `scheduler`.
///
/// Any other query runs in this process, which alone has the tables that are in memory. This process also plans every
/// query, and writes every file. `ctx` may be that of a [`Session`](datafusion_predict::Session).
pub async fn connect_with(
    ctx: &SessionContext,
    engine: &Engine,
    scheduler: &Address,
    secret: Secret,
) -> Result<()> {
    scheduler.reach(&secret).await?;
    engine.register(ctx)?;
    let state = ctx.state();
    let mut config = state.config().clone().with_option_extension(BallistaConfig::default());
    let options = config.options_mut();
    options.execution.target_partitions = options.execution.target_partitions.max(LEAST_PARTITIONS);
    // A stage's file would hold all of a view's buffer for each part of a batch.
    options.execution.parquet.schema_force_view_types = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.catalog.create_default_catalog_and_schema = false;

    let cluster = Cluster { scheduler: scheduler.clone(), secret };
    let router = Router { local: Arc::clone(state.query_planner()), engine: engine.clone(), cluster };
    let rules = with_ballista_optimizer_rules(state.optimizers());
    let builder = builder_from(state).with_config(config).with_optimizer_rules(rules);
    *ctx.state_ref().write() = builder.with_query_planner(Arc::new(router)).build();
    Ok(())
}

#[derive(Debug)]
struct Router {
    local: Arc<dyn QueryPlanner + Send + Sync>,
    engine: Engine,
    cluster: Cluster,
}

#[async_trait]
impl QueryPlanner for Router {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref();
        let state =
            state.ok_or_else(|| internal_datafusion_err!("a cluster's client needs a SessionState"))?;
        // Before any subquery becomes a job of its own, so that all of them get one version.
        let bound = bind_remote_models(plan, state).await?;
        let plan = bound.as_ref().unwrap_or(plan);
        match plan {
            LogicalPlan::Explain(explain)
                if explain.logical_optimization_succeeded && !is_write(&explain.plan) =>
            {
                let Some((query, _)) = self.job(&explain.plan, state).await? else {
                    return self.local.create_physical_plan(plan, state).await;
                };
                let planning = distribute::planning_state(state, &self.engine)?;
                self.local.create_physical_plan(&with_input(plan, query)?, &planning).await
            }
            LogicalPlan::Analyze(analyze) if !is_write(&analyze.input) => {
                match self.job(&analyze.input, state).await? {
                    Some((_, job)) => {
                        scan(Job { gives_metrics: true, schema: Arc::clone(plan.schema().inner()), ..job })
                    }
                    None => self.local.create_physical_plan(plan, state).await,
                }
            }
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
                self.local.create_physical_plan(plan, state).await
            }
            _ if is_write(plan) => {
                // The job's rows become a table, which cannot have two columns of one name.
                if plan.inputs()[0].schema().as_ref().clone().strip_qualifiers().check_names().is_err() {
                    warn_of("two of its columns have the same name");
                    return self.local.create_physical_plan(plan, state).await;
                }
                let Some((_, job)) = self.job(plan.inputs()[0], state).await? else {
                    return self.local.create_physical_plan(plan, state).await;
                };
                let rows = Arc::new(StreamingTable::try_new(Arc::clone(&job.schema), vec![Arc::new(job)])?);
                let rows = LogicalPlanBuilder::scan("cluster", provider_as_source(rows), None)?.build()?;
                self.local.create_physical_plan(&with_input(plan, rows)?, state).await
            }
            _ => match self.job(plan, state).await? {
                Some((_, job)) => scan(job),
                None => self.local.create_physical_plan(plan, state).await,
            },
        }
    }
}

impl Router {
    /// The job that runs `query`, and the query as it was planned. `None` if it must run in this process.
    async fn job(&self, query: &LogicalPlan, state: &SessionState) -> Result<Option<(LogicalPlan, Job)>> {
        if !reads_only_files(query)? {
            return Ok(None);
        }
        let query = subqueries::with_values(query, self, state).await?;
        let planning = distribute::planning_state(state, &self.engine)?;
        let planned = self.local.create_physical_plan(&query, &planning).await;
        match planned.and_then(|plan| Ok((distribute::encode(&plan, &self.engine, state)?, plan.schema()))) {
            Ok((plan, schema)) => {
                let (cluster, settings) = (self.cluster.clone(), planning.config().to_key_value_pairs());
                Ok(Some((query, Job { cluster, plan, settings, gives_metrics: false, schema })))
            }
            Err(cause) => {
                // A query that is at fault itself fails here too, and needs no warning.
                self.local.create_physical_plan(&query, state).await?;
                warn_of(cause.find_root().message().lines().next().unwrap_or_default());
                Ok(None)
            }
        }
    }
}

fn is_write(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Copy(_))
        || matches!(plan, LogicalPlan::Dml(change) if matches!(change.op, WriteOp::Insert(_)))
}

fn with_input(plan: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.clone().map_children(|_| Ok(Transformed::yes(input.clone())))?.data)
}

fn scan(job: Job) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(StreamingTableExec::try_new(
        Arc::clone(&job.schema),
        vec![Arc::new(job)],
        None,
        [],
        false,
        None,
    )?))
}

/// Whether `plan` reads files and nothing else. If it reads files and more, a warning says so.
fn reads_only_files(plan: &LogicalPlan) -> Result<bool> {
    let (mut reads_files, mut obstacle) = (false, None);
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            match source_as_provider(&scan.source) {
                Ok(table) if listing_table(&*table).is_some_and(is_json_array) => {
                    obstacle = Some(format!("{} is a JSON array", scan.table_name));
                }
                Ok(table) if listing_table(&*table).is_some() || is_text_files(&*table) => reads_files = true,
                Ok(table) if table.is::<CteWorkTable>() => obstacle = Some("it is recursive".to_owned()),
                _ => obstacle = Some(format!("{} is not in files", scan.table_name)),
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    obstacle.iter().filter(|_| reads_files).for_each(|obstacle| warn_of(obstacle));
    Ok(reads_files && obstacle.is_none())
}

/// A physical plan neither encodes this option nor shows it, so the check of its round trip cannot see the loss.
fn is_json_array(table: &ListingTable) -> bool {
    table.options().format.downcast_ref::<JsonFormat>().is_some_and(|json| !json.options().newline_delimited)
}

fn warn_of(obstacle: &str) {
    log::warn!("this query runs here and not on the cluster, because {obstacle}");
}
