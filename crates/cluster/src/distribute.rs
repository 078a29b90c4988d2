//! Makes a physical plan that gives the same rows when Ballista runs each partition as a task of its own.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    Distribution, ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};
use datafusion::prelude::SessionContext;
use datafusion_predict::Engine;
use datafusion_predict::proto::install_unplaced;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use crate::session::physical_codec;

type Plan = Arc<dyn ExecutionPlan>;

const SETTINGS: [(&str, &str); 7] = [
    // A stage ends only at an exchange by hash, and Ballista drops any other.
    ("datafusion.optimizer.enable_round_robin_repartition", "false"),
    // A stage's files do not keep an order through such an exchange.
    ("datafusion.optimizer.prefer_existing_sort", "false"),
    // A dynamic filter is memory that two operators share.
    ("datafusion.optimizer.enable_dynamic_filter_pushdown", "false"),
    ("datafusion.optimizer.enable_sort_pushdown", "false"),
    // A merge join can spill. Only `NOT IN` is then a hash join.
    ("datafusion.optimizer.prefer_hash_join", "false"),
    ("datafusion.optimizer.repartition_joins", "true"),
    ("datafusion.optimizer.enable_piecewise_merge_join", "false"),
];

/// A copy of the client's `state` that plans for the cluster.
pub(crate) fn planning_state(state: &SessionState, engine: &Engine) -> Result<SessionState> {
    let mut config = state.config().clone();
    SETTINGS.iter().try_for_each(|(key, value)| config.options_mut().set(key, value))?;
    let partitions = config.target_partitions().max(2);
    let config = config.with_target_partitions(partitions).with_create_default_catalog_and_schema(false);
    let builder = SessionStateBuilder::new_from_existing(state.clone()).with_config(config);
    Ok(install_unplaced(engine, builder.with_physical_optimizer_rule(Arc::new(FitToTasks))).build())
}

/// The plan's bytes, if the scheduler and the executors will be able to decode them.
pub(crate) fn encode(plan: &Plan, engine: &Engine, state: &SessionState) -> Result<Vec<u8>> {
    let (codec, servers) = (
        physical_codec(engine),
        SessionContext::new_with_config_rt(Default::default(), Arc::clone(state.runtime_env())),
    );
    let encode = |plan| physical_plan_to_bytes_with_extension_codec(plan, codec.as_ref());
    // A stage has a writer above the plan's own operators, and protobuf limits how deep a message nests.
    let as_stage = encode(Arc::new(CoalescePartitionsExec::new(Arc::clone(plan))))?;
    physical_plan_from_bytes_with_extension_codec(&as_stage, &servers.task_ctx(), codec.as_ref())?;
    Ok(encode(Arc::clone(plan))?.into())
}

/// Replaces the operators that do not work when their partitions are separate tasks.
#[derive(Debug)]
struct FitToTasks;

impl PhysicalOptimizerRule for FitToTasks {
    fn name(&self) -> &str {
        "fit_to_tasks"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            probed_by_one_task(node)?
                .transform_data(joined_by_one_task)?
                .transform_data(measured_leaf)?
                .transform_data(sorted_by_own_keys)
        })
        .data()
    }
}

