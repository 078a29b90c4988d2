//! Finds the rows of a table that some queries need.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{Array, AsArray, BooleanBufferBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_predict_runtime::index::{IndexSearch, List, Probe, Reach, Segment, Target};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::files::{Files, row_numbers};
use super::folder::Index;
use super::segment::SegmentFile;
use super::vectors::WideVectors;
use crate::plans::ExprRef;
use crate::threads::spawn;

/// The lists that a task holds at a time.
const LISTS_AT_ONCE: usize = 128;
/// The most memory for the queries that are searched together, which also keep to an eighth of the pool on all threads.
const MOST_QUERIES_BYTES: usize = 64 << 20;

/// A scan of a table, with its files sorted into those that an index covers and the others.
///
/// The covered rows have numbers: those of each segment, one segment after another.
pub(crate) struct IndexedTable {
    pub index: Arc<Index>,
    pub(super) scan: Files,
    /// The position of the vectors among the scan's columns.
    pub(super) column: usize,
    /// What each row must meet.
    pub condition: Option<ExprRef>,
    pub(super) segments: Vec<UsedSegment>,
    pub(super) covered: Vec<CoveredFile>,
    pub(super) stale: Vec<PartitionedFile>,
    pub(super) rows: usize,
}

pub(super) struct UsedSegment {
    pub file: SegmentFile,
    pub segment: Arc<Segment>,
    pub first_row: usize,
}

pub(super) struct CoveredFile {
    pub file: PartitionedFile,
    pub segment: usize,
    pub rows: Range<usize>,
}

impl IndexedTable {
    pub fn new(
        index: Arc<Index>,
        (scan, files): (Files, Vec<PartitionedFile>),
        column: usize,
        condition: Option<ExprRef>,
    ) -> Result<Self> {
        let (schema, mut used) = (scan.schema()?, vec![None; index.segments.len()]);
        let (mut segments, mut covered, mut stale, mut rows) =
            (Vec::<UsedSegment>::new(), Vec::new(), Vec::new(), 0);
        for file in files {
            let place = index.place(&file.object_meta, schema.field(column)).and_then(|(position, own)| {
                let segment = index.segments[position].segment().filter(|own| own.width().is_some())?;
                let end = u32::try_from(rows + segment.rows() as usize);
                if used[position].is_none() && end.is_ok() {
                    used[position] = Some(segments.len());
                    let file = index.segments[position].clone();
                    segments.push(UsedSegment { file, segment: Arc::clone(segment), first_row: rows });
                    rows += segment.rows() as usize;
                }
                let first = segments[used[position]?].first_row;
                Some((used[position]?, first + own.start as usize..first + own.end as usize))
            });
            match place {
                Some((segment, rows)) => covered.push(CoveredFile { file, segment, rows }),
                None => stale.push(file),
            }
        }
        Ok(Self { index, scan, column, condition, segments, covered, stale, rows })
    }

    /// How many files the index covers, and how many are searched exactly.
    pub fn file_counts(&self) -> [usize; 2] {
        [self.covered.len(), self.stale.len()]
    }

    pub(super) fn no_rows(&self) -> BooleanBufferBuilder {
        let mut rows = BooleanBufferBuilder::new(self.rows);
        rows.append_n(self.rows, false);
        rows
    }

    /// The rows that `of_segment` gives of each segment.
    pub(super) fn rows_of<'a, Rows: Iterator<Item = u32>>(
        &'a self,
        of_segment: impl Fn(&'a Segment) -> Rows,
    ) -> BooleanBuffer {
        let mut rows = self.no_rows();
        for UsedSegment { segment, first_row, .. } in &self.segments {
            of_segment(segment).for_each(|row| rows.set_bit(first_row + row as usize, true));
        }
        rows.finish()
    }
}

/// One run of a query on an indexed table.
pub(crate) struct Lookup {
    pub(super) table: Arc<IndexedTable>,
    pub(super) context: Arc<TaskContext>,
    /// The covered rows that are in the table and meet its condition.
    pub(super) allowed: BooleanBuffer,
    pub(super) threads: usize,
    has_failed: AtomicBool,
    memory: MemoryReservation,
    lists_scanned: Count,
    pub(super) vectors_read: Count,
}

