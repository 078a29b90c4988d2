//! `GpuPredictExec`, `GpuVectorDistanceExec`, `GpuFilterExec` and `GpuTopKExec`: a [`Step`] as a plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};

use super::Step;
use crate::physical_plan::{ExprRef, Function, Plan, PredictExec, Remarks, only_child, write_operator};

#[derive(Debug)]
pub(crate) struct GpuExec {
    pub(super) step: Step,
    pub(super) input: Plan,
    /// The CPU operator that gives the same rows, for its properties and statistics. A top-k has none.
    twin: Option<Plan>,
}

impl GpuExec {
    pub fn plan(step: Step, input: Plan) -> Result<Plan> {
        let below = Arc::clone(&input);
        let twin: Option<Plan> = match &step {
            Step::Call(call) => Some(PredictExec::plan(Arc::clone(call), Remarks::default(), below)?),
            Step::Filter(predicate) => Some(Arc::new(FilterExec::try_new(Arc::clone(predicate), below)?)),
            Step::TopK { .. } => None,
        };
        Ok(Arc::new(Self { step, input, twin }))
    }
}

impl DisplayAs for GpuExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.step {
            Step::Call(call) => write_operator(f, format, self, call),
            Step::Filter(predicate) => write_operator(f, format, self, format_args!("predicate={predicate}")),
            Step::TopK { key, k, keep_ties } => {
                let ties = if *keep_ties { ", with ties" } else { "" };
                write_operator(f, format, self, format_args!("k={k}, key={key}{ties}"))
            }
        }
    }
}

impl ExecutionPlan for GpuExec {
    fn name(&self) -> &str {
        match &self.step {
            Step::Call(call) if matches!(call.function, Function::Model(..)) => "GpuPredictExec",
            Step::Call(_) => "GpuVectorDistanceExec",
            Step::Filter(_) => "GpuFilterExec",
            Step::TopK { .. } => "GpuTopKExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.twin.as_ref().unwrap_or(&self.input).properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Self::plan(self.step.clone(), only_child(children)?)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        match &self.step {
            Step::Call(call) => apply_expression_roots(&call.arguments, f),
            Step::Filter(expr) => apply_expression_roots([expr], f),
            Step::TopK { key, .. } => apply_expression_roots([&key.expr], f),
        }
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        match &self.twin {
            Some(twin) => twin.statistics_from_inputs(inputs, args),
            None => Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact())),
        }
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} runs only as a part of the DeviceToHostExec above it", self.name())
    }
}
