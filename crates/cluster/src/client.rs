//! Makes a session send its queries to a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_predict::Engine;

use crate::Address;
use crate::session::logical_codec;

/// A cluster has more cores than the client, whose number is DataFusion's default.
const LEAST_PARTITIONS: usize = 16;

/// Registers `engine` with `ctx`, and sends the queries that read only files to the scheduler at `scheduler`.
///
/// Any other query runs in this process, which alone has the tables that are in memory. This process loads the models
/// too, for their types.
pub async fn connect(ctx: &SessionContext, engine: &Engine, scheduler: &Address) -> Result<()> {
    scheduler.reach().await?;
    engine.register(ctx)?;
    let mut state = ctx.state();
    let (id, here) = (state.session_id().to_owned(), Arc::clone(state.query_planner()));
    let config = state.config().clone().with_ballista_logical_extension_codec(logical_codec(engine));
    let partitions = config.target_partitions().max(LEAST_PARTITIONS);
    *state.config_mut() = config.with_target_partitions(partitions);

    let state = state.upgrade_for_ballista(format!("http://{scheduler}"))?;
    let there = Arc::clone(state.query_planner());
    // Again, because Ballista has put DataFusion's own distances back.
    let builder = engine.install(SessionStateBuilder::new_from_existing(state));
    *ctx.state_ref().write() =
        builder.with_session_id(id).with_query_planner(Arc::new(Router { here, there })).build();
    Ok(())
}

#[derive(Debug)]
struct Router {
    here: Arc<dyn QueryPlanner + Send + Sync>,
    there: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for Router {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut reads_files, mut local) = (false, None);
        plan.apply_with_subqueries(|node| {
            let (name, source, is_read) = match node {
                LogicalPlan::TableScan(scan) => (&scan.table_name, &scan.source, true),
                LogicalPlan::Dml(change) => (&change.table_name, &change.target, false),
                _ => return Ok(TreeNodeRecursion::Continue),
            };
            match source_as_provider(source) {
                Ok(table) if table.is::<ListingTable>() => reads_files |= is_read,
                Ok(table) if table.is::<CteWorkTable>() => local = Some("a recursive query".to_owned()),
                _ => local = Some(name.to_string()),
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if let Some(name) = local.as_ref().filter(|_| reads_files) {
            log::warn!("this query runs here and not on the cluster, because {name} is not in files");
        }
        let planner = if reads_files && local.is_none() { &self.there } else { &self.here };
        planner.create_physical_plan(plan, session).await
    }
}
