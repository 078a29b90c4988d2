//! Places each task on the executor's own hardware, and reports on it as the scheduler planned it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::SessionConfig;
use datafusion_predict::Engine;
use datafusion_predict::proto::{place, planned_name};

use crate::control::{Running, TaskId};
use crate::failure;

pub(crate) struct Stages {
    engine: Engine,
    running: Running,
    stock: DefaultExecutionEngine,
}

impl Stages {
    pub fn new(engine: Engine, running: Running) -> Self {
        Self { engine, running, stock: DefaultExecutionEngine::new() }
    }
}

impl ExecutionEngine for Stages {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let (name, planned) = (format!("job {job}, stage {stage}, task {task}"), measured_operators(&plan));
        let (id, running) = ((job.to_string(), stage, task), self.running.clone());
        let plan = place(&self.engine, plan, config.options()).map_err(failure::for_report)?;
        let placed = measured_operators(&plan);
        let stock =
            self.stock.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)?;
        Ok(Arc::new(Task { name, id, running, planned, placed, stock }))
    }
}

/// An operator that has metrics.
#[derive(Debug)]
struct Measured {
    name: String,
    /// Set for our calls and searches, whose names placement may change.
    planned_name: Option<&'static str>,
    is_projection: bool,
}

/// In the order in which Ballista lists their metrics.
fn measured_operators(plan: &Arc<dyn ExecutionPlan>) -> Vec<Measured> {
    let (planned_name, is_projection) = (planned_name(plan.as_ref()), plan.is::<ProjectionExec>());
    let own = plan.metrics().map(|_| Measured { name: plan.name().to_owned(), planned_name, is_projection });
    own.into_iter().chain(plan.children().into_iter().flat_map(measured_operators)).collect()
}

#[derive(Debug)]
struct Task {
    name: String,
    id: TaskId,
    running: Running,
    planned: Vec<Measured>,
    placed: Vec<Measured>,
    stock: Arc<dyn QueryStageExecutor>,
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        log::info!("{} started", self.name);
        let written =
            self.running.unless_cancelled(&self.id, self.stock.execute_query_stage(task, context)).await;
        let written = written
            .ok_or_else(|| exec_datafusion_err!("{} was cancelled", self.name))?
            .map_err(failure::for_report)?;
        let operators = self.placed.iter().zip(self.stock.collect_plan_metrics());
        let work: String = operators
            .filter(|(operator, _)| operator.planned_name.is_some())
            .map(|(Measured { name, .. }, metrics)| {
                format!(", {name} gave {} rows", metrics.output_rows().unwrap_or(0))
            })
            .collect();
        log::info!("{} finished{work}", self.name);
        Ok(written)
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        as_planned(&self.planned, self.placed.iter().zip(self.stock.collect_plan_metrics()))
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.stock.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.stock.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.stock.collect_column_stats()
    }
}

/// The scheduler adds up the metrics of a stage's tasks by position, and fails if their numbers differ, as they would
/// between an executor with a GPU and one without. So a run of GPU operators counts as the call that it replaced.
fn as_planned<'a>(
    planned: &[Measured],
    placed: impl Iterator<Item = (&'a Measured, MetricsSet)>,
) -> Vec<MetricsSet> {
    let (mut slots, mut next) = (vec![MetricsSet::new(); planned.len()], 0);
    for (operator, metrics) in placed {
        let name = operator.planned_name.unwrap_or(&operator.name);
        let skipped = planned[next..].iter().position(|other| other.name == name);
        // Placement adds projections of its own.
        if let Some(skipped) = skipped.filter(|&skipped| skipped == 0 || !operator.is_projection) {
            slots[next + skipped] = metrics;
            next += skipped + 1;
        }
    }
    slots
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stock.fmt(f)
    }
}
