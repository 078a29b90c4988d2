//! Makes a session send its queries to a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use datafusion::catalog::Session;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::prelude::SessionContext;
use datafusion_predict::Engine;
use datafusion_predict::proto::lost_in_encoding;

use crate::Address;
use crate::job::Job;
use crate::names::with_encodable_names;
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

    let url = format!("http://{scheduler}");
    let state = state.upgrade_for_ballista(url.clone())?;
    let there = Arc::clone(state.query_planner());
    // Again, because Ballista has put DataFusion's own distances back.
    let builder = engine.install(SessionStateBuilder::new_from_existing(state));
    *ctx.state_ref().write() =
        builder.with_session_id(id).with_query_planner(Arc::new(Router { here, there, url })).build();
    Ok(())
}

#[derive(Debug)]
struct Router {
    here: Arc<dyn QueryPlanner + Send + Sync>,
    there: Arc<dyn QueryPlanner + Send + Sync>,
    url: String,
}

#[async_trait]
impl QueryPlanner for Router {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !can_go(plan)? {
            return self.here.create_physical_plan(plan, session).await;
        }
        // Ballista keeps the options of no writer, and quotes every value of a CSV file.
        let copy = match plan {
            LogicalPlan::Copy(copy) if !copy.options.is_empty() || copy.file_type.get_ext() != "parquet" => {
                Some(copy)
            }
            _ => None,
        };
        let query = with_encodable_names(copy.map_or(plan, |copy| &copy.input))?;
        let remote = self.there.create_physical_plan(&query, session).await?;
        let Some(job) = Job::of(&remote, &self.url) else { return Ok(remote) };
        let Some(copy) = copy else {
            return Ok(Arc::new(StreamingTableExec::try_new(
                remote.schema(),
                vec![Arc::new(job)],
                None,
                [],
                false,
                None,
            )?));
        };
        let rows = Arc::new(StreamingTable::try_new(remote.schema(), vec![Arc::new(job)])?);
        let input = Arc::new(LogicalPlanBuilder::scan("cluster", provider_as_source(rows), None)?.build()?);
        self.here.create_physical_plan(&LogicalPlan::Copy(CopyTo { input, ..copy.clone() }), session).await
    }
}

/// Whether `plan` reads files and can run on the cluster. If it reads files and cannot, a warning says why.
fn can_go(plan: &LogicalPlan) -> Result<bool> {
    let (mut reads_files, mut obstacle) =
        (false, lost_in_encoding(plan)?.map(|part| format!("it has {part}")));
    plan.apply_with_subqueries(|node| {
        let (name, source, is_read) = match node {
            LogicalPlan::TableScan(scan) => (&scan.table_name, &scan.source, true),
            LogicalPlan::Dml(change) => (&change.table_name, &change.target, false),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        match source_as_provider(source) {
            Ok(table) if table.is::<ListingTable>() => reads_files |= is_read,
            Ok(table) if table.is::<CteWorkTable>() => obstacle = Some("it is recursive".to_owned()),
            _ => obstacle = Some(format!("{name} is not in files")),
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if let Some(obstacle) = obstacle.as_ref().filter(|_| reads_files) {
        log::warn!("this query runs here and not on the cluster, because {obstacle}");
    }
    Ok(reads_files && obstacle.is_none())
}
