//! `PredictExec`: a model or a distance on the CPU.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::equivalence::ProjectionMapping;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs, apply_expression_roots,
};

use super::gather::Gather;
use super::remarks::{Fallbacks, FirstFallback};
use super::scoring::Scoring;
use super::{Call, Remarks, only_child, write_operator};
use crate::plans::{ExprRef, Plan, Subset, columns_of};

/// The kernels reach their full speed well below this many rows.
const ENOUGH_ROWS: usize = 1024;

/// Appends a call's outputs to each row of its input.
#[derive(Debug)]
pub(crate) struct PredictExec {
    call: Arc<Call>,
    remarks: Remarks,
    input: Plan,
    properties: Arc<PlanProperties>,
    pub(super) metrics: ExecutionPlanMetricsSet,
    /// How many of its partitions have ended.
    pub(super) ended: Arc<AtomicUsize>,
    first_fallback: FirstFallback,
}

impl PredictExec {
    pub fn plan(call: Arc<Call>, remarks: Remarks, input: Plan) -> Result<Plan> {
        let before = input.schema();
        let unchanged = ProjectionMapping::from_indices(&Vec::from_iter(0..before.fields().len()), &before)?;
        let properties = Arc::new(PlanProperties::new(
            input.equivalence_properties().project(&unchanged, call.output_schema(&before)),
            input.output_partitioning().clone(),
            input.pipeline_behavior(),
            input.boundedness(),
        ));
        Ok(Self::from_parts(call, remarks, input, properties))
    }

    /// The same operator, above an input that has the same properties.
    pub fn with(&self, remarks: Remarks, input: Plan) -> Plan {
        Self::from_parts(Arc::clone(&self.call), remarks, input, Arc::clone(&self.properties))
    }

    fn from_parts(call: Arc<Call>, remarks: Remarks, input: Plan, properties: Arc<PlanProperties>) -> Plan {
        Arc::new(Self {
            call,
            remarks,
            input,
            properties,
            metrics: Default::default(),
            ended: Arc::default(),
            first_fallback: FirstFallback::default(),
        })
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }
}

impl DisplayAs for PredictExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write_operator(
            f,
            format,
            self,
            [self.call.details(), Vec::from_iter(self.call.kernels()), self.remarks.details()].concat(),
        )
    }
}

impl ExecutionPlan for PredictExec {
    fn name(&self) -> &str {
        "PredictExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Self::plan(Arc::clone(&self.call), self.remarks.clone(), only_child(children)?)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        let (remarks, input) = (self.remarks.clone(), only_child(children)?);
        match options.children_properties {
            ChildrenPropertiesMode::Keep => Ok(self.with(remarks, input)),
            ChildrenPropertiesMode::Recompute => Self::plan(Arc::clone(&self.call), remarks, input),
        }
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.call.arguments, f)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn with_preserve_order(&self, preserve_order: bool) -> Option<Plan> {
        let input = self.input.with_preserve_order(preserve_order)?;
        Self::plan(Arc::clone(&self.call), self.remarks.clone(), input).ok()
    }

    /// Drops the input's columns that neither the call nor the projection reads, so that a filter below need not
    /// copy them.
    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let exprs = projection.expr().iter().map(|column| &column.expr).chain(&self.call.arguments);
        let (all, Subset(mut kept)) = (columns_of(&self.input.schema()), Subset::read_by(exprs));
        kept.retain(|&index| index < all.len());
        if kept.len() == all.len() || kept.is_empty() {
            return Ok(None);
        }
        let input =
            ProjectionExec::try_new(kept.iter().map(|&index| all[index].clone()), Arc::clone(&self.input))?;
        kept.extend(all.len()..self.schema().fields().len());
        let kept = Subset(kept);
        let arguments =
            self.call.arguments.iter().map(|argument| kept.renumber(argument)).collect::<Result<_>>()?;
        let call = Arc::new(Call { arguments, ..Call::clone(&self.call) });
        let narrowed = Self::plan(call, self.remarks.clone(), Arc::new(input))?;
        let columns = projection
            .expr()
            .iter()
            .map(|column| Ok(ProjectionExpr::new(kept.renumber(&column.expr)?, &column.alias)));
        let columns: Vec<ProjectionExpr> = columns.collect::<Result<_>>()?;
        Ok(Some(Arc::new(ProjectionExec::try_new_with_schema_metadata(
            columns,
            narrowed,
            &projection.schema(),
        )?)))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<ExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::clone(&inputs[0]);
        statistics.column_statistics.resize(self.schema().fields().len(), ColumnStatistics::new_unknown());
        statistics.total_byte_size = statistics.total_byte_size.to_inexact();
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let Some(reason) = &self.remarks.fallback {
            Fallbacks::new(&context, &self.metrics, partition, &self.first_fallback).take(reason)?;
        }
        let mut input =
            Gather::new(&self.input, partition, &context, ENOUGH_ROWS.min(self.call.wanted_rows))?;
        if let Some(rows) = self.call.rows_to_divide() {
            input = input.with_large_batches(rows.min(self.call.wanted_rows), &context);
        }
        let run = Scoring::new(self, input, partition, &context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::try_unfold(run, Scoring::next),
        )))
    }
}
