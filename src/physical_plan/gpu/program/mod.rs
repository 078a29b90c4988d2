//! Compiles a run of steps to the runtime's pipeline, or says what keeps one of them on the CPU.
//!
//! An expression is either computed on the device from what is already there, or evaluated on the host and
//! uploaded. So only what a kernel reads is copied.

mod distance;
mod filter;
mod operands;
mod predict;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion_predict_runtime::Model;
use datafusion_predict_runtime::cuda::Output;
use datafusion_predict_runtime::pipeline::{ColumnId, HostColumn, Pipeline, Stage};

pub(crate) use self::operands::constant;
use super::Step;
use crate::boundary::{self, Form};
use crate::error::Problem;
use crate::functions::labels_of;
use crate::physical_plan::call::shown;
use crate::physical_plan::{ExprRef, Function};

pub(crate) struct Program {
    pub(super) uploads: Vec<Upload>,
    pub(super) pipeline: Pipeline,
    /// One for each of the pipeline's outputs.
    pub(super) downloads: Vec<Resident>,
    /// For each network in the pipeline, the model whose last part it is.
    finishes: Vec<Option<Arc<Model>>>,
}

/// An expression over the run's input, which the host evaluates for each batch.
pub(super) struct Upload {
    pub expr: ExprRef,
    pub form: Form,
}

/// A column that a stage computes.
#[derive(Clone)]
pub(super) struct Resident {
    id: ColumnId,
    holds: Holds,
}

#[derive(Clone)]
enum Holds {
    /// This many F32 in each row.
    List(usize),
    /// One F32 or F64.
    Number,
    /// One output of a model, which stays a `Float32`.
    Single,
    /// The index of one of the model's classes, which the host turns into its label.
    Class(Arc<Model>),
}

/// What keeps a step out of a run.
#[derive(Debug)]
pub(crate) enum Obstacle {
    /// It could start a new run, once the host has the results of this one.
    NeedsHost(String),
    Type(DataType),
    Expression(String),
}

impl Program {
    /// `columns` are those to return, numbered as in the output of the last step.
    pub fn new(input: &SchemaRef, steps: &[Step], columns: &[usize]) -> Result<Self, Obstacle> {
        // Stages number their columns after the uploads, so a first pass counts those.
        let uploads = Compiler::run(input, steps, 0)?.uploads.len();
        let Compiler { uploads, stages, appended, finishes, .. } = Compiler::run(input, steps, uploads)?;
        let computed = columns.iter().filter_map(|index| index.checked_sub(input.fields().len()));
        let downloads: Vec<Resident> = computed.map(|index| appended[index].clone()).collect();
        let pipeline = Pipeline { stages, outputs: downloads.iter().map(|column| column.id).collect() };
        Ok(Self { uploads, pipeline, downloads, finishes })
    }

    /// The work in the networks, for one row.
    pub(super) fn multiply_adds(&self) -> usize {
        let of =
            |stage: &Stage| if let Stage::Network { graph, .. } = stage { graph.multiply_adds() } else { 0 };
        self.pipeline.stages.iter().map(of).sum()
    }

    pub(super) fn count_rows_scored(&self, output: &Output) {
        for (model, rows) in self.finishes.iter().zip(output.rows_scored()) {
            model.iter().for_each(|model| model.count_rows_scored(rows));
        }
    }
}

impl Resident {
    /// The downloaded column, with the type that its call returns.
    pub fn read(&self, column: HostColumn) -> Result<ArrayRef, Problem> {
        match &self.holds {
            Holds::List(_) => Ok(Arc::new(boundary::downloaded_lists(column)?)),
            Holds::Single => Ok(Arc::new(boundary::downloaded_singles(column))),
            Holds::Number => Ok(Arc::new(boundary::downloaded_numbers(column))),
            Holds::Class(model) => labels_of(model.signature(), boundary::downloaded_classes(column)),
        }
    }
}

/// A program as far as the steps seen so far. Each kind of step adds its methods in its own file.
struct Compiler {
    /// The input's columns, which the host has, and then those in `appended`.
    schema: SchemaRef,
    on_host: usize,
    appended: Vec<Resident>,
    uploads: Vec<Upload>,
    stages: Vec<Stage>,
    next_id: ColumnId,
    finishes: Vec<Option<Arc<Model>>>,
    /// Whether some rows have been dropped, which the host cannot know when it evaluates an upload.
    narrowed: bool,
}

impl Compiler {
    fn run(input: &SchemaRef, steps: &[Step], uploads: usize) -> Result<Self, Obstacle> {
        let mut compiler = Self {
            schema: Arc::clone(input),
            on_host: input.fields().len(),
            appended: Vec::new(),
            uploads: Vec::new(),
            stages: Vec::new(),
            next_id: uploads,
            finishes: Vec::new(),
            narrowed: false,
        };
        steps.iter().try_for_each(|step| compiler.step(step))?;
        Ok(compiler)
    }

    fn step(&mut self, step: &Step) -> Result<(), Obstacle> {
        let narrowing = match step {
            Step::Call(call) => {
                match &call.function {
                    Function::Model(model, part) => self.predict(call, model, part)?,
                    &Function::Distance(metric) => self.distance(metric, &call.arguments)?,
                }
                self.schema = call.output_schema(&self.schema);
                return Ok(());
            }
            Step::Filter(predicate) => Stage::Filter(self.predicate(predicate)?),
            Step::TopK { key, k, keep_ties } => self.top_k(key, *k, *keep_ties)?,
        };
        self.stages.push(narrowing);
        self.narrowed = true;
        Ok(())
    }

    fn top_k(&mut self, key: &PhysicalSortExpr, k: usize, keep_ties: bool) -> Result<Stage, Obstacle> {
        let Some(Resident { id, holds: Holds::Number | Holds::Single }) = self.resident(&key.expr) else {
            return Err(Obstacle::Expression(format!("a sort by {}", shown(&key.expr))));
        };
        let (descending, absent_first) = (key.options.descending, key.options.nulls_first);
        Ok(Stage::TopK { column: id, k, descending, absent_first, keep_ties })
    }

    /// Adds a stage that appends a column.
    fn append(&mut self, stage: Stage) -> ColumnId {
        self.stages.push(stage);
        self.next_id += 1;
        self.next_id - 1
    }
}

impl fmt::Display for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.form == Form::Validity { "NULLs of " } else { "" };
        write!(f, "{prefix}{}", shown(&self.expr))
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsHost(expr) => write!(f, "{expr} is computed on the host"),
            Self::Type(data_type) => write!(f, "no GPU kernel takes the type {data_type}"),
            Self::Expression(expr) => write!(f, "no GPU kernel computes {expr}"),
        }
    }
}

impl From<DataFusionError> for Obstacle {
    fn from(error: DataFusionError) -> Self {
        Self::Expression(format!("this expression ({})", error.message()))
    }
}