impl Lookup {
    /// Evaluates the table's condition, which reads only the columns that the condition does.
    pub async fn open(
        table: Arc<IndexedTable>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Arc<Self>> {
        let memory = MemoryConsumer::new("IndexScanExec").register(context.memory_pool());
        let (threads, mut allowed) = (context.session_config().target_partitions(), table.no_rows());
        memory.try_resize(table.rows / 2)?;
        if let Some(condition) = &table.condition {
            let verdict = ProjectionExpr::new(Arc::clone(condition), "verdict");
            let scan = table.scan.pruned_by(condition, &context)?.giving(vec![verdict])?.numbered()?;
            let share = threads.div_ceil(table.covered.len().max(1));
            let tasks = Vec::from_iter(table.covered.iter().map(|CoveredFile { file, rows, .. }| {
                passing_rows(scan.clone(), file.clone(), rows.clone(), share, Arc::clone(&context))
            }));
            let mut results = stream::iter(tasks).map(spawn).buffer_unordered(threads).boxed();
            while let Some((first, passing)) = results.try_next().await? {
                passing.set_indices().for_each(|row| allowed.set_bit(first + row, true));
            }
        } else {
            let mut ranges = Vec::from_iter(table.covered.iter().map(|file| file.rows.clone()));
            ranges.sort_unstable_by_key(|rows| (rows.start, rows.end));
            allowed.truncate(0);
            for rows in ranges {
                allowed.append_n(rows.start - allowed.len(), false);
                allowed.append_n(rows.len(), true);
            }
            allowed.resize(table.rows);
        }
        let counter = |name: &'static str| MetricBuilder::new(metrics).counter(name, 0);
        let (lists_scanned, vectors_read) = (counter("lists_scanned"), counter("vectors_read"));
        let (allowed, has_failed) = (allowed.finish(), false.into());
        Ok(Arc::new(Self {
            table,
            context,
            allowed,
            threads,
            has_failed,
            memory,
            lists_scanned,
            vectors_read,
        }))
    }

    /// Whether the index has turned out to be damaged or out of reach. The search must then take every row.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&self, problem: &DataFusionError) {
        // A read is cancelled when the process ends, which says nothing of the index.
        let is_cancelled = matches!(problem, DataFusionError::ObjectStore(own) if matches!(**own, object_store::Error::JoinError { .. }));
        if !self.has_failed.swap(true, Ordering::Relaxed) && !is_cancelled {
            self.table.index.warn(&problem.message());
        }
    }

    /// The candidates of some of the `queries`, and each one's reach. `None` if an exact search is as quick, or is needed.
    pub async fn candidates(
        &self,
        target: Target,
        with_nulls: bool,
        queries: &WideVectors,
        chosen: &[usize],
    ) -> Result<Option<(BooleanBuffer, Vec<Reach>)>> {
        let (allowed, wanted) = (self.allowed.count_set_bits(), target.k.saturating_mul(chosen.len()));
        // With few rows that pass, a search would go through most of the lists to find them.
        if self.has_failed() || allowed / 2 <= wanted.max(self.table.rows / 400) {
            return Ok(None);
        }
        let segments = Vec::from_iter(self.table.segments.iter().map(|own| Arc::clone(&own.segment)));
        let query_bytes = IndexSearch::query_bytes(&segments, target.k);
        let room = match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => MOST_QUERIES_BYTES.min(bytes / 8 / self.threads),
            _ => MOST_QUERIES_BYTES,
        };
        let (at_once, memory) = ((room / query_bytes).clamp(1, chosen.len().max(1)), self.memory.new_empty());
        memory.try_resize(at_once * query_bytes)?;
        let (all, mut rows, mut reaches) = (queries.rows(), self.table.no_rows(), Vec::new());
        for chosen in chosen.chunks(at_once) {
            let search =
                IndexSearch::new(&segments, target, &Vec::from_iter(chosen.iter().map(|&query| all[query])));
            match self.search(search, &mut rows).await.inspect_err(|problem| self.fail(problem)) {
                Ok(own) if !own.contains(&Reach::Unknown) => reaches.extend(own),
                _ => return Ok(None),
            }
        }
        let unranked = self.table.rows_of(|segment| segment.unranked_rows(target.metric, with_nulls));
        Ok(Some((&(&unranked & &self.allowed) | &rows.finish(), reaches)))
    }

    /// Sets the bits of the candidates among `rows`.
    async fn search(&self, mut search: IndexSearch, rows: &mut BooleanBufferBuilder) -> Result<Vec<Reach>> {
        let mut found = |row: u32| rows.set_bit(row as usize, true);
        while let Some(wave) = Some(search.next_wave()).filter(|wave| !wave.is_empty()) {
            for probes in wave.chunks(LISTS_AT_ONCE) {
                let reads =
                    Vec::from_iter(probes.chunk_by(|a, b| a.segment == b.segment).map(|own| self.lists(own)));
                for (probe, list) in probes.iter().zip(try_join_all(reads).await?.into_iter().flatten()) {
                    search.scan(probe, &list, |row| self.allowed.value(row as usize), &mut found);
                }
                self.lists_scanned.add(probes.iter().map(Probe::queries).sum());
                // So that a cancelled query stops.
                if wave.len() > LISTS_AT_ONCE {
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(search.finish(&mut found))
    }

    /// The lists of `probes`, which are in one segment.
    async fn lists(&self, probes: &[Probe]) -> Result<Vec<Arc<List>>> {
        let UsedSegment { file, segment, .. } = &self.table.segments[probes[0].segment];
        file.lists(&self.table.index.folder, segment, &Vec::from_iter(probes.iter().map(|probe| probe.list)))
            .await
    }
}

/// The number of the first of a file's `rows`, and those of them for which `scan` gives true.
async fn passing_rows(
    scan: Files,
    file: PartitionedFile,
    rows: Range<usize>,
    threads: usize,
    context: Arc<TaskContext>,
) -> Result<(usize, BooleanBuffer)> {
    let (mut batches, mut passing) =
        (scan.read(file, threads, &context)?, BooleanBufferBuilder::new(rows.len()));
    passing.resize(rows.len());
    while let Some(batch) = batches.try_next().await? {
        let (Some(verdicts), numbers) = (batch.column(0).as_boolean_opt(), row_numbers(&batch)) else {
            continue;
        };
        let chosen = verdicts
            .values()
            .set_indices()
            .filter(|&at| verdicts.is_valid(at))
            .map(|at| numbers[at] as usize);
        chosen.filter(|&row| row < rows.len()).for_each(|row| passing.set_bit(row, true));
    }
    Ok((rows.start, passing.finish()))
}
