//! Describes a chain to the placer: its steps, the values that they read, and DataFusion's row estimates.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExpr;
use datafusion_predict_runtime::placement::{Side, Step, Value, Work, Workload};
use datafusion_predict_runtime::{Model, cuda};

use super::choose::Choice;
use super::{Context, Kind, Link};
use crate::boundary::{constant_vector, element_type, holds_f32, known_width};
use crate::devices::Slot;
use crate::functions::Reading;
use crate::optimizer::search::estimated_rows;
use crate::physical_plan::gpu::constant;
use crate::physical_plan::{Call, ExprRef, Function, Plan};

/// The rows of an input that has no statistics, such as a CSV file.
const ASSUMED_ROWS: usize = 1_000_000;
/// The length of vectors when neither a type nor a constant gives it.
const ASSUMED_WIDTH: usize = 256;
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
        let rows = known.unwrap_or(ASSUMED_ROWS);
        let columns = input.schema().fields().len();
        let mut describer = Describer {
            workload: Workload::default(),
            on_host: (0..columns).map(|_| HostColumn::default()).collect(),
            origins: (0..columns).map(Origin::Host).collect(),
            filters: Vec::new(),
            rows,
            batches: rows.div_ceil(context.batch_size).max(1),
            gpus,
        };
        let mut steps = Vec::new();
        for ((link, pin), &has_kernel) in links.iter().zip(pins).zip(has_kernel) {
            let start = describer.workload.steps.len();
            describer.link(link)?;
            for step in &mut describer.workload.steps[start..] {
                step.has_gpu_kernel = has_kernel;
                step.pin = pin.as_ref().map(|pin| if has_kernel { pin.sides[0] } else { Side::Cpu });
            }
            steps.push(start..describer.workload.steps.len());
        }
        Ok(Self { workload: describer.finish(), steps, assumed_rows: known.is_none().then_some(rows) })
    }
}

