//! What is done with one piece: sending it to a device, or all of it on the CPU.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::filter::batch_filter;
use datafusion_predict_runtime::gpu::{Batch, DeviceTable, Encoder, Gpu, Job, Scope, Tokens};

use super::piece::Piece;
use crate::boundary::Counts;
use crate::error::Problem;
use crate::physical_plan::batch_of;
use crate::physical_plan::gpu::failure::Failure;
use crate::physical_plan::gpu::source::ChunkSource;
use crate::physical_plan::gpu::table::Table;
use crate::physical_plan::gpu::{GpuStep, Program, TableArrays};
use crate::physical_plan::hold::Held;
use crate::physical_plan::pace::Pace;
use crate::plans::{ExprRef, Subset, array_bytes};

/// A dropped query waits for its jobs, so each is kept to some milliseconds on the slowest supported GPU.
const JOB_MULTIPLY_ADDS: usize = 1 << 35;
/// The most rows of a job, however narrow they are.
pub(crate) const JOB_ROWS: usize = 1 << 20;
/// The most device memory that the models of a job should take.
const JOB_WORKING_BYTES: usize = 256 << 20;
/// A job has room for at least this many batches of a join's pairs.
const JOB_BATCHES: usize = 8;
/// The groups that a download has room for until a job has had more.
const FEW_GROUPS: usize = 256;

/// A run as it was planned.
pub(super) struct Planned {
    pub input: SchemaRef,
    pub steps: Vec<GpuStep>,
    pub tables: Vec<Held<Table>>,
    /// Those that it returns.
    pub columns: Vec<usize>,
    pub output: SchemaRef,
    pub context: Arc<TaskContext>,
}

/// The same once its tables are built and the values of its subqueries are known.
pub(super) struct BatchRunner {
    pub planned: Planned,
    pub program: Program,
    pub tables: Vec<Arc<(Table, MemoryReservation)>>,
    memory: MemoryReservation,
    /// The input's columns that its uploads read.
    uploaded: Subset,
    /// The most rows in a job.
    pub most_rows: usize,
}

impl BatchRunner {
    /// `None` if a join's table is such that there is no result.
    pub async fn new(planned: Planned, memory: MemoryReservation) -> Result<Option<Self>> {
        let mut tables = Vec::new();
        for table in &planned.tables {
            tables.push(table.clone().await.map_err(DataFusionError::Shared)?);
        }
        if tables.iter().any(|table| table.0.rejects_all) {
            return Ok(None);
        }
        let program = Program::new(&planned.input, &planned.steps, &planned.columns).map_err(|obstacle| {
            internal_datafusion_err!("a plan for the GPU cannot run there: {obstacle}")
        })?;
        let batch_size = planned.context.session_config().batch_size();
        let for_memory = (JOB_WORKING_BYTES / program.working_bytes.max(1)).min(JOB_ROWS).max(batch_size);
        let most_rows = (JOB_MULTIPLY_ADDS / program.multiply_adds.max(1)).clamp(1, for_memory);
        let uploaded = Subset::read_by(program.uploads[0].iter().map(|upload| &upload.expr));
        Ok(Some(Self { planned, program, tables, memory, uploaded, most_rows }))
    }

    /// Whether a job gives only a few rows, to an operator that reads them all before it gives any.
    pub fn summarises(&self) -> bool {
        matches!(self.planned.steps.last(), Some(GpuStep::TopK { .. } | GpuStep::Aggregate(_)))
    }

    /// About what a job copies for `batch`, in both directions.
    pub fn copied_bytes(&self, batch: &RecordBatch) -> usize {
        let downloaded =
            if self.summarises() { 0 } else { self.program.downloaded_bytes() * batch.num_rows() };
        downloaded + self.uploaded.0.iter().map(|&index| array_bytes(batch.column(index))).sum::<usize>()
    }

    /// The most pairs of each join in the job of `piece`.
    pub fn most_pairs(&self, piece: &Piece) -> usize {
        let batches = self.planned.context.session_config().batch_size().saturating_mul(JOB_BATCHES);
        batches.max(2 * piece.rows()).min(self.most_rows)
    }

    /// Each join's table on `gpu`, and the bytes that were uploaded for it just now.
    pub fn tables_on(&self, gpu: &Gpu) -> Result<Vec<(Arc<DeviceTable>, usize)>, Failure> {
        let tables = self.tables.iter().zip(&self.program.uploads[1..]);
        tables.map(|(table, columns)| table.0.on(gpu, columns)).collect()
    }

