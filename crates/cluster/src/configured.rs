//! Gives a task's functions the settings of its query.
//!
//! Functions such as `to_timestamp` take the time zone when they are made, and Ballista makes them once for all tasks.

use std::sync::Arc;

use bytes::BufMut;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec};
use datafusion_proto::protobuf::PhysicalPlanNode;

type Plan = Arc<dyn ExecutionPlan>;

/// An encoded plan that is decoded with those functions.
#[derive(Clone, Debug)]
pub(crate) struct ConfiguredMessage(PhysicalPlanNode);

impl AsExecutionPlan for ConfiguredMessage {
    fn try_decode(bytes: &[u8]) -> Result<Self> {
        PhysicalPlanNode::try_decode(bytes).map(Self)
    }

    fn try_encode<B: BufMut>(&self, buffer: &mut B) -> Result<()> {
        self.0.try_encode(buffer)
    }

    fn try_into_physical_plan(&self, task: &TaskContext, codec: &dyn PhysicalExtensionCodec) -> Result<Plan> {
        let (config, mut functions) = (task.session_config(), task.scalar_functions().clone());
        for function in functions.values_mut() {
            if let Some(configured) = function.inner().with_updated_config(config.options()) {
                *function = Arc::new(configured);
            }
        }
        let task = TaskContext::new(
            task.task_id(),
            task.session_id(),
            config.clone(),
            functions,
            task.higher_order_functions().clone(),
            task.aggregate_functions().clone(),
            task.window_functions().clone(),
            task.runtime_env(),
        );
        self.0.try_into_physical_plan(&task, codec)
    }

    fn try_from_physical_plan(plan: Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Self> {
        PhysicalPlanNode::try_from_physical_plan(plan, codec).map(Self)
    }
}
