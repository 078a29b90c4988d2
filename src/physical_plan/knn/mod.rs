//! `KnnJoinExec`: a join on the distance between two vectors, which never builds the pairs that the query has no use for.
//!
//! It gives the pairs within a threshold, or each query's best pairs. The window, aggregate or sort that ranks the pairs
//! stays above it, and ranks those few as it would have ranked them all. So giving too many is never wrong.

mod best;
mod candidates;
mod exclusions;
mod indexed;
mod input;
mod kept;
mod keys;
mod members;
mod output;
mod roles;
mod run;
mod search;
mod side;
mod spec;
mod standings;
mod tile;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, apply_expression_roots, execute_stream,
};
use datafusion_predict_runtime::Device;
use datafusion_predict_runtime::gpu::Scope;
use futures::future::Either;

use self::exclusions::Excluded;
use self::indexed::IndexedRows;
use self::input::Input;
use self::output::Output;
use self::run::Run;
pub(crate) use self::search::BLOCK_QUERIES;
pub(crate) use self::spec::{Exclusion, Knn, Ranking, position};
use self::worker::Worker;
use super::call::shown;
use super::gather::Gather;
use super::gpu::{DeviceScreen, OnGpu, TableArrays};
use super::pace::Pace;
use super::remarks::{Fallbacks, FirstFallback};
use super::{IndexScanExec, Remarks, listed, write_operator};
use crate::functions::metric_name;
use crate::plans::{ExprRef, Plan};

/// Fewer rows at a time would leave the matrix kernel short of work.
const ENOUGH_ROWS: usize = 1024;

#[derive(Debug)]
pub(crate) struct KnnJoinExec {
    knn: Arc<Knn>,
    /// The left, the right, and one for each exclusion.
    inputs: Vec<Plan>,
    /// Whether a partition has started on the inputs that are not split. Any other reads copies of their plans.
    has_started: AtomicBool,
    on_gpu: Option<OnGpu>,
    remarks: Remarks,
    first_fallback: FirstFallback,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl KnnJoinExec {
    pub fn plan(knn: Arc<Knn>, inputs: Vec<Plan>) -> Plan {
        Self::placed(knn, inputs, None, Remarks::default())
    }

    pub fn placed(knn: Arc<Knn>, inputs: Vec<Plan>, on_gpu: Option<OnGpu>, remarks: Remarks) -> Plan {
        let partitions =
            knn.split.map_or(1, |side| inputs[position(side)].output_partitioning().partition_count());
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&knn.schema)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        ));
        let (has_started, first_fallback, metrics) = Default::default();
        Arc::new(Self { knn, inputs, has_started, on_gpu, remarks, first_fallback, properties, metrics })
    }

    pub fn knn(&self) -> &Arc<Knn> {
        &self.knn
    }

    fn indexed_rows(&self) -> Option<IndexedRows> {
        self.inputs[..2].iter().enumerate().find_map(|(position, plan)| {
            Some(IndexedRows {
                scan: IndexScanExec::for_join(plan)?.clone(),
                plan: Arc::clone(plan),
                position,
            })
        })
    }

    fn is_split(&self, input: usize) -> bool {
        self.knn.split.map(position) == Some(input)
    }
}

impl DisplayAs for KnnJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Knn { metric, vectors, keys, conditions, exclusions, bound, ranking, join_type, queries, .. } =
            &*self.knn;
        let mut details =
            vec![format!("distance={}({})", metric_name(*metric), listed(vectors.iter().map(shown)))];
        details.extend((*join_type != JoinType::Inner).then(|| format!("join_type={join_type}")));
        if let Some(Ranking { k, with_ties, key, order, .. }) = ranking {
            details.push(format!("k={k}{}", if *with_ties { " with ties" } else { "" }));
            details.push(format!("by={key} {order}"));
        }
        let equalities = |keys: &[[ExprRef; 2]]| listed(keys.iter().map(|[a, b]| format!("{a} = {b}")));
        let lists = [
            ("then", listed(ranking.iter().flat_map(|own| &own.ties))),
            ("for_each", listed(ranking.iter().flat_map(|own| &own.groups))),
            ("within", listed(bound)),
            ("on", equalities(keys)),
            ("filter", listed(conditions.iter().filter(|&own| Some(own) != bound.as_ref()))),
            ("except", listed(exclusions.iter().map(|own| equalities(&own.keys)))),
        ];
        details.extend(
            lists.iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| format!("{name}=[{list}]")),
        );
        details.push(if self.knn.is_symmetric {
            "queries=either".to_owned()
        } else {
            format!("queries={queries}")
        });
        details
            .push(format!("gives=[{}]", listed(self.knn.schema.fields().iter().map(|field| field.name()))));
        details.extend(self.on_gpu.as_ref().map(|on| format!("device={}", Device::Cuda(on.gpu))));
        let remarks = self.remarks.details().into_iter().chain(self.first_fallback.detail());
        write_operator(f, format, self, details.into_iter().chain(remarks))
    }
}

