//! Rebuilds a chain with each link where it was chosen to be, and copies exactly where neighbours differ.

mod call;
mod join;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, conjunction, split_conjunction};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use datafusion_predict_runtime::placement::Side;

use super::choose::Choice;
use super::segment::Segment;
use super::{Kind, Link, kind_of};
use crate::Engine;
use crate::physical_plan::gpu::{GpuStep, Obstacle};
use crate::physical_plan::questions::estimated_rows;
use crate::plans::{ExprRef, Plan, columns_of};

/// A top-k of up to this many rows runs in one partition.
const ONE_JOB_ROWS: usize = 1 << 16;

pub(super) struct Built {
    pub plan: Plan,
    /// For each link, whether any of it is on a GPU.
    pub moved: Vec<bool>,
    /// For each join or aggregate that was to be there and has no kernel, why not.
    pub reasons: Vec<Option<String>>,
}

pub(super) fn build(engine: &Engine, input: Plan, links: &[Link], choices: &[Choice]) -> Result<Built> {
    let mut builder = Builder { engine, plan: input, segment: None, notes: Vec::new(), reason: None };
    let (mut moved, mut reasons) = (Vec::new(), Vec::new());
    for (link, choice) in links.iter().zip(choices) {
        let on_gpu = choice.sides.contains(&Side::Gpu);
        moved.push(match link.kind {
            Kind::Call(call) => builder.call(link.node, call, choice)?,
            Kind::Filter(filter) if on_gpu => builder.filter(link.node, filter, choice)?,
            Kind::TopK(sort) if on_gpu => builder.top_k(link.node, sort)?,
            Kind::Join(join) if on_gpu => builder.join(link, join, choice)?,
            Kind::Aggregate(aggregate) if on_gpu => builder.aggregate(link, aggregate, choice)?,
            Kind::Filter(_) | Kind::TopK(_) => builder.on_cpu(link.node).map(|()| false)?,
            // Only a choice by cost has notes of its own to add.
            Kind::Join(_) | Kind::Aggregate(_) => {
                match choice.remarks.estimates.and(choice.remarks.notes.first()) {
                    Some(note) => builder.stay(link, note.clone())?,
                    None => builder.link_on_cpu(link).map(|()| false)?,
                }
            }
            Kind::Project(_) if builder.segment.is_none() => builder.stack(link.node).map(|()| false)?,
            Kind::Project(projection) => {
                builder.project(projection.expr(), link.node.schema()).map(|()| false)?
            }
            Kind::Spread => builder.spread(link.node).map(|()| false)?,
        });
        reasons.push(builder.reason.take());
    }
    builder.close()?;
    Ok(Built { plan: builder.plan, moved, reasons })
}

struct Builder<'a> {
    engine: &'a Engine,
    /// What is finished.
    plan: Plan,
    /// What is on a GPU above that, and may still grow.
    segment: Option<Segment>,
    /// About DataFusion's operators that stayed on the CPU, which cannot show them, for the next operator that can.
    notes: Vec<String>,
    /// Why the link at hand has stayed.
    reason: Option<String>,
}

