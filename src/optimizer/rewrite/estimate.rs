//! Estimates of rows, from DataFusion's statistics.

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use crate::optimizer::search::estimated_rows;

pub(super) struct JoinRows {
    pub inputs: [f64; 2],
    pub output: f64,
}

/// `None` without statistics, as for a CSV file.
///
/// DataFusion takes a join to give no more than its smaller input, unless it knows the range of the keys. Most joins
/// are on a key of the smaller table, and give the larger input's rows, less those whose partner was filtered out.
/// The larger of the two estimates is used.
pub(super) async fn join_rows(join: &Join, session: &dyn Session) -> Option<JoinRows> {
    let inputs = [rows(&join.left, session).await?, rows(&join.right, session).await?];
    let tables =
        [rows(unfiltered(&join.left), session).await?, rows(unfiltered(&join.right), session).await?];
    let keys = if join.on.is_empty() { 1.0 } else { tables[0].min(tables[1]).max(1.0) };
    let pairs = inputs[0] * inputs[1] / keys;
    let output = match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => return Some(JoinRows { inputs, output: inputs[0] }),
        JoinType::RightSemi | JoinType::RightAnti => return Some(JoinRows { inputs, output: inputs[1] }),
        JoinType::Left => pairs.max(inputs[0]),
        JoinType::Right => pairs.max(inputs[1]),
        _ => pairs,
    };
    let stock = rows(&LogicalPlan::Join(join.clone()), session).await.unwrap_or(0.0);
    Some(JoinRows { inputs, output: output.max(stock) })
}

/// The rows of the largest table that `plan` scans, or `None` if a table has no statistics.
pub(super) async fn largest_table(plan: &LogicalPlan, session: &dyn Session) -> Option<f64> {
    let mut scans = Vec::new();
    let visit = |node: &LogicalPlan| {
        scans.extend(matches!(node, LogicalPlan::TableScan(_)).then(|| node.clone()));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).ok()?;
    let mut largest: f64 = 0.0;
    for scan in scans {
        largest = largest.max(rows(&scan, session).await?);
    }
    Some(largest)
}

async fn rows(plan: &LogicalPlan, session: &dyn Session) -> Option<f64> {
    let plan = DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await.ok()?;
    estimated_rows(&plan).ok()?.map(|rows| rows as f64)
}

fn unfiltered(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            unfiltered(plan.inputs()[0])
        }
        _ => plan,
    }
}