impl ExecutionPlan for KnnJoinExec {
    fn name(&self) -> &str {
        if self.on_gpu.is_some() { "GpuKnnJoinExec" } else { "KnnJoinExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        if children.len() != self.inputs.len() {
            return internal_err!("expected {} inputs", self.inputs.len());
        }
        Ok(Self::placed(Arc::clone(&self.knn), children, self.on_gpu.clone(), self.remarks.clone()))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Self::placed(
            Arc::clone(&self.knn),
            self.inputs.clone(),
            self.on_gpu.clone(),
            self.remarks.clone(),
        ))
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let of = |input| match self.is_split(input) {
            true => Distribution::UnspecifiedDistribution,
            false => Distribution::SinglePartition,
        };
        InputDistributionRequirements::new((0..self.inputs.len()).map(of).collect())
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let Knn { vectors, keys, conditions, exclusions, bound, ranking, .. } = &*self.knn;
        let keys = keys.iter().chain(exclusions.iter().flat_map(|own| &own.keys)).flatten();
        let ranked = ranking
            .iter()
            .flat_map(|own| own.ties.iter().map(|tie| &tie.expr).chain(&own.groups).chain([&own.key]));
        apply_expression_roots(vectors.iter().chain(keys).chain(conditions).chain(bound).chain(ranked), f)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let Some(reason) = &self.remarks.fallback {
            Fallbacks::new(&context, &self.metrics, partition, &self.first_fallback).take(reason)?;
        }
        let is_later = self.knn.split.is_some() && self.has_started.swap(true, Ordering::Relaxed);
        let start = |(index, plan): (usize, &Plan)| match self.is_split(index) {
            true => plan.execute(partition, Arc::clone(&context)),
            false if is_later => execute_stream(reset_plan_states(Arc::clone(plan))?, Arc::clone(&context)),
            false => execute_stream(Arc::clone(plan), Arc::clone(&context)),
        };
        let memory = MemoryConsumer::new(format!("KnnJoinExec[{partition}]")).register(context.memory_pool());
        let input = |position: usize| {
            let batches = start((position, &self.inputs[position]))?;
            Ok::<_, DataFusionError>(Input::new(
                batches.schema(),
                Gather::of_stream(batches, &context, ENOUGH_ROWS),
                memory.new_empty(),
            ))
        };
        let inputs = match self.indexed_rows() {
            Some(rows) => Either::Left((input(1 - rows.position)?, rows)),
            None => Either::Right([input(0)?, input(1)?]),
        };
        let streams = self.inputs.iter().enumerate().skip(2).map(start).collect::<Result<Vec<_>>>()?;

        let partitions = self.properties.partitioning.partition_count();
        let threads = context.session_config().target_partitions().div_ceil(partitions).max(1);
        // A worker has one job in flight, and sleeps while it runs.
        let threads = if self.on_gpu.is_some() { threads.max(Scope::STREAMS) } else { threads };
        let in_memory = TableArrays::under(&self.inputs[..2]);
        let mut builder = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.knn.schema), threads);
        let (baseline, batch_size) =
            (BaselineMetrics::new(&self.metrics, partition), context.session_config().batch_size());
        let counter = |name: &'static str| MetricBuilder::new(&self.metrics).counter(name, partition);
        let worker = |thread: usize| Worker {
            device: self.on_gpu.as_ref().map(|on| {
                DeviceScreen::new(
                    on,
                    &in_memory,
                    partition * threads + thread,
                    &context,
                    &self.metrics,
                    &self.first_fallback,
                )
            }),
            output: Output { sender: builder.tx(), batch_size, baseline: baseline.clone() },
            pace: Pace::new(baseline.elapsed_compute()),
            memory: memory.new_empty(),
            pairs_measured: counter("pairs_measured"),
            pairs_rounded: counter("pairs_screened_in_integers"),
            buffers: Default::default(),
        };
        let workers = (0..threads).map(worker).collect();
        let run = Run {
            knn: Arc::clone(&self.knn),
            workers,
            partition,
            context,
            metrics: self.metrics.clone(),
            memory,
            teams: 1,
        };
        builder.spawn(async move {
            let mut excluded = Vec::new();
            for (exclusion, input) in run.knn.exclusions.iter().zip(streams) {
                excluded.push(Arc::new(Excluded::read(exclusion, input, run.memory.new_empty()).await?));
            }
            match inputs {
                Either::Left((queries, rows)) => run.run_indexed(rows, queries, excluded).await,
                Either::Right(inputs) => run.run(inputs, excluded).await,
            }
        });
        Ok(builder.build())
    }
}
