//! Describes a chain to the placer: its steps, the values that they read, and DataFusion's row estimates.

mod calls;
mod relational;

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::projection::ProjectionExpr;
use datafusion_predict_runtime::placement::{Side, Step, Value, Work, Workload};

pub(super) use self::calls::distance_width;
use super::choose::Choice;
use super::{Context, Kind, Link};
use crate::devices::Slot;
use crate::physical_plan::Function;
use crate::physical_plan::gpu::{JOB_BYTES, JOB_ROWS, resident_share};
use crate::physical_plan::questions::estimated_rows;
use crate::physical_plan::questions::guessed_rows;
use crate::plans::{ExprRef, Plan};

/// The rows of an input of whose size nothing is known, such as a stream.
pub(super) const ASSUMED_ROWS: usize = 1_000_000;
const SCALAR_BYTES: usize = 8;

pub(super) struct Described {
    pub workload: Workload,
    /// The steps of each link.
    pub steps: Vec<Range<usize>>,
    /// The rows that were assumed, if DataFusion had no estimate.
    pub assumed_rows: Option<usize>,
}

/// Where a column comes from.
#[derive(Clone, Copy)]
enum Origin {
    /// One of [`Describer::on_host`].
    Host(usize),
    /// One of the workload's values, with its size in a row.
    Step(usize, usize),
}

/// A column that the host has or computes.
#[derive(Default)]
struct HostColumn {
    row_bytes: usize,
    /// The share of its rows that the GPUs have kept from earlier queries.
    resident: f64,
    /// Each step that reads it, with the number of filters below that step.
    readers: Vec<(usize, usize)>,
}

struct Describer<'a> {
    workload: Workload,
    on_host: Vec<HostColumn>,
    /// For each column of the link at hand.
    origins: Vec<Origin>,
    /// Each filter's step, and the rows that it drops.
    filters: Vec<(usize, usize)>,
    /// The values that say which rows each of those keeps.
    selections: Vec<usize>,
    rows: usize,
    batches: usize,
    gpus: &'a [Arc<Slot>],
}

impl Described {
    pub fn new(
        context: &Context,
        input: &Plan,
        links: &[Link],
        pins: &[Option<Choice>],
        has_kernel: &[bool],
        gpus: &[Arc<Slot>],
    ) -> Result<Self> {
        let known = estimated_rows(input)?;
        let rows = known.map_or_else(|| guessed_rows(input), |rows| Ok(Some(rows)))?.unwrap_or(ASSUMED_ROWS);
        let columns = input.schema().fields().len();
        let partitions = links.iter().map(|link| link.node.output_partitioning().partition_count()).max();
        let mut describer = Describer {
            workload: Workload::default(),
            on_host: (0..columns).map(|_| HostColumn::default()).collect(),
            origins: (0..columns).map(Origin::Host).collect(),
            filters: Vec::new(),
            selections: Vec::new(),
            rows,
            batches: rows.div_ceil(context.config.execution.batch_size.into()).max(1),
            gpus,
        };
        let mut steps = Vec::new();
        for ((link, pin), &has_kernel) in links.iter().zip(pins).zip(has_kernel) {
            let start = describer.workload.steps.len();
            let threads_per_batch = match link.kind {
                Kind::Call(call) => call.cpu_threads(
                    describer.rows.div_ceil(describer.batches),
                    context.config.execution.target_partitions,
                    1,
                )?,
                _ => 1,
            };
            describer.link(link)?;
            for step in &mut describer.workload.steps[start..] {
                (step.has_gpu_kernel, step.threads_per_batch) = (has_kernel, threads_per_batch);
                step.pin = pin.as_ref().map(|pin| if has_kernel { pin.sides[0] } else { Side::Cpu });
            }
            steps.push(start..describer.workload.steps.len());
        }
        let open = Vec::from_iter(gpus.iter().filter_map(|slot| slot.if_open()));
        for (index, column) in describer.on_host.iter_mut().enumerate().take(columns) {
            column.resident =
                if column.readers.is_empty() { 0.0 } else { resident_share(input, index, &open) };
        }
        Ok(Self {
            workload: describer.finish(rows, partitions.unwrap_or(1)),
            steps,
            assumed_rows: known.is_none().then_some(rows),
        })
    }
}

