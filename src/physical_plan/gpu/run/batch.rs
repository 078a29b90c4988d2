//! What is done with one batch: sending it to a device and putting the results together, or all of it on the CPU.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::filter::batch_filter;
use datafusion_predict_runtime::cuda::{Job, Output, Scope};
use datafusion_predict_runtime::{Error, ErrorKind};

use crate::boundary::Staged;
use crate::error::{InFunction, Problem};
use crate::physical_plan::gpu::{Program, Step};
use crate::physical_plan::pace::Pace;

/// Why a batch did not run on the device.
pub(super) enum Failure {
    Device(Error),
    /// The kernels cannot take these rows. They may be wrong, or only unusual.
    Rows(String),
    /// A column of lists is all NULL, so its width is unknown and its call has nothing to compute.
    NoVectors,
}

impl Failure {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Device(error) if error.kind() == ErrorKind::OutOfMemory)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input => Self::Rows(error.to_string()),
            _ => Self::Device(error),
        }
    }
}

pub(super) fn submit(scope: &mut Scope, program: &Program, batch: &RecordBatch) -> Result<Job, Failure> {
    let mut staged = Vec::with_capacity(program.uploads.len());
    for upload in &program.uploads {
        let stage = || -> Result<_, Problem> {
            Staged::new(&upload.expr.evaluate(batch)?.into_array(batch.num_rows())?, upload.form)
        };
        let column =
            stage().map_err(|problem| Failure::Rows(format!("{upload}: {}", problem.into_message())))?;
        staged.push(column.ok_or(Failure::NoVectors)?);
    }
    let columns: Vec<_> = staged.iter().map(Staged::as_column).collect();
    Ok(scope.submit(&program.pipeline, batch.num_rows(), &columns)?)
}

/// The steps of a run, and the columns that it returns.
pub(super) struct Work {
    input: SchemaRef,
    steps: Vec<Step>,
    columns: Vec<usize>,
    output: SchemaRef,
    memory: MemoryReservation,
}

impl Work {
    pub fn new(
        input: SchemaRef,
        steps: Vec<Step>,
        columns: Vec<usize>,
        output: SchemaRef,
        context: &TaskContext,
        partition: usize,
    ) -> Self {
        let memory =
            MemoryConsumer::new(format!("DeviceToHostExec[{partition}]")).register(context.memory_pool());
        Self { input, steps, columns, output, memory }
    }

    pub fn compile(&self) -> Result<Program> {
        Program::new(&self.input, &self.steps, &self.columns)
            .map_err(|obstacle| internal_datafusion_err!("a plan for the GPU cannot run there: {obstacle}"))
    }

    /// The result for `batch`, from what its job brought back.
    pub fn assemble(&self, program: &Program, batch: &RecordBatch, output: &Output) -> Result<RecordBatch> {
        let selection = output.selection().filter(|rows| rows.len() < batch.num_rows());
        let selection = selection.map(|rows| UInt32Array::from(rows.to_vec()));
        let mut downloads = program.downloads.iter().enumerate();
        let column = |&index: &usize| -> Result<ArrayRef> {
            match (batch.columns().get(index), &selection) {
                (Some(column), None) => Ok(Arc::clone(column)),
                (Some(column), Some(rows)) => Ok(take(column, rows, None)?),
                (None, _) => {
                    let missing = || internal_datafusion_err!("column {index} was not downloaded");
                    let (position, download) = downloads.next().ok_or_else(missing)?;
                    download.read(output.column(position)).executing("DeviceToHostExec")
                }
            }
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
        program.count_rows_scored(output);
        let options = RecordBatchOptions::new().with_row_count(Some(output.rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.output), columns, &options)?)
    }

    /// The same rows without a device, except that a top-k leaves all of them to the sort above it.
    pub async fn on_cpu(&self, mut batch: RecordBatch, pace: &mut Pace) -> Result<RecordBatch> {
        for step in &self.steps {
            batch = match step {
                Step::Call(call) => {
                    self.memory.try_resize(call.cpu_bytes(batch.num_rows(), 1)?)?;
                    let schema = call.output_schema(batch.schema_ref());
                    call.on_cpu(batch, schema, 1, pace).await?
                }
                Step::Filter(predicate) => pace.timed(|| batch_filter(&batch, predicate))?,
                Step::TopK { .. } => batch,
            };
        }
        self.memory.free();
        Ok(batch.project(&self.columns)?)
    }
}
