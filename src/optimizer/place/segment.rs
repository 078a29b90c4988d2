//! A run of GPU operators while it is being put together.
//!
//! On the device, columns are only ever appended. The projections between the original operators are kept as a
//! view over those columns instead, and are computed once, on the host, for the rows that are left.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use crate::Engine;
use crate::physical_plan::gpu::{DeviceToHostExec, GpuExec, HostToDeviceExec, Obstacle, Program, Step};
use crate::physical_plan::{Call, ExprRef, Plan, Remarks, Subset, columns_of, substitute};

pub(super) struct Segment {
    pub gpu: Option<usize>,
    pub remarks: Remarks,
    /// The columns that the host has.
    input: SchemaRef,
    /// Those, and the ones that the steps have appended.
    table: SchemaRef,
    steps: Vec<Step>,
    /// The columns that the next operator expects, in terms of `table`, and their schema.
    view: Vec<ExprRef>,
    schema: SchemaRef,
}

impl Segment {
    pub fn new(gpu: Option<usize>, input: SchemaRef) -> Self {
        let view = columns_of(&input).into_iter().map(|column| column.expr).collect();
        let (table, schema) = (Arc::clone(&input), Arc::clone(&input));
        Self { gpu, remarks: Remarks::default(), input, table, steps: Vec::new(), view, schema }
    }

    /// An expression of the next operator, in terms of the device's columns.
    pub fn translate(&self, expr: &ExprRef) -> Result<ExprRef> {
        substitute(expr, |column| self.view.get(column.index()).cloned())
    }

    /// Whether `expr`, once translated, reads what a step has computed.
    pub fn reads_results(&self, expr: &ExprRef) -> bool {
        collect_columns(expr).iter().any(|column| column.index() >= self.input.fields().len())
    }

    /// Whether a translated step could come next.
    pub fn check(&self, step: &Step) -> Result<(), Obstacle> {
        Program::new(&self.input, &[&self.steps[..], std::slice::from_ref(step)].concat(), &[]).map(drop)
    }

    /// Adds a translated step that appends no column.
    pub fn push(&mut self, step: Step) -> Result<(), Obstacle> {
        self.check(&step)?;
        self.steps.push(step);
        Ok(())
    }

    pub fn push_call(&mut self, call: &Call) -> Result<(), Obstacle> {
        let arguments =
            call.arguments.iter().map(|argument| self.translate(argument)).collect::<Result<_>>()?;
        self.push(Step::Call(Arc::new(Call { arguments, ..call.clone() })))?;
        let before = self.table.fields().len();
        (self.table, self.schema) = (call.output_schema(&self.table), call.output_schema(&self.schema));
        self.view.extend(columns_of(&self.table).into_iter().skip(before).map(|column| column.expr));
        Ok(())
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
        let start = HostToDeviceExec::plan(self.gpu, &program, input);
        let steps = self.steps.into_iter().try_fold(start, |input, step| GpuExec::plan(step, input))?;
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