impl Describer<'_> {
    fn link(&mut self, link: &Link) -> Result<()> {
        let input = link.node.children()[0].schema();
        match link.kind {
            Kind::Call(call) => match &call.function {
                Function::Model(model, _) => self.model(call, model, &input)?,
                Function::Distance(_) => self.distance(call, &input)?,
            },
            Kind::Filter(filter) => self.filter(filter, estimated_rows(link.node)?),
            Kind::Project(projection) => self.project(projection.expr()),
            Kind::Spread => {}
            Kind::TopK(sort) => {
                let step = self.step(vec![Work::TopK]);
                self.read(step, &sort.expr().first().expr, SCALAR_BYTES);
                self.narrow(step, sort.fetch().unwrap_or(usize::MAX).saturating_mul(self.batches));
            }
        }
        Ok(())
    }

    fn model(&mut self, call: &Call, model: &Model, input: &Schema) -> Result<()> {
        let widths = call.arguments.iter().map(|argument| Ok(known_width(&argument.data_type(input)?)));
        let widths: Vec<Option<usize>> = widths.collect::<Result<_>>()?;
        let unknown = model.signature().features().saturating_sub(widths.iter().flatten().sum());
        let lists = widths.iter().filter(|width| width.is_none()).count();

        let read_features = |describer: &mut Self, step| {
            for (argument, width) in call.arguments.iter().zip(&widths) {
                describer.read(step, argument, width.unwrap_or_else(|| unknown / lists) * size_of::<f32>());
            }
        };
        let Some(graph) = model.graph() else {
            let step = self.step(vec![Work::Unmeasured]);
            read_features(self, step);
            self.produce_outputs(call, model);
            return Ok(());
        };
        let resident = self.gpus.iter().all(|slot| slot.if_open().is_some_and(|gpu| gpu.has_weights(graph)));
        // A job can be made as small as one row.
        let working_bytes = cuda::working_bytes(graph, 1);
        let mut handed_on = None;
        for section in model.sections() {
            let step = self.step(Work::of_section(graph, section));
            let described = &mut self.workload.steps[step];
            (described.weight_bytes, described.weights_resident) = (section.bytes, resident);
            described.working_bytes = working_bytes;
            match handed_on {
                Some(value) => self.consume(step, value, 0),
                None => read_features(self, step),
            }
            if section.nodes.end < graph.nodes().len() {
                handed_on = Some(self.produce(step, section.output_width * size_of::<f32>(), self.batches));
            }
        }
        self.produce_outputs(call, model);
        Ok(())
    }

    /// The results of the last step.
    fn produce_outputs(&mut self, call: &Call, model: &Model) {
        let step = self.workload.steps.len() - 1;
        for (position, (reading, _)) in call.outputs.iter().enumerate() {
            let all = model.signature().outputs * size_of::<f32>();
            let row_bytes =
                if matches!(reading, Reading::Outputs | Reading::Embedding) { all } else { SCALAR_BYTES };
            let origin = self.produce(step, row_bytes, if position == 0 { self.batches } else { 0 });
            self.origins.push(origin);
        }
    }

    fn distance(&mut self, call: &Call, input: &Schema) -> Result<()> {
        let (mut width, mut double) = (None, false);
        for argument in &call.arguments {
            let data_type = argument.data_type(input)?;
            let vector = constant(argument).and_then(|value| constant_vector(&value));
            double |= vector.is_none() && element_type(&data_type).is_some() && !holds_f32(&data_type);
            width = width.or(known_width(&data_type)).or(vector.map(|vector| vector.len()));
        }
        let width = width.unwrap_or(ASSUMED_WIDTH);
        let step = self.step(vec![Work::Distance { width, double }]);
        let row_bytes = width * if double { size_of::<f64>() } else { size_of::<f32>() };
        call.arguments.iter().for_each(|argument| self.read(step, argument, row_bytes));
        let origin = self.produce(step, SCALAR_BYTES, self.batches);
        self.origins.push(origin);
        Ok(())
    }

    fn filter(&mut self, filter: &FilterExec, estimate: Option<usize>) {
        let step = self.step(vec![Work::Filter]);
        for column in collect_columns(filter.predicate()) {
            self.consume(step, self.origins[column.index()], SCALAR_BYTES);
        }
        if let Some(kept) = filter.projection() {
            self.origins = kept.iter().map(|&index| self.origins[index]).collect();
        }
        self.narrow(step, estimate.unwrap_or(self.rows / 100 * usize::from(filter.default_selectivity())));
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
        computed.unwrap_or_else(|| {
            self.on_host.push(HostColumn::default());
            Origin::Host(self.on_host.len() - 1)
        })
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
    }

    /// Adds the host's columns. A filter on the GPU makes later steps upload the rows that it drops too, so each
    /// column is cut into the rows that each filter drops and those that are left.
    fn finish(mut self) -> Workload {
        let mut uploaders = Vec::new();
        for HostColumn { row_bytes, readers } in &self.on_host {
            let dropped = self.filters.iter().map(|&(step, rows)| (Some(step), rows));
            for (depth, (filter, rows)) in dropped.chain([(None, self.rows)]).enumerate() {
                let mut consumers: Vec<usize> =
                    readers.iter().filter(|(_, below)| *below <= depth).map(|(step, _)| *step).collect();
                consumers.extend(filter.filter(|_| readers.iter().any(|(_, below)| *below > depth)));
                uploaders.extend_from_slice(&consumers);
                let bytes = rows.saturating_mul(*row_bytes);
                self.workload.values.push(Value { consumers, bytes, ..Value::default() });
            }
        }
        // All the columns of a batch share one copy.
        self.workload.values.push(Value { consumers: uploaders, copies: self.batches, ..Value::default() });
        for origin in self.origins {
            if let Origin::Step(value, _) = origin {
                self.workload.values[value].needed_on_host = true;
            }
        }
        self.workload
    }
}
