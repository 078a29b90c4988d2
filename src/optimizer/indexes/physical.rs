//! Plans `IndexScanExec` for each filter that has a [`Hint`]. It runs before the rules that move filters and projections.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{ScalarFunctionExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::Hint;
use crate::PredictOptions;
use crate::index::{Files, IndexedTable};
use crate::physical_plan::IndexScanExec;
use crate::plans::{ExprRef, Plan, Subset};

#[derive(Debug)]
pub(in crate::optimizer) struct PlanIndexScans;

impl PhysicalOptimizerRule for PlanIndexScans {
    fn name(&self) -> &str {
        "plan_index_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if PredictOptions::of(config).recall == 1.0 {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let planned = match (node.downcast_ref(), node.downcast_ref()) {
                (Some(filter), _) => index_scan(filter)?,
                (_, Some(projection)) => narrowed(projection)?,
                _ => None,
            };
            Ok(planned.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }
}

fn as_hint(expr: &ExprRef) -> Option<(&Hint, &[ExprRef])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    Some((call.fun().inner().downcast_ref()?, call.args()))
}

fn index_scan(filter: &FilterExec) -> Result<Option<Plan>> {
    let conditions = split_conjunction(filter.predicate());
    let Some((hint, arguments)) = conditions.iter().copied().find_map(as_hint) else { return Ok(None) };
    let (Some(files), Some(column), None) =
        (Files::of(filter.input()), arguments[0].downcast_ref::<Column>(), filter.projection())
    else {
        return Ok(None);
    };
    let condition = conjunction_opt(conditions.iter().copied().filter(|own| as_hint(own).is_none()).cloned());
    let table = IndexedTable::new(Arc::clone(&hint.index), files, column.index(), condition)?;
    let query = arguments.get(1).cloned();
    Ok(Some(Arc::new(IndexScanExec::new(
        table,
        filter.input().schema(),
        hint.target,
        hint.with_nulls,
        query,
    ))))
}

/// Keeps the scan below `projection` from fetching the columns that only its condition reads.
fn narrowed(projection: &ProjectionExec) -> Result<Option<Plan>> {
    let Some(scan) = projection.input().downcast_ref::<IndexScanExec>() else { return Ok(None) };
    let read = Subset::read_by(projection.expr().iter().map(|own| &own.expr));
    let exprs =
        projection.expr().iter().map(|own| Ok(ProjectionExpr::new(read.renumber(&own.expr)?, &own.alias)));
    let narrowed =
        ProjectionExec::try_new(exprs.collect::<Result<Vec<_>>>()?, Arc::new(scan.narrowed(&read.0)?))?;
    Ok(Some(Arc::new(narrowed) as Plan).filter(|own| own.schema() == projection.schema()))
}
