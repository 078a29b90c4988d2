//! Writes files aside, and publishes them only when all of them are whole.
//!
//! DataFusion's writers finish their files even when the query has failed. Here they write to a store that only stages
//! what it is given: on disk in a hidden folder, and in an object store as uploads that are not yet completed.

mod disk;
mod folder;
mod sink;
mod staging;
mod uploads;

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{GetExt, plan_err};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use self::sink::StagedSink;
use crate::forward::forward_async;
use crate::plans::Plan;

/// Where a statement writes.
#[derive(Clone, Debug)]
struct Target {
    /// As the statement has it.
    name: String,
    url: ListingTableUrl,
    layout: Layout,
    existing: Existing,
    partition_columns: Vec<String>,
    /// For `INSERT`, the table that must show the new files.
    table: Option<Arc<dyn TableProvider>>,
}

impl Target {
    fn table(&self) -> Option<&ListingTable> {
        self.table.as_ref()?.downcast_ref()
    }

    /// The extension of the table's compression, which DataFusion's `INSERT` leaves out of its files' names.
    fn missing_extension(&self) -> String {
        let compression = self.table().and_then(|table| table.options().format.compression_type());
        compression.map(|compression| compression.get_ext()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    File,
    Folder,
    /// A folder with a subfolder for each value of the partition columns.
    Partitions,
}

/// What becomes of the table files that a folder already has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Existing {
    Refuse,
    Overwrite,
    Append,
}

/// The writes of a session that have not been published or cleaned up yet. Each holds the lock for reading.
#[derive(Clone, Debug, Default)]
pub(super) struct Writes(Arc<RwLock<()>>);

impl Writes {
    async fn begin(&self) -> OwnedRwLockReadGuard<()> {
        Arc::clone(&self.0).read_owned().await
    }

    pub async fn settled(&self) {
        drop(self.0.write().await);
    }
}

/// Plans as DataFusion does, and makes a statement that writes files stage them.
#[derive(Debug)]
pub(super) struct WritePlanner(pub Writes);

impl QueryPlanner for WritePlanner {
    forward_async!(
        create_physical_plan<'a, 'b>(plan: &'a LogicalPlan, session: &'b dyn Session) -> Result<Plan>
            = WritePlanner::physical_plan, for WritePlanner
    );
}

impl WritePlanner {
    async fn physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let mut target = None;
        let plan = take_target(plan.clone(), &mut target)?;
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(&plan, session).await?;
        let Some(target) = target else { return Ok(plan) };
        plan.transform_down(|node| {
            let Some(stock) = node.downcast_ref::<DataSinkExec>() else { return Ok(Transformed::no(node)) };
            let sink = StagedSink { stock: stock.clone(), target: target.clone(), writes: self.0.clone() };
            let staged =
                DataSinkExec::new(Arc::clone(stock.input()), Arc::new(sink), stock.sort_order().clone());
            Ok(Transformed::complete(Arc::new(staged) as Plan))
        })
        .data()
    }
}

/// Sets `target` if `plan` writes files, and returns `plan` without the options that DataFusion does not know.
fn take_target(mut plan: LogicalPlan, target: &mut Option<Target>) -> Result<LogicalPlan> {
    match &mut plan {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
            return plan.map_children(|inner| take_target(inner, target).map(Transformed::yes)).data();
        }
        LogicalPlan::Copy(copy) => *target = Some(target_of_copy(copy)?),
        LogicalPlan::Dml(insert) => {
            let table = source_as_provider(&insert.target)?;
            let Some(files) = table.downcast_ref::<ListingTable>() else { return Ok(plan) };
            let partitions = &files.options().table_partition_cols;
            *target = files.table_paths().first().map(|url| Target {
                name: url.to_string(),
                url: url.clone(),
                layout: Layout::Folder,
                existing: Existing::Append,
                partition_columns: partitions.iter().map(|(name, _)| name.clone()).collect(),
                table: Some(Arc::clone(&table)),
            });
        }
        _ => {}
    }
    Ok(plan)
}

fn target_of_copy(copy: &mut CopyTo) -> Result<Target> {
    let (name, url) = (copy.output_url.clone(), ListingTableUrl::parse(&copy.output_url)?);
    // DataFusion would write into the folder that holds the pattern.
    if url.get_glob().is_some() {
        return plan_err!("COPY: '{name}' has *, ? or [ in it, which a table's path would read as a pattern");
    }
    if copy.input.schema().fields().is_empty() {
        return plan_err!("COPY: the query has no columns to write");
    }
    let is_file = match copy.options.get("single_file_output") {
        Some(value) => value.trim() == "true",
        None => !url.is_collection() && url.file_extension().is_some(),
    };
    let layout = match (copy.partition_by.is_empty(), is_file) {
        (true, true) => Layout::File,
        (true, false) => Layout::Folder,
        (false, _) => Layout::Partitions,
    };
    let mut flag = |option: &str| match copy.options.remove(&format!("format.{option}")) {
        None => Ok(false),
        Some(value) => match value.to_ascii_lowercase().parse() {
            Ok(flag) => Ok(flag),
            Err(_) => plan_err!("COPY: {option} must be true or false, not '{value}'"),
        },
    };
    let existing = match (flag("overwrite")?, flag("append")?) {
        (true, true) => return plan_err!("COPY: choose either overwrite or append"),
        (_, true) if layout == Layout::File => {
            return plan_err!(
                "COPY: append adds files to a folder, but '{name}' names one file; end it with /"
            );
        }
        (true, _) => Existing::Overwrite,
        (_, true) => Existing::Append,
        _ => Existing::Refuse,
    };
    Ok(Target { name, url, layout, existing, partition_columns: copy.partition_by.clone(), table: None })
}
