//! One partition of a `KnnJoinExec`: it holds one input, and streams the other past it on all of the session's threads.
//!
//! Both inputs are read by turns until one ends, and that one is held. If neither fits in memory, the rows go to a file,
//! which is read once for each block of queries.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryReservation};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::best::Entry;
use super::exclusions::Excluded;
use super::input::Input;
use super::roles::{QUERIES, ROWS, Roles};
use super::search::{BLOCK_QUERIES, Search};
use super::side::Preparer;
use super::standings::Standings;
use super::worker::Worker;
use super::{Knn, position};
use crate::physical_plan::gpu::GPU_TILE_ROWS;

/// Holding the queries is the faster way, so they are held unless they take this much more than the rows.
const QUERIES_ALLOWANCE: usize = 4 << 20;
/// The most that is held of an input, which keeps one batch of it within Arrow's offsets.
const MOST_HELD_BYTES: usize = 1 << 30;
/// The most for the best rows so far.
const MOST_FOUND_BYTES: usize = 1 << 30;
/// The pairs that a worker takes at a time, if the batches are that large. It is a few milliseconds of work.
const PIECE_PAIRS: usize = 2 << 20;

pub(super) struct Run {
    pub knn: Arc<Knn>,
    pub workers: Vec<Worker>,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
    /// Others are made from it.
    pub memory: MemoryReservation,
    /// How many like it share the memory pool.
    pub teams: usize,
}

impl Run {
    pub async fn run(mut self, mut inputs: [Input; 2], excluded: Vec<Arc<Excluded>>) -> Result<()> {
        // A held row may have a key of its own, with its block and its standings.
        inputs
            .iter_mut()
            .for_each(|input| input.extra_row_bytes = if self.knn.keys.is_empty() { 48 } else { 256 });
        let (queries, held) = self.choose(&mut inputs).await?;
        let preparer =
            self.preparer(inputs.each_ref().map(|input| Arc::clone(&input.schema)), queries, &excluded)?;
        inputs.rotate_left(1 - queries);
        let [mut rows, mut queries] = inputs;
        match held {
            Some(QUERIES) => match queries.next_block(usize::MAX, usize::MAX).await? {
                Some(block) => self.hold_queries(&preparer, block, rows).await,
                None => Ok(()),
            },
            Some(_) => {
                let all = rows.next_block(usize::MAX, usize::MAX).await?;
                self.hold_rows(&preparer, all.unwrap_or_else(|| RecordBatch::new_empty(rows.schema)), queries)
                    .await
            }
            None => self.in_blocks(&preparer, rows, queries).await,
        }
    }

    /// The input at position `queries` has the queries.
    pub fn preparer(
        &self,
        inputs: [SchemaRef; 2],
        queries: usize,
        excluded: &[Arc<Excluded>],
    ) -> Result<Arc<Preparer>> {
        let roles = Roles::new(&self.knn, inputs.each_ref(), queries, excluded)?;
        Ok(Arc::new(Preparer::new(roles, [&inputs[1 - queries], &inputs[queries]])?))
    }

