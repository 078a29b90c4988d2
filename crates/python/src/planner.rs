//! Plans a query for the host.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion_predict::PredictOptions;
use datafusion_predict::proto::lost_in_encoding;

use crate::adopt::adopt;
use crate::guest::Guest;
use crate::root::{Plan, Root};

/// Each of these ties two operators together through state that would not survive encoding.
const SHARED_STATE: [&str; 2] = [
    "datafusion.optimizer.enable_dynamic_filter_pushdown",
    "datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery",
];

#[derive(Debug)]
pub struct Planner(pub Arc<Guest>);

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, host: &dyn Session) -> Result<Plan> {
        check_can_cross(plan)?;
        let mut state = self.0.session.state();
        let settings = state.config_options().extensions.get::<PredictOptions>().cloned().unwrap_or_default();
        *state.config_mut() = host.config().clone().with_option_extension(settings);
        SHARED_STATE.iter().try_for_each(|key| state.config_mut().options_mut().set(key, "false"))?;

        let plan = adopt(plan.clone(), &self.0)?;
        let mut planning = pin!(state.create_physical_plan(&plan));
        // On the host's thread, where its tables can be scanned, and within our runtime, where ours can.
        let plan = poll_fn(|waker| {
            let _entered = self.0.runtime.enter();
            planning.as_mut().poll(waker)
        });
        Ok(Arc::new(Root(plan.await?)))
    }
}

/// What runs below one of our operators gets a new environment, without the host's object stores.
fn check_can_cross(plan: &LogicalPlan) -> Result<()> {
    if let Some(part) = lost_in_encoding(plan)? {
        return not_impl_err!("it has {part}");
    }
    let check = |node: &LogicalPlan| match node {
        LogicalPlan::Dml(_) => not_impl_err!("it changes a table"),
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source)?;
            let paths = table.downcast_ref::<ListingTable>().into_iter().flat_map(ListingTable::table_paths);
            match paths.into_iter().any(|path| path.scheme() != "file") {
                true => not_impl_err!("{} is in an object store", scan.table_name),
                false => Ok(TreeNodeRecursion::Continue),
            }
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(check).map(drop)
}
