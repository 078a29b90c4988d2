//! `HostToDeviceExec`: where a run of GPU operators begins, or a join's table enters it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion_predict_runtime::Device;

use super::TableArrays;
use super::program::Upload;
use crate::physical_plan::{listed, only_child, write_operator};
use crate::plans::{ExprRef, Plan};

#[derive(Clone, Debug)]
pub(crate) struct HostToDeviceExec {
    /// A GPU's number, or `None` to spread the partitions over all of them.
    pub(super) gpu: Option<usize>,
    /// What is copied, in words.
    columns: String,
    pub(super) input: Plan,
    /// For all partitions.
    pub(super) tables: Arc<TableArrays>,
    pub(super) metrics: ExecutionPlanMetricsSet,
}

impl HostToDeviceExec {
    pub fn plan(gpu: Option<usize>, uploads: &[Upload], input: Plan) -> Plan {
        Arc::new(Self {
            gpu,
            columns: listed(uploads),
            tables: TableArrays::under(std::slice::from_ref(&input)),
            input,
            metrics: Default::default(),
        })
    }
}

impl DisplayAs for HostToDeviceExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write_operator(
            f,
            format,
            self,
            [format!("device={}", Device::Cuda(self.gpu)), format!("columns=[{}]", self.columns)],
        )
    }
}

impl ExecutionPlan for HostToDeviceExec {
    fn name(&self) -> &str {
        "HostToDeviceExec"
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let input = only_child(children)?;
        Ok(Arc::new(Self {
            tables: TableArrays::under(std::slice::from_ref(&input)),
            input,
            metrics: Default::default(),
            ..Self::clone(&self)
        }))
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    /// The rows, as the host has them.
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