    /// The memory pool's size, divided by `parts`.
    fn share(&self, parts: usize) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => (bytes / parts / self.teams).max(1),
            _ => usize::MAX,
        }
    }

    /// Held queries take about four times their own size, and the operators around this one need memory too.
    pub fn most_held_bytes(&self) -> usize {
        self.share(12).min(MOST_HELD_BYTES)
    }

    pub fn count(&self, name: &'static str, amount: usize) {
        MetricBuilder::new(&self.metrics).counter(name, self.partition).add(amount);
    }

    /// The position of the input that has the queries, and the role of the one to hold, if either fits.
    async fn choose(&self, inputs: &mut [Input; 2]) -> Result<(usize, Option<usize>)> {
        let (queries, most) = (position(self.knn.queries), self.most_held_bytes());
        let (rows, allowance) = (1 - queries, if self.knn.is_symmetric { 0 } else { QUERIES_ALLOWANCE });
        let mut fits = [true; 2];
        loop {
            let is_ahead = inputs[queries].bytes > inputs[rows].bytes + allowance;
            let next = match fits {
                _ if fits[queries] && inputs[queries].has_ended() => return Ok((queries, Some(QUERIES))),
                _ if fits[queries] && !(is_ahead && fits[rows]) => queries,
                _ if !fits[rows] => return Ok((queries, None)),
                _ if !inputs[rows].has_ended() => rows,
                _ if self.knn.is_symmetric => return Ok((rows, Some(QUERIES))),
                _ => return Ok((queries, Some(ROWS))),
            };
            fits[next] = inputs[next].read_ahead().await? && inputs[next].bytes <= most;
        }
    }

    async fn hold_queries(
        &mut self,
        preparer: &Arc<Preparer>,
        queries: RecordBatch,
        rows: Input,
    ) -> Result<()> {
        self.count("held_queries", queries.num_rows());
        let search = self.search(preparer, queries)?;
        self.feed(search, rows).await?.finish(&mut self.workers[0].output).await
    }

    pub fn search(&mut self, preparer: &Arc<Preparer>, queries: RecordBatch) -> Result<Search> {
        let (for_gpu, memory) = (self.workers[0].device.is_some(), self.memory.new_empty());
        self.workers[0]
            .pace
            .timed(|| Search::new(preparer, preparer.prepare(QUERIES, queries)?, for_gpu, memory))
    }

    /// Shows `search` all of the `rows`, on every worker.
    pub async fn feed(&mut self, mut search: Search, rows: Input) -> Result<Search> {
        let (room, rows) = (self.share(4).min(MOST_FOUND_BYTES), Arc::new(Mutex::new(rows)));
        let piece_rows = self.piece_rows(&search, room);
        loop {
            let shared = Arc::new(search);
            let have_ended = self.on_every_worker(|mut worker| {
                let (search, rows) = (Arc::clone(&shared), Arc::clone(&rows));
                async move {
                    while !search.needs_tidying(room) {
                        let Some(piece) = rows.lock().await.next(piece_rows, usize::MAX).await? else {
                            return Ok((worker, true));
                        };
                        let piece = worker.pace.timed(|| search.preparer.prepare(ROWS, piece))?;
                        worker.feed(&search, &piece, false).await?;
                    }
                    Ok((worker, false))
                }
            });
            let has_ended = have_ended.await?.contains(&true);
            search = Arc::into_inner(shared).expect("the workers have stopped");
            if has_ended {
                return Ok(search);
            }
            search.tidy(room, &mut self.workers[0].output).await?;
        }
    }

    /// Few enough to share a small table among the workers, and to keep what they add within `room`.
    fn piece_rows(&self, search: &Search, room: usize) -> usize {
        let queries = (search.queries.batch.num_rows() / search.queries.members.keys().max(1)).max(1);
        let adds_standings = !search.roles().groups.is_empty() || !self.knn.keys.is_empty();
        let keeps_ties = self.knn.ranking.as_ref().is_some_and(|ranking| ranking.with_ties);
        let on_gpu = self.workers[0].device.is_some();
        // A GPU's survivors are measured a few at a time, and the worse ones are dropped in between.
        if on_gpu && !adds_standings && !keeps_ties && room == MOST_FOUND_BYTES {
            return GPU_TILE_ROWS;
        }
        let pair_bytes = size_of::<Entry>() + if adds_standings { Standings::bytes(1) } else { 0 };
        let for_time = if on_gpu { GPU_TILE_ROWS } else { (PIECE_PAIRS / queries).max(384) };
        for_time.min((room / (2 * self.workers.len() * queries * pair_bytes)).max(24))
    }

    async fn hold_rows(&mut self, preparer: &Arc<Preparer>, rows: RecordBatch, queries: Input) -> Result<()> {
        self.count("held_rows", rows.num_rows());
        // A query may keep this many rows, and a block of queries stays within its worker's share of the memory.
        let kept = self.knn.ranking.as_ref().map_or(0, |own| match preparer.roles.groups.is_empty() {
            true => rows.num_rows().min(own.k.saturating_mul(2)) * size_of::<Entry>(),
            false => rows.num_rows() * Standings::bytes(1),
        });
        let most_bytes = self.most_held_bytes() / self.workers.len();
        let most_rows = BLOCK_QUERIES.min(2 * most_bytes / kept.max(1));
        let (rows, queries) = (Arc::new(preparer.prepare(ROWS, rows)?), Arc::new(Mutex::new(queries)));
        self.memory.try_resize(rows.bytes())?;
        self.on_every_worker(|mut worker| {
            let (preparer, rows, queries) = (Arc::clone(preparer), Arc::clone(&rows), Arc::clone(&queries));
            async move {
                loop {
                    let Some(block) = queries.lock().await.next(most_rows, most_bytes).await? else {
                        return Ok((worker, ()));
                    };
                    let (for_gpu, memory) = (worker.device.is_some(), worker.memory.new_empty());
                    let search = worker.pace.timed(|| {
                        Search::new(&preparer, preparer.prepare(QUERIES, block)?, for_gpu, memory)
                    })?;
                    worker.feed(&search, &rows, true).await?;
                    search.finish(&mut worker.output).await?;
                }
            }
        })
        .await
        .map(drop)
    }

    async fn in_blocks(
        &mut self,
        preparer: &Arc<Preparer>,
        mut rows: Input,
        mut queries: Input,
    ) -> Result<()> {
        let (schema, most_bytes) = (Arc::clone(&rows.schema), self.most_held_bytes());
        let spills = SpillManager::new(
            self.context.runtime_env(),
            SpillMetrics::new(&self.metrics, self.partition),
            Arc::clone(&schema),
        );
        let mut file =
            spills.create_in_progress_file("KnnJoinExec, because neither of its inputs fits in memory")?;
        while let Some(batch) = rows.next(usize::MAX, most_bytes).await? {
            file.append_batch(&batch)?;
        }
        let file = file.finish()?;
        while let Some(block) = queries.next_block(usize::MAX, most_bytes).await? {
            self.count("blocks", 1);
            let read =
                file.as_ref().map(|file| spills.read_spill_as_stream(Arc::clone(file), None)).transpose()?;
            let rows = Input::new(Arc::clone(&schema), stream::iter(read).flatten(), self.memory.new_empty());
            self.hold_queries(preparer, block, rows).await?;
        }
        Ok(())
    }

    /// Runs a task for each worker, which the task gives back. Dropping the future stops them.
    async fn on_every_worker<T: Send + 'static, F>(&mut self, task: impl Fn(Worker) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<(Worker, T)>> + Send + 'static,
    {
        let tasks = Vec::from_iter(self.workers.drain(..).map(|worker| SpawnedTask::spawn(task(worker))));
        let joined = tasks.into_iter().map(|task| async {
            task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
        });
        let results;
        (self.workers, results) = try_join_all(joined).await?.into_iter().unzip();
        Ok(results)
    }
}
