//! A run of GPU operators while it is being put together.
//!
//! On the device, columns are only ever appended. The projections between the original operators are kept as a
//! view over those columns instead, and are computed once, on the host, for the rows that are left.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use crate::Engine;
use crate::physical_plan::gpu::{
    Aggregation, DeviceToHostExec, GpuExec, GpuStep, HostToDeviceExec, Join, Obstacle, Program, Upload,
};
use crate::physical_plan::{Call, Remarks};
use crate::plans::{ExprRef, Plan, Subset, columns_of, substitute};

pub(super) struct Segment {
    pub gpu: Option<usize>,
    pub remarks: Remarks,
    /// The columns that the host has.
    input: SchemaRef,
    /// Those, and the ones that the steps have appended.
    table: SchemaRef,
    /// Which of those a call has computed.
    results: Vec<usize>,
    steps: Vec<GpuStep>,
    /// The other input of each join.
    joined: Vec<Plan>,
    /// The columns that the next operator expects, in terms of `table`, and their schema.
    view: Vec<ExprRef>,
    schema: SchemaRef,
}

impl Segment {
    pub fn new(gpu: Option<usize>, input: SchemaRef) -> Self {
        let view = columns_of(&input).into_iter().map(|column| column.expr).collect();
        let (table, schema) = (Arc::clone(&input), Arc::clone(&input));
        let (remarks, results, steps, joined) = Default::default();
        Self { gpu, remarks, input, table, results, steps, joined, view, schema }
    }

    /// An expression of the next operator, in terms of the device's columns.
    pub fn translate(&self, expr: &ExprRef) -> Result<ExprRef> {
        substitute(expr, |column| self.view.get(column.index()).cloned())
    }

    /// Whether `expr`, once translated, reads what a step has computed.
    pub fn reads_results(&self, expr: &ExprRef) -> bool {
        collect_columns(expr).iter().any(|column| self.results.contains(&column.index()))
    }

    /// Whether a join in it relies on which partition each row is in.
    pub fn is_partitioned(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, GpuStep::Join(join) if join.is_partitioned))
    }

    /// Whether the host only copies columns for it. It may otherwise have tokens, expressions or a join's table to make.
    pub fn needs_little_of_host(&self) -> bool {
        let is_plain = |program: Program| program.uploads[0].iter().all(Upload::is_only_copied);
        self.joined.is_empty() && Program::new(&self.input, &self.steps, &[]).is_ok_and(is_plain)
    }

    /// Whether a translated step could come next.
    pub fn check(&self, step: &GpuStep) -> Result<(), Obstacle> {
        Program::new(&self.input, &[&self.steps[..], std::slice::from_ref(step)].concat(), &[]).map(drop)
    }

    /// Adds a translated step that appends no column.
    pub fn push(&mut self, step: GpuStep) -> Result<(), Obstacle> {
        self.check(&step)?;
        self.steps.push(step);
        Ok(())
    }

    pub fn push_call(&mut self, call: &Call) -> Result<(), Obstacle> {
        let arguments =
            call.arguments.iter().map(|argument| self.translate(argument)).collect::<Result<_>>()?;
        self.push(GpuStep::Call(Arc::new(Call { arguments, ..call.clone() })))?;
        self.results.extend((self.table.fields().len()..).take(call.outputs.len()));
        self.grow(call.output_schema(&self.table), call.output_schema(&self.schema));
        Ok(())
    }

    /// A join cannot follow a filter on results, so it goes before the last filters if one of them is such.
    pub fn push_join(&mut self, join: &Join, table: &Plan) -> Result<(), Obstacle> {
        let mut join = join.clone();
        for key in &mut join.keys {
            key.of_rows = self.translate(&key.of_rows)?;
        }
        let filters = self.steps.iter().rev().take_while(|step| matches!(step, GpuStep::Filter(_))).count();
        let reads_results =
            |step: &GpuStep| matches!(step, GpuStep::Filter(predicate) if self.reads_results(predicate));
        let end = self.steps.len();
        let at = (end - filters..end).find(|&at| reads_results(&self.steps[at])).unwrap_or(end);
        let (table_after, schema) = (join.output_schema(&self.table), join.output_schema(&self.schema));
        let steps = [&self.steps[..at], &[GpuStep::Join(Arc::new(join))], &self.steps[at..]].concat();
        Program::new(&self.input, &steps, &[])?;
        self.steps = steps;
        self.joined.push(Arc::clone(table));
        self.grow(table_after, schema);
        Ok(())
    }

    /// Nothing can follow it.
    pub fn push_aggregate(&mut self, aggregate: &AggregateExec) -> Result<(), Obstacle> {
        let named = self.view.iter().zip(self.schema.fields());
        let view = named.map(|(expr, field)| ProjectionExpr::new(Arc::clone(expr), field.name())).collect();
        let aggregation = Aggregation::new(aggregate, view)?;
        let schema = Arc::clone(&aggregation.schema);
        self.push(GpuStep::Aggregate(Arc::new(aggregation)))?;
        self.view = columns_of(&schema).into_iter().map(|column| column.expr).collect();
        (self.table, self.schema) = (Arc::clone(&schema), schema);
        Ok(())
    }

    /// Takes on the same new columns at the end of the table and of the view.
    fn grow(&mut self, table: SchemaRef, schema: SchemaRef) {
        self.view
            .extend(columns_of(&table).into_iter().skip(self.table.fields().len()).map(|column| column.expr));
        (self.table, self.schema) = (table, schema);
    }

    pub fn project(&mut self, columns: &[ProjectionExpr], schema: SchemaRef) -> Result<()> {
        self.view = columns.iter().map(|column| self.translate(&column.expr)).collect::<Result<_>>()?;
        self.schema = schema;
        Ok(())
    }

    /// The operators, above `input`.
    pub fn finish(self, engine: &Engine, input: Plan) -> Result<Plan> {
        let used = Subset::read_by(&self.view);
        let program = Program::new(&self.input, &self.steps, &used.0).map_err(|obstacle| {
            internal_datafusion_err!("a checked step cannot run on the GPU: {obstacle}")
        })?;
        let start = HostToDeviceExec::plan(self.gpu, &program.uploads[0], input);
        let tables = self.joined.into_iter().zip(&program.uploads[1..]);
        let mut tables = tables.map(|(table, uploads)| HostToDeviceExec::plan(self.gpu, uploads, table));
        let steps = self.steps.into_iter().try_fold(start, |input, step| {
            let table = if matches!(step, GpuStep::Join(_)) { tables.next() } else { None };
            GpuExec::plan(step, table.into_iter().chain([input]).collect())
        })?;
        let end = DeviceToHostExec::plan(engine.clone(), used.0.clone(), self.remarks, steps)?;

        let named = self.view.iter().zip(self.schema.fields());
        let columns = named.map(|(expr, field)| Ok(ProjectionExpr::new(used.renumber(expr)?, field.name())));
        let columns: Vec<ProjectionExpr> = columns.collect::<Result<_>>()?;
        if columns == columns_of(&end.schema()) && end.schema() == self.schema {
            return Ok(end);
        }
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, end, &self.schema)?))
    }
}
