//! Keeps the scheduler from changing a plan, beyond cutting it into stages.
//!
//! Ballista runs some of DataFusion's optimiser rules again on each stage. They would undo the client's remedies for
//! wrong answers. So the scheduler wraps each operator in one that those rules do not recognise.

use std::fmt;
use std::sync::Arc;

use bytes::BufMut;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::proto::ExecutionPlanEncodeCtx;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties, replace_children_if_necessary,
};
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec};
use datafusion_proto::protobuf::PhysicalPlanNode;

type Plan = Arc<dyn ExecutionPlan>;

/// An encoded plan whose operators are sealed as it is decoded.
#[derive(Clone, Debug)]
pub(crate) struct SealingMessage(PhysicalPlanNode);

impl AsExecutionPlan for SealingMessage {
    fn try_decode(bytes: &[u8]) -> Result<Self> {
        PhysicalPlanNode::try_decode(bytes).map(Self)
    }

    fn try_encode<B: BufMut>(&self, buffer: &mut B) -> Result<()> {
        self.0.try_encode(buffer)
    }

    fn try_into_physical_plan(
        &self,
        context: &TaskContext,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<Plan> {
        self.0.try_into_physical_plan(context, codec)?.transform_up(|node| Ok(seal(node))).data()
    }

    fn try_from_physical_plan(plan: Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Self> {
        PhysicalPlanNode::try_from_physical_plan(plan, codec).map(Self)
    }
}

/// Leaves open what Ballista needs to make stages and tasks: the exchanges, the unions and the leaves.
fn seal(node: Plan) -> Transformed<Plan> {
    let merges = node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    if merges && let Some(fetch) = node.fetch() {
        // The rules may replace the exchange, and lose its limit.
        return Transformed::yes(Sealed::around(Arc::new(GlobalLimitExec::new(node, 0, Some(fetch)))));
    }
    if merges || node.is::<RepartitionExec>() || node.is::<UnionExec>() || node.children().is_empty() {
        return Transformed::no(node);
    }
    Transformed::yes(Sealed::around(node))
}

/// Is shown, measured and encoded as the operator within, and asks for its inputs as the client planned them.
#[derive(Clone, Debug)]
struct Sealed {
    operator: Plan,
    distributions: Vec<Distribution>,
    orderings: Vec<Option<OrderingRequirements>>,
}

impl Sealed {
    fn around(operator: Plan) -> Plan {
        let as_it_is = |input: &Plan| match input.output_partitioning().partition_count() {
            1 => Distribution::SinglePartition,
            _ => Distribution::UnspecifiedDistribution,
        };
        let merged_by =
            |input: &Plan| Some(input.downcast_ref::<SortPreservingMergeExec>()?.expr().clone().into());
        let distributions = operator.children().into_iter().map(as_it_is).collect();
        let orderings = operator.children().into_iter().map(merged_by).collect();
        Arc::new(Self { operator, distributions, orderings })
    }
}

impl DisplayAs for Sealed {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for Sealed {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(self.distributions.clone())
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.orderings.clone()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let operator = replace_children_if_necessary(Arc::clone(&self.operator), children)?;
        Ok(Arc::new(Self { operator, ..Arc::unwrap_or_clone(self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.operator.execute(partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }

    fn try_to_proto(&self, encoder: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        encoder.encode_child(&self.operator).map(Some)
    }
}