/// Gives one task all the probing rows of a join that holds one side whole, and reports on that side's rows.
///
/// Whether such a row has a match is known only after every partition, and tasks do not share what they have seen.
fn probed_by_one_task(node: Plan) -> Result<Transformed<Plan>> {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let hash = node
        .downcast_ref::<HashJoinExec>()
        .filter(|join| *join.partition_mode() == PartitionMode::CollectLeft);
    let kind = node.downcast_ref().map(NestedLoopJoinExec::join_type).or(hash.map(HashJoinExec::join_type));
    match (kind, node.children().as_slice()) {
        (Some(Left | LeftSemi | LeftAnti | LeftMark | Full), &[held, probing])
            if probing.output_partitioning().partition_count() > 1 =>
        {
            let inputs = vec![Arc::clone(held), Arc::new(CoalescePartitionsExec::new(Arc::clone(probing)))];
            replace_children_if_necessary(node, inputs).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// Gives one task all of a join whose tasks would each compute an input for themselves, and might not agree on it.
///
/// The rows of an earlier stage reach each task in another order, so a window may number them differently, and a limit may
/// take others.
fn joined_by_one_task(node: Plan) -> Result<Transformed<Plan>> {
    fn depends_on_order(plan: &Plan) -> bool {
        let is_ordered =
            plan.is::<BoundedWindowAggExec>() || plan.is::<WindowAggExec>() || plan.fetch().is_some();
        is_ordered || plan.children().into_iter().any(|input| is_whole(input) && depends_on_order(input))
    }
    fn is_whole(plan: &Plan) -> bool {
        plan.output_partitioning().partition_count() == 1
    }
    let (inputs, required) = (node.children(), node.input_distribution_requirements());
    let is_shared =
        |index: usize| matches!(required.child_distribution(index), Some(Distribution::SinglePartition));
    if is_whole(&node) || !(0..inputs.len()).any(|index| is_shared(index) && depends_on_order(inputs[index]))
    {
        return Ok(Transformed::no(node));
    }
    let gathered = |input: &Plan| match is_whole(input) {
        true => Arc::clone(input),
        false => Arc::new(CoalescePartitionsExec::new(Arc::clone(input))) as Plan,
    };
    let inputs = inputs.into_iter().map(gathered).collect();
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

/// Makes a table in memory of each leaf that has no metrics.
///
/// Ballista does that only in the tasks that do not read the leaf. A stage whose tasks then report different numbers of
/// metrics never ends.
fn measured_leaf(node: Plan) -> Result<Transformed<Plan>> {
    if !node.is::<EmptyExec>() && !node.is::<PlaceholderRowExec>() {
        return Ok(Transformed::no(node));
    }
    let (schema, rows) = (node.schema(), usize::from(node.is::<PlaceholderRowExec>()));
    // Nothing reads a placeholder's values, but its columns may be declared `NOT NULL`.
    let filled = |field: &FieldRef| match rows == 0 || field.is_nullable() {
        true => Ok(new_null_array(field.data_type(), rows)),
        false => ScalarValue::new_default(field.data_type())?.to_array_of_size(rows),
    };
    let columns = schema.fields().iter().map(filled).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
    let partitions = vec![vec![batch]; node.output_partitioning().partition_count()];
    Ok(Transformed::yes(MemorySourceConfig::try_new_exec(&partitions, schema, None)?))
}

/// Sorts a window's input by the window's keys as they are written, which leaves the rows in their order.
///
/// The planner leaves a key out of a sort if it knows it to be constant, or equal to another. A later stage does not know
/// that, and the window would refuse its input.
fn sorted_by_own_keys(node: Plan) -> Result<Transformed<Plan>> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let Some([window, ..]) = bounded.or(node.downcast_ref().map(WindowAggExec::window_expr)) else {
        return Ok(Transformed::no(node));
    };
    let input = Arc::clone(node.children()[0]);
    let (mut keys, _) = input.equivalence_properties().find_longest_permutation(window.partition_by())?;
    let sorted_by = input.downcast_ref::<SortExec>().map_or(&[][..], |sort| sort.expr());
    if keys.len() < window.partition_by().len() || sorted_by.starts_with(&keys) {
        return Ok(Transformed::no(node));
    }
    keys.extend(window.order_by().iter().chain(input.output_ordering().into_iter().flatten()).cloned());
    let Some(keys) = LexOrdering::new(keys) else { return Ok(Transformed::no(node)) };
    let sort = SortExec::new(keys, input).with_preserve_partitioning(true);
    replace_children_if_necessary(node, vec![Arc::new(sort)]).map(Transformed::yes)
}
