//! A table that only has another's statistics. A host's `scan` may be slow or count its calls, so it is not asked for them.

use std::fmt;
use std::sync::Arc;

use crate::forward::forward_scan;
use crate::plans::{ExprRef, Plan, listing_table};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::datasource::{MemTable, TableType, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, TableScan};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

/// Stands for one scan, whatever it is asked for.
#[derive(Debug)]
pub(super) struct StandIn {
    schema: SchemaRef,
    pub scan: Plan,
}

impl StandIn {
    /// `None` if the table has no statistics.
    pub async fn of(scan: &TableScan, session: &dyn Session) -> Option<Self> {
        let (table, projection) = (source_as_provider(&scan.source).ok()?, scan.projection.as_ref());
        // DataFusion's own tables give statistics only through a scan.
        let scan = if table.is::<MemTable>() || listing_table(&*table).is_some() {
            table.scan(session, projection, &unnormalize_cols(scan.filters.clone()), scan.fetch).await.ok()?
        } else {
            let statistics = table
                .statistics()
                .filter(|own| own.column_statistics.len() == table.schema().fields().len())?;
            let properties =
                Arc::clone(EmptyExec::new(Arc::clone(scan.projected_schema.inner())).properties());
            Arc::new(StatisticsExec(Arc::new(statistics.project(projection)), properties))
        };
        Some(Self { schema: table.schema(), scan })
    }

    async fn plan_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(Arc::clone(&self.scan))
    }
}

impl TableProvider for StandIn {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    forward_scan!(StandIn::plan_scan);
}

#[derive(Debug)]
struct StatisticsExec(Arc<Statistics>, Arc<PlanProperties>);

impl DisplayAs for StatisticsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StatisticsExec {
    fn name(&self) -> &str {
        "StatisticsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.1
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&self.0))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a plan that was made for its statistics cannot run")
    }
}
