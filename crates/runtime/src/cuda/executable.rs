//! Runs a graph from host memory to host memory.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;
use std::{panic, thread};

use parking_lot::Mutex;

use super::{Gpu, Job, Scope, weight_bytes, working_bytes};
use crate::backend::count_rows;
use crate::error::{bail, error};
use crate::graph::Graph;
use crate::pipeline::{Element, HostColumn, Pipeline, Stage};
use crate::{Backend, ErrorKind, Executable, Result};

/// A chunk is large enough to hide the cost of its launches, and small enough that most calls have several
/// to overlap.
const MAX_CHUNK_ROWS: usize = 32_768;
const MAX_CHUNK_INPUT_BYTES: usize = 4 << 20;
const MAX_CHUNK_WORKING_BYTES: usize = 124 << 20;

/// One for each stream, and one that the host packs meanwhile.
const JOBS_IN_FLIGHT: usize = 3;

/// One thread fills pinned memory several times slower than the bus empties it, so a large call is shared.
const MAX_THREADS: usize = 4;
/// The least input whose packing takes much longer than starting a thread.
const MIN_THREAD_BYTES: usize = 1 << 20;

struct GpuExecutable {
    gpu: Gpu,
    graph: Arc<Graph>,
    pipeline: Pipeline,
    chunk_rows: usize,
    max_threads: usize,
    idle_scopes: Mutex<Vec<Scope>>,
}

impl Backend for Gpu {
    fn prepare(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executable>> {
        if graph.output_width() == 0 {
            bail!(Input, "a graph with no outputs cannot be run");
        }
        self.0.pool.weights(&(Arc::clone(graph) as _))?;
        let by_input = MAX_CHUNK_INPUT_BYTES / size_of::<f32>() / graph.input_width().max(1);
        let by_arena = MAX_CHUNK_WORKING_BYTES / working_bytes(graph, 64).div_ceil(64);
        let network = Stage::Network { graph: Arc::clone(graph), features: vec![0] };
        Ok(Box::new(GpuExecutable {
            gpu: self.clone(),
            graph: Arc::clone(graph),
            pipeline: Pipeline { stages: vec![network], outputs: vec![1] },
            chunk_rows: by_input.min(by_arena).clamp(1, MAX_CHUNK_ROWS),
            max_threads: thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS),
            idle_scopes: Mutex::default(),
        }))
    }
}

impl Executable for GpuExecutable {
    fn run(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let rows = count_rows((self.graph.input_width(), self.graph.output_width()), input, output)?;
        let threads = (size_of_val(input) / MIN_THREAD_BYTES).min(self.max_threads);
        if threads > 1 {
            match self.run_on_threads(rows.div_ceil(threads), input, output) {
                // The threads may have starved each other.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                outcome => return outcome,
            }
        }
        self.run_here(input, output)
    }

    fn arena_bytes(&self) -> usize {
        working_bytes(&self.graph, self.chunk_rows).saturating_mul(JOBS_IN_FLIGHT * self.max_threads)
    }

    fn tile_rows(&self) -> usize {
        self.chunk_rows
    }

    fn weight_bytes(&self) -> usize {
        weight_bytes(&self.graph)
    }
}

impl GpuExecutable {
    /// Gives each thread `share` rows. This one takes the first.
    fn run_on_threads(&self, share: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        let inputs = input.chunks(share * self.graph.input_width());
        let mut shares = inputs.zip(output.chunks_mut(share * self.graph.output_width()));
        let own = shares.next();
        thread::scope(|threads| {
            let mut others = Vec::new();
            for (input, output) in shares {
                let other = thread::Builder::new().spawn_scoped(threads, || self.run_here(input, output));
                others.push(other.map_err(|cause| error!(OutOfMemory, "no thread could start: {cause}"))?);
            }
            own.map_or(Ok(()), |(input, output)| self.run_here(input, output))?;
            others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|p| panic::resume_unwind(p)))
        })
    }

    fn run_here(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let rows = output.len() / self.graph.output_width();
        let idle = self.idle_scopes.lock().pop();
        let mut scope = idle.map_or_else(|| self.gpu.scope(), Ok)?;
        self.run_in_chunks(&mut scope, rows, input, bytemuck::cast_slice_mut(output))?;
        self.idle_scopes.lock().push(scope);
        Ok(())
    }

    /// When memory runs out it first waits for a job, and with none left halves the chunks.
    fn run_in_chunks(&self, scope: &mut Scope, rows: usize, input: &[f32], output: &mut [u8]) -> Result<()> {
        let width = self.graph.input_width();
        let mut jobs: VecDeque<Job> = VecDeque::new();
        let (mut chunk_rows, mut sent_rows, mut received_bytes) = (self.chunk_rows, 0, 0);
        while sent_rows < rows || !jobs.is_empty() {
            if sent_rows < rows && jobs.len() < JOBS_IN_FLIGHT {
                let count = chunk_rows.min(rows - sent_rows);
                let values = bytemuck::cast_slice(&input[sent_rows * width..][..count * width]);
                let column = HostColumn { element: Element::F32, width, values, present: None };
                match scope.submit(&self.pipeline, count, &[column]) {
                    Ok(job) => {
                        jobs.push_back(job);
                        sent_rows += count;
                        continue;
                    }
                    Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
                    Err(_) if !jobs.is_empty() => {}
                    Err(_) if count > 1 => chunk_rows = count / 2,
                    Err(error) => return Err(error),
                }
            }
            if let Some(job) = jobs.pop_front() {
                let results = job.finish()?;
                let values = results.column(0).values;
                output[received_bytes..][..values.len()].copy_from_slice(values);
                received_bytes += values.len();
            }
        }
        Ok(())
    }
}