impl Builder<'_> {
    fn close(&mut self) -> Result<()> {
        if let Some(segment) = self.segment.take() {
            self.plan = segment.finish(self.engine, Arc::clone(&self.plan))?;
        }
        Ok(())
    }

    fn stack(&mut self, node: &Plan) -> Result<()> {
        self.plan = replace_children_if_necessary(Arc::clone(node), vec![Arc::clone(&self.plan)])?;
        Ok(())
    }

    fn on_cpu(&mut self, node: &Plan) -> Result<()> {
        self.close()?;
        self.stack(node)
    }

    fn link_on_cpu(&mut self, link: &Link) -> Result<()> {
        self.close()?;
        let mut inputs = Vec::from_iter(link.table.clone());
        inputs.insert(link.input, Arc::clone(&self.plan));
        self.plan = replace_children_if_necessary(Arc::clone(link.node), inputs)?;
        Ok(())
    }

    /// Leaves a link on the CPU. The run below it says why, or else the next operator that can.
    fn stay(&mut self, link: &Link, reason: String) -> Result<bool> {
        self.segment
            .as_mut()
            .map_or(&mut self.notes, |segment| &mut segment.remarks.notes)
            .push(reason.clone());
        self.reason = Some(reason);
        self.link_on_cpu(link).map(|()| false)
    }

    /// Below an open segment, so that it does not cut it in two, unless a join there needs its partitions as they are.
    fn spread(&mut self, exchange: &Plan) -> Result<()> {
        if self.segment.as_ref().is_some_and(Segment::is_partitioned) {
            self.close()?;
        }
        self.stack(exchange)
    }

    fn limit(&mut self, fetch: Option<usize>) -> Result<()> {
        if let Some(fetch) = fetch {
            self.close()?;
            self.plan = Arc::new(LocalLimitExec::new(Arc::clone(&self.plan), fetch));
        }
        Ok(())
    }

    fn project(&mut self, columns: &[ProjectionExpr], schema: SchemaRef) -> Result<()> {
        if let Some(segment) = &mut self.segment {
            return segment.project(columns, schema);
        }
        let input = Arc::clone(&self.plan);
        self.plan = Arc::new(ProjectionExec::try_new_with_schema_metadata(columns.to_vec(), input, &schema)?);
        Ok(())
    }

    /// Adds a step to the open segment if it fits there, and otherwise to a new one.
    fn on_gpu(
        &mut self,
        choice: &Choice,
        push: impl Fn(&mut Segment) -> Result<(), Obstacle>,
    ) -> Result<Result<(), Obstacle>> {
        let open = self.segment.as_mut().filter(|segment| segment.gpu == choice.gpu);
        if open.is_none_or(|segment| push(segment).is_err()) {
            self.close()?;
            let mut segment = Segment::new(choice.gpu, self.plan.schema());
            if let Err(obstacle) = push(&mut segment) {
                return Ok(Err(obstacle));
            }
            self.segment = Some(segment);
        }
        if let Some(Segment { remarks, .. }) = &mut self.segment {
            remarks.estimates = choice.remarks.estimates;
            remarks.notes.append(&mut self.notes);
        }
        Ok(Ok(()))
    }

    /// Above a GPU operator, the conjuncts that have a kernel move and the others follow on the CPU. Elsewhere a
    /// filter moves whole or not at all.
    fn filter(&mut self, node: &Plan, filter: &FilterExec, choice: &Choice) -> Result<bool> {
        let (mut moving, mut staying): (Vec<ExprRef>, Vec<ExprRef>) = Default::default();
        for conjunct in split_conjunction(filter.predicate()) {
            let moves = match &mut self.segment {
                Some(segment) => check_conjunct(segment, conjunct, choice)?,
                None => true,
            };
            if moves { &mut moving } else { &mut staying }.push(Arc::clone(conjunct));
        }
        if moving.is_empty() {
            return self.on_cpu(node).map(|()| false);
        }
        let predicate = conjunction(moving);
        let push = |segment: &mut Segment| segment.push(GpuStep::Filter(segment.translate(&predicate)?));
        if let Err(obstacle) = self.on_gpu(choice, push)? {
            self.notes.push(format!("a filter: {obstacle}"));
            return self.on_cpu(node).map(|()| false);
        }

        if !staying.is_empty() {
            self.close()?;
            let rest = FilterExecBuilder::from(filter).with_predicate(conjunction(staying));
            self.plan = Arc::new(rest.with_input(Arc::clone(&self.plan)).build()?);
            return Ok(true);
        }
        if let Some(indices) = filter.projection() {
            let all = columns_of(&filter.input().schema());
            self.project(&Vec::from_iter(indices.iter().map(|&index| all[index].clone())), filter.schema())?;
        }
        self.limit(filter.fetch()).map(|()| true)
    }

    /// An aggregate in one stage becomes two.
    fn aggregate(&mut self, link: &Link, aggregate: &AggregateExec, choice: &Choice) -> Result<bool> {
        // First on its own, so that a run below is still open to say why it stays.
        let alone = Segment::new(choice.gpu, aggregate.input().schema()).push_aggregate(aggregate);
        let pushed = match alone {
            Ok(()) => self.on_gpu(choice, |segment| segment.push_aggregate(aggregate))?,
            refused => refused,
        };
        if let Err(obstacle) = pushed {
            return self.stay(link, format!("an aggregate: {obstacle}"));
        }
        self.close()?;
        let mode = match aggregate.mode() {
            AggregateMode::Single => AggregateMode::Final,
            AggregateMode::SinglePartitioned => AggregateMode::FinalPartitioned,
            _ => return Ok(true),
        };
        let (functions, filters) = (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
        let (keys, states) = (aggregate.group_expr().as_final(), Arc::clone(&self.plan));
        self.plan = Arc::new(AggregateExec::try_new(
            mode,
            keys,
            functions,
            filters,
            states,
            aggregate.input_schema(),
        )?);
        Ok(true)
    }

    fn top_k(&mut self, node: &Plan, sort: &SortExec) -> Result<bool> {
        let mut moved = false;
        if let (Some(segment), Some(k)) = (&mut self.segment, sort.fetch()) {
            let first = sort.expr().first();
            let key = PhysicalSortExpr::new(segment.translate(&first.expr)?, first.options);
            match segment.push(GpuStep::TopK { key, k, keep_ties: sort.expr().len() > 1 }) {
                Ok(()) => moved = true,
                Err(obstacle) => segment.remarks.notes.push(obstacle.to_string()),
            }
        }
        if moved && self.is_one_job()? {
            let is_spread = matches!(kind_of(&self.plan), Some(Kind::Spread));
            let input = Arc::clone(if is_spread { self.plan.children()[0] } else { &self.plan });
            let is_whole = input.output_partitioning().partition_count() == 1;
            self.plan = if is_whole { input } else { Arc::new(CoalescePartitionsExec::new(input)) };
        }
        self.on_cpu(node).map(|()| moved)
    }

    /// Whether the open segment has so few rows that they should not be divided among partitions, each with a job of its own.
    fn is_one_job(&self) -> Result<bool> {
        let is_spread =
            !matches!(self.plan.output_partitioning(), Partitioning::Hash(..) | Partitioning::Range(_))
                && self.plan.output_partitioning().partition_count() > 1;
        Ok(is_spread
            && self.segment.as_ref().is_some_and(Segment::needs_little_of_host)
            && estimated_rows(&self.plan)?.is_some_and(|rows| rows <= ONE_JOB_ROWS))
    }
}

/// Whether a conjunct can join `segment`. If not, the segment will say why.
fn check_conjunct(segment: &mut Segment, conjunct: &ExprRef, choice: &Choice) -> Result<bool> {
    let predicate = segment.translate(conjunct)?;
    let Err(obstacle) = segment.check(&GpuStep::Filter(Arc::clone(&predicate))) else { return Ok(true) };
    let note = format!("a filter: {obstacle}");
    let is_pinned = choice.remarks.estimates.is_none();
    match obstacle {
        Obstacle::Type(_) if is_pinned && segment.reads_results(&predicate) => {
            segment.remarks.fallback = Some(note)
        }
        _ => segment.remarks.notes.push(note),
    }
    Ok(false)
}