    /// The uploads of each of the first batches, as far as they can share a job. It fails if the very first cannot be sent.
    pub fn stage(
        &self,
        piece: &Piece,
        gpu: &Gpu,
        tables: Option<&TableArrays>,
    ) -> Result<Vec<Vec<ChunkSource>>, Failure> {
        let stage = |batch| {
            self.program.uploads[0]
                .iter()
                .map(|own| own.source(batch, gpu, tables))
                .collect::<Result<Vec<_>, _>>()
        };
        let shapes =
            |sources: &[ChunkSource]| Vec::from_iter(sources.iter().map(|source| source.as_chunk().shape()));
        let first = stage(&piece.batches[0])?;
        let expected = shapes(&first);
        let others = piece.batches[1..]
            .iter()
            .map_while(|batch| stage(batch).ok().filter(|own| shapes(own) == expected));
        Ok([first].into_iter().chain(others).collect())
    }

    /// `last_rows` is what the job before gave, from which the size of this one's download is guessed.
    pub fn submit(
        &self,
        scope: &mut Scope,
        tables: &[Arc<DeviceTable>],
        piece: &Piece,
        staged: &[Vec<ChunkSource>],
        last_rows: usize,
    ) -> Result<Job, Failure> {
        let rows = piece.rows();
        let tokenize = |(texts, encoder): &(Vec<ExprRef>, Arc<Encoder>)| -> Result<_, Problem> {
            let mut tokens = Tokens::default();
            for batch in &piece.batches {
                let evaluate = |text: &ExprRef| -> Result<_> {
                    Ok(cast(&text.evaluate(batch)?.into_array(batch.num_rows())?, &DataType::LargeUtf8)?)
                };
                let columns = texts.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
                let mut columns =
                    Vec::from_iter(columns.iter().map(|column| column.as_string::<i64>().iter()));
                for _ in 0..batch.num_rows() {
                    encoder.tokenize(
                        &Vec::from_iter(columns.iter_mut().map(|own| own.next().flatten())),
                        &mut tokens,
                    )?;
                }
            }
            Ok(tokens)
        };
        let tokens: Result<Vec<_>, _> = self.program.texts.iter().map(tokenize).collect();
        let tokens = &tokens.map_err(|problem| Failure::Rows(problem.into_message()))?;
        let window = |(join, table)| (Arc::clone(table), piece.window(join, self.most_pairs(piece)));
        let joins: &Vec<_> = &tables.iter().enumerate().map(window).collect();
        let expected_rows = match self.planned.steps.last() {
            Some(GpuStep::Aggregate(_)) => Some(FEW_GROUPS.max(2 * last_rows)),
            _ => (!joins.is_empty()).then_some(rows.max(2 * last_rows)),
        };
        let chunks = |column: usize| staged.iter().map(|sources| sources[column].as_chunk()).collect();
        let columns: &Vec<_> = &(0..self.program.uploads[0].len()).map(chunks).collect();
        Ok(scope
            .submit_batch(&self.program.pipeline, Batch { rows, columns, tokens, joins, expected_rows })?)
    }

    /// The rows of a job of one batch without a device, except that a top-k leaves all of them to the sort above it. It also
    /// gives the number of each join's pairs.
    pub async fn on_cpu(
        &self,
        piece: &Piece,
        pace: &mut Pace,
        counts: &Counts,
    ) -> Result<(RecordBatch, Vec<u64>)> {
        let (mut batch, mut totals) = (piece.batches[0].clone(), Vec::new());
        for step in &self.planned.steps {
            batch = match step {
                GpuStep::Call(call) => {
                    self.memory.try_resize(call.cpu_bytes(&batch, 1)?)?;
                    let schema = call.output_schema(batch.schema_ref());
                    call.on_cpu(batch, schema, 1, pace, counts.clone()).await?
                }
                GpuStep::Filter(predicate) => pace.timed(|| batch_filter(&batch, predicate))?,
                GpuStep::TopK { .. } => batch,
                GpuStep::Join(join) => {
                    let (table, window) =
                        (&self.tables[totals.len()].0, piece.window(totals.len(), self.most_pairs(piece)));
                    let (pairs, total) = pace.timed(|| table.probe(join, &batch, window))?;
                    totals.push(total);
                    pairs
                }
                GpuStep::Aggregate(aggregation) => aggregation.on_cpu(batch, &self.planned.context).await?,
            };
        }
        self.memory.free();
        let columns = self.planned.columns.iter().map(|&index| Arc::clone(batch.column(index))).collect();
        Ok((batch_of(Arc::clone(&self.planned.output), columns, batch.num_rows())?, totals))
    }
}
