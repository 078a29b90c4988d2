//! Compiles a run of steps to the runtime's pipeline, or says what keeps one of them on the CPU.
//!
//! An expression is either computed on the device from what is already there, or evaluated on the host and
//! uploaded. So only what a kernel reads is copied.

mod aggregate;
mod distance;
mod filter;
mod join;
mod obstacle;
mod operands;
mod predict;
mod resident;
mod upload;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion_predict_runtime::Model;
use datafusion_predict_runtime::gpu::{ColumnId, Encoder, Output, Pipeline, Stage};

pub(crate) use self::obstacle::Obstacle;
pub(crate) use self::operands::constant;
use self::resident::{Holds, Resident};
pub(crate) use self::upload::Upload;
use super::GpuStep;
use crate::physical_plan::call::shown;
use crate::plans::ExprRef;

pub(crate) struct Program {
    /// Of the run's input, and then of each join's table.
    pub uploads: Vec<Vec<Upload>>,
    /// What the host turns into tokens, for each encoder.
    pub(super) texts: Vec<(Vec<ExprRef>, Arc<Encoder>)>,
    pub(super) pipeline: Pipeline,
    /// Each column that the run returns, with the pipeline's output that has it. For a column of the host's that is
    /// the number of its row, which only a join makes necessary.
    pub(super) returned: Vec<(Place, Option<usize>)>,
    /// The work in its models, for one row.
    pub(super) multiply_adds: usize,
    /// The device memory that its models need for one row.
    pub(super) working_bytes: usize,
    /// For each model in the pipeline, the one whose last part it is.
    finishes: Vec<Option<Arc<Model>>>,
}

/// Where a column is.
#[derive(Clone)]
pub(super) enum Place {
    /// Among those of a source: 0 is the run's input, and the joins' tables follow.
    Host {
        source: usize,
        index: usize,
    },
    Device(Resident),
}

impl Program {
    /// `columns` are those to return, numbered as in the output of the last step.
    pub fn new(input: &SchemaRef, steps: &[GpuStep], columns: &[usize]) -> Result<Self, Obstacle> {
        // Stages number their columns after the uploads, so a first pass counts those.
        let uploads = Compiler::run(input, steps, 0)?.sources[0].uploads.len();
        let Compiler { sources, texts, stages, places, multiply_adds, working_bytes, finishes, .. } =
            Compiler::run(input, steps, uploads)?;
        let mut outputs = Vec::new();
        let mut output_of = |id| {
            outputs.iter().position(|&other| other == id).unwrap_or_else(|| {
                outputs.push(id);
                outputs.len() - 1
            })
        };
        let returned = columns.iter().map(|&column| {
            let id = match &places[column] {
                Place::Host { source, .. } => sources[*source].rows,
                Place::Device(resident) => Some(resident.id),
            };
            (places[column].clone(), id.map(&mut output_of))
        });
        let (returned, uploads) =
            (returned.collect(), sources.into_iter().map(|source| source.uploads).collect());
        Ok(Self {
            uploads,
            texts,
            pipeline: Pipeline { stages, outputs },
            returned,
            multiply_adds,
            working_bytes,
            finishes,
        })
    }

    /// About what each row of its result takes to download.
    pub(super) fn downloaded_bytes(&self) -> usize {
        let bytes = |(place, _): &(Place, _)| match place {
            Place::Device(Resident { holds: Holds::List(width), .. }) => width * size_of::<f32>(),
            Place::Device(_) => size_of::<f64>(),
            Place::Host { .. } => 0,
        };
        self.returned.iter().map(bytes).sum()
    }

    pub(super) fn count_rows_scored(&self, output: &Output) {
        for (model, rows) in self.finishes.iter().zip(output.rows_scored()) {
            model.iter().for_each(|model| model.count_rows_scored(rows));
        }
    }
}

/// The run's input, or a join's table.
#[derive(Default)]
struct Source {
    uploads: Vec<Upload>,
    /// The pipeline's column for each of those.
    ids: Vec<ColumnId>,
    /// The column that says which of its rows each pair has, once there has been a join.
    rows: Option<ColumnId>,
}

/// A program as far as the steps seen so far. Each kind of step adds its methods in its own file.
struct Compiler {
    /// The columns that the next step sees, and where each is.
    schema: SchemaRef,
    places: Vec<Place>,
    sources: Vec<Source>,
    texts: Vec<(Vec<ExprRef>, Arc<Encoder>)>,
    stages: Vec<Stage>,
    next_id: ColumnId,
    multiply_adds: usize,
    working_bytes: usize,
    finishes: Vec<Option<Arc<Model>>>,
    /// Whether some rows have been dropped, which the host cannot know when it evaluates an upload.
    narrowed: bool,
    /// Whether a step's result has decided that, so that the CPU, which rounds otherwise, might keep other rows.
    narrowed_by_results: bool,
}

impl Compiler {
    fn run(input: &SchemaRef, steps: &[GpuStep], uploads: usize) -> Result<Self, Obstacle> {
        let mut compiler = Self {
            schema: Arc::clone(input),
            places: (0..input.fields().len()).map(|index| Place::Host { source: 0, index }).collect(),
            sources: vec![Source::default()],
            texts: Vec::new(),
            stages: Vec::new(),
            next_id: uploads,
            multiply_adds: 0,
            working_bytes: 0,
            finishes: Vec::new(),
            narrowed: false,
            narrowed_by_results: false,
        };
        steps.iter().try_for_each(|step| compiler.step(step))?;
        Ok(compiler)
    }

    fn step(&mut self, step: &GpuStep) -> Result<(), Obstacle> {
        let (narrowing, by) = match step {
            GpuStep::Call(call) => return self.call(call),
            GpuStep::Join(join) => return self.join(join),
            GpuStep::Aggregate(aggregation) => return self.aggregate(aggregation),
            GpuStep::Filter(predicate) => (Stage::Filter(self.predicate(predicate)?), predicate),
            GpuStep::TopK { key, k, keep_ties } => (self.top_k(key, *k, *keep_ties)?, &key.expr),
        };
        self.stages.push(narrowing);
        self.narrowed = true;
        self.narrowed_by_results |= self.reads_results(by);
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
        self.append_several(stage, 1)
    }

    /// Gives the first of them.
    fn append_several(&mut self, stage: Stage, columns: usize) -> ColumnId {
        self.stages.push(stage);
        self.next_id += columns;
        self.next_id - columns
    }
}
