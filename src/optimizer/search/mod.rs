//! Brings every way of writing a search to `KnnJoinExec`.
//!
//! 1. [`lateral`] turns a subquery that is ordered by its distance to the outer row into a join and a window.
//! 2. [`consumers`] finds the windows, aggregates and sorts that need only the first pairs of a join, once [`between`] has
//!    cleared the way down to it.
//! 3. [`joins`] gives such a join, or one on a threshold, the one logical form: a [`form::Search`] among its conditions.
//! 4. [`distances`] moves each later use of the distance down to that join, so that nothing above reads the vectors.
//! 5. [`physical`] plans the operator for each join in that form.
//!
//! The form is an ordinary join, not a node of our own, because a host's planner could not plan such a node.

mod between;
mod consumers;
mod distances;
mod form;
mod joins;
mod lateral;
mod monotonic;
mod outer_rows;
mod physical;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(super) use self::consumers::{Need, below};
pub(super) use self::form::Search;
pub(super) use self::joins::comparison;
pub(super) use self::lateral::{DecorrelateSearches, refuse_correlated};
pub(super) use self::monotonic::rises_with;
pub(crate) use self::physical::PlanKnnJoins;
use crate::functions::calls::is_distance;

/// Why a search keeps its plain plan, for `EXPLAIN`.
pub(super) struct Notes {
    pub lines: Vec<String>,
    /// If not, no note is worth a request to a store.
    pub are_shown: bool,
}

impl Notes {
    fn add(&mut self, distance: &Expr, reason: &str) {
        self.lines.push(format!("KnnJoinExec is not used for {}: {reason}", distance.schema_name()));
    }
}

/// Puts the joins that `KnnJoinExec` can run into its form.
pub(super) fn plan_searches(plan: LogicalPlan, notes: &mut Notes) -> Result<LogicalPlan> {
    let planned = between::clear(plan)?.transform_down_with_subqueries(|node| {
        let marked = match consumers::Need::of(&node) {
            Some((need, input)) => {
                joins::for_need(need, input, notes)?.map(|(old, new)| replaced(&node, old, new))
            }
            None => joins::on_threshold(&node, notes)?.map(Ok),
        };
        Ok(marked.transpose()?.map_or(Transformed::no(node), Transformed::yes))
    })?;
    distances::computed_by_joins(planned.data, notes)
}

/// Notes that a plan with a join on a distance gets no rewrites, for this `reason`.
pub(super) fn note_refusal(plan: &LogicalPlan, reason: &str, notes: &mut Notes) -> Result<()> {
    let mut distances = Vec::new();
    plan.apply_with_subqueries(|node| {
        if node.exists(|below| Ok(matches!(below, LogicalPlan::Join(_))))? {
            distances.extend(node.expressions().iter().flat_map(distances_in).cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    distances.iter().take(1).for_each(|distance| notes.add(distance, reason));
    Ok(())
}

/// `node` with `new` in the place of `old`, which is below it along the first inputs and has the same columns.
pub(super) fn replaced(node: &LogicalPlan, old: &LogicalPlan, new: LogicalPlan) -> Result<LogicalPlan> {
    if std::ptr::eq(node, old) {
        return Ok(new);
    }
    with_input(node, 0, replaced(node.inputs()[0], old, new)?)
}

/// `node` with another input at `position`, and its schema as it was.
pub(super) fn with_input(node: &LogicalPlan, position: usize, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut inputs = (0..).map(|index| (index == position).then(|| input.clone()));
    Ok(node.clone().map_children(|old| Ok(Transformed::yes(inputs.next().flatten().unwrap_or(old))))?.data)
}

/// The outermost calls of a distance in `expr`.
pub(super) fn distances_in(expr: &Expr) -> Vec<&Expr> {
    let mut found = Vec::new();
    let _ = expr.apply(|part| {
        found.extend(is_distance(part).then_some(part));
        Ok(if is_distance(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    });
    found
}