impl Describer<'_> {
    fn link(&mut self, link: &Link) -> Result<()> {
        let input = link.node.children()[link.input].schema();
        match link.kind {
            Kind::Call(call) => match &call.function {
                Function::Model(model, _) => self.model(call, model, &input)?,
                Function::Distance(_) => self.distance(call, &input)?,
            },
            Kind::Filter(filter) => self.filter(filter, estimated_rows(link.node)?),
            Kind::Project(projection) => self.project(projection.expr()),
            Kind::Spread => {}
            Kind::Join(join) => self.join(link, join)?,
            Kind::Aggregate(aggregate) => self.aggregate(aggregate),
            Kind::TopK(sort) => {
                let step = self.step(vec![Work::TopK]);
                self.read(step, &sort.expr().first().expr, SCALAR_BYTES);
                self.narrow(step, sort.fetch().unwrap_or(usize::MAX).saturating_mul(self.batches));
            }
        }
        Ok(())
    }

    /// An expression over a step's result is priced as that result: a GPU either picks from it or hands it back.
    fn project(&mut self, columns: &[ProjectionExpr]) {
        self.origins = columns.iter().map(|column| self.origin_of(&column.expr)).collect();
    }

    fn origin_of(&mut self, expr: &ExprRef) -> Origin {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return self.origins[column.index()];
        }
        let mut sources = Vec::from_iter(collect_columns(expr).iter().map(Column::index));
        sources.sort_unstable();
        let computed = sources
            .iter()
            .map(|&index| self.origins[index])
            .rfind(|origin| matches!(origin, Origin::Step(..)));
        computed.unwrap_or_else(|| self.new_host_column())
    }

    fn new_host_column(&mut self) -> Origin {
        self.on_host.push(HostColumn::default());
        Origin::Host(self.on_host.len() - 1)
    }

    fn step(&mut self, works: Vec<Work>) -> usize {
        self.workload.steps.push(Step::new(works, self.rows, self.rows.div_ceil(self.batches)));
        self.workload.steps.len() - 1
    }

    fn read(&mut self, step: usize, expr: &ExprRef, row_bytes: usize) {
        if !collect_columns(expr).is_empty() {
            let origin = self.origin_of(expr);
            self.consume(step, origin, row_bytes);
        }
    }

    fn consume(&mut self, step: usize, origin: Origin, row_bytes: usize) {
        match origin {
            Origin::Step(value, _) => self.workload.values[value].consumers.push(step),
            Origin::Host(column) => {
                let column = &mut self.on_host[column];
                column.row_bytes = column.row_bytes.max(row_bytes);
                column.readers.push((step, self.filters.len()));
            }
        }
    }

    fn produce(&mut self, step: usize, row_bytes: usize, copies: usize) -> Origin {
        let bytes = self.rows.saturating_mul(row_bytes);
        self.workload.values.push(Value { producer: Some(step), bytes, copies, ..Value::default() });
        Origin::Step(self.workload.values.len() - 1, row_bytes)
    }

    /// `step` keeps `rows` rows: it hands on shorter results, and tells the host which rows they are.
    fn narrow(&mut self, step: usize, rows: usize) {
        let rows = rows.min(self.rows);
        self.filters.push((step, self.rows - rows));
        self.rows = rows;
        for position in 0..self.origins.len() {
            if let Origin::Step(value, row_bytes) = self.origins[position] {
                self.workload.values[value].consumers.push(step);
                self.origins[position] = self.produce(step, row_bytes, 0);
            }
        }
        let selection = self.workload.values.len();
        self.produce(step, size_of::<u32>(), self.batches);
        self.workload.values[selection].needed_on_host = true;
        self.selections.push(selection);
    }

    /// Adds the host's columns. A filter on the GPU makes later steps upload the rows that it drops too, so each
    /// column is cut into the rows that each filter drops and those that are left.
    fn finish(mut self, input_rows: usize, partitions: usize) -> Workload {
        let mut uploaders = Vec::new();
        for HostColumn { row_bytes, resident, readers } in &self.on_host {
            let dropped = self.filters.iter().map(|&(step, rows)| (Some(step), rows));
            for (depth, (filter, rows)) in dropped.chain([(None, self.rows)]).enumerate() {
                let mut consumers: Vec<usize> =
                    readers.iter().filter(|(_, below)| *below <= depth).map(|(step, _)| *step).collect();
                consumers.extend(filter.filter(|_| readers.iter().any(|(_, below)| *below > depth)));
                uploaders.extend_from_slice(&consumers);
                let bytes = (rows as f64 * *row_bytes as f64 * (1.0 - resident)) as usize;
                self.workload.values.push(Value { consumers, bytes, ..Value::default() });
            }
        }
        // All the columns of a job share one copy.
        self.workload.values.push(Value { consumers: uploaders, copies: self.batches, ..Value::default() });
        for origin in self.origins {
            if let Origin::Step(value, _) = origin {
                self.workload.values[value].needed_on_host = true;
            }
        }
        let row_bytes: usize = self.on_host.iter().map(|column| column.row_bytes).sum();
        let job_rows = (JOB_BYTES / row_bytes.max(1)).min(JOB_ROWS);
        let batches_per_job = (job_rows / input_rows.div_ceil(self.batches).max(1))
            .min(self.batches / partitions.max(1))
            .max(1);
        self.workload.steps.iter_mut().for_each(|step| step.batches_per_job = batches_per_job);
        self.workload
            .values
            .iter_mut()
            .for_each(|value| value.copies = value.copies.div_ceil(batches_per_job));
        self.workload
    }
}
