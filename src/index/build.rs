//! Writes a segment for those files of a table that an index does not cover yet.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::common::{exec_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_planner::DefaultPhysicalPlanner;
use datafusion_predict_runtime::index::{
    Description, Encoder, IndexedFile, MOST_WIDTH, Sample, SegmentWriter, Training,
};
use datafusion_predict_runtime::search::Cpu;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::files::Files;
use super::folder::{Folder, Index, REQUESTS_AT_ONCE};
use super::segment::version_of;
use super::vectors::{WideVectors, indexable_element};
use crate::Engine;
use crate::error::InFunction;
use crate::threads::{off_thread, query_threads};

const STATEMENT: &str = "CREATE INDEX";
const BATCH_ROWS: usize = 1024;
/// The most for the sample, and then for a run of rows. Each also keeps to an eighth of the memory pool.
const MOST_HELD_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfExists {
    Refuse,
    Update,
}

/// Makes the index `name` cover every file of `table`.
pub(crate) async fn create(
    (engine, state): (&Engine, &SessionState),
    name: &str,
    (table_name, table): (&str, &dyn TableProvider),
    column: &str,
    if_exists: IfExists,
) -> Result<()> {
    if !(1..=100).contains(&name.len())
        || !name.bytes().all(|own| own.is_ascii_alphanumeric() || b"_-".contains(&own))
    {
        return plan_err!(
            "{STATEMENT}: '{name}' is not a name; use up to 100 ASCII letters, digits, _ and -"
        );
    }
    let Some(folder) = Folder::of(table, state, engine) else {
        return plan_err!(
            "{STATEMENT}: {table_name} is not a table of Parquet files on a disk or in an object store; write it to one with COPY, and index that"
        );
    };
    let schema = table.schema();
    let (position, field) = schema.column_with_name(column).ok_or_else(|| {
        let columns = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        plan_datafusion_err!(
            "{STATEMENT}: {table_name} has no column {column}; it has {}",
            columns.join(", ")
        )
    })?;
    let Some((element, element_bytes)) = indexable_element(field.data_type()) else {
        return plan_err!(
            "{STATEMENT}: {column} is {}, but must be a vector: a list of Float16, Float32, Float64 or Int8",
            field.data_type()
        );
    };
    let existing = folder.indexes().await?.into_iter().find(|index| index.name == name);
    match existing.as_ref().map(|index| (index.damage(), index.column())) {
        Some(_) if if_exists == IfExists::Refuse => {
            return plan_err!(
                "{STATEMENT}: {table_name} has an index {name}; add IF NOT EXISTS to index its new files"
            );
        }
        Some((Some(damage), _)) => {
            return plan_err!("{STATEMENT}: {name} cannot be updated, because {damage}; drop it first");
        }
        Some((_, Some(other))) if other != column => {
            return plan_err!("{STATEMENT}: {name} is an index of {other}");
        }
        _ => {}
    }

    let scan = table.scan(state, Some(&vec![position]), &[], None).await?;
    let (Some((vectors, mut files)), Some((rows, _))) =
        (Files::of(&scan), Files::of(&table.scan(state, Some(&Vec::new()), &[], None).await?))
    else {
        return plan_err!("{STATEMENT}: {table_name} has no files yet");
    };
    if vectors.is_encrypted() {
        return plan_err!(
            "{STATEMENT}: {table_name} is encrypted, and an index would hold its vectors unencrypted"
        );
    }
    // A rule that follows the session's progress finds the rows read in this scan's metrics.
    DefaultPhysicalPlanner::default().optimize_physical_plan(scan, state, |_, _| {})?;
    let mut width = None;
    files.retain(|file| {
        let covering = existing
            .as_ref()
            .and_then(|index| Some(&index.segments[index.place(&file.object_meta, field)?.0]));
        width = width.or(covering.and_then(|own| own.segment()?.width()));
        covering.is_none()
    });
    files.sort_by(|a, b| a.path().cmp(b.path()));
    if !files.is_empty() {
        let description =
            Description { column: column.to_owned(), element: element.to_string(), ..Default::default() };
        let context = state.task_ctx();
        let memory = MemoryConsumer::new(STATEMENT).register(context.memory_pool());
        let threads = context.session_config().target_partitions().min(query_threads());
        let vectors = vectors.in_batches_of(BATCH_ROWS);
        let mut build = Build { vectors, files, description, width, element_bytes, context, memory, threads };
        build.count_rows(&rows, &folder).await?;
        build.run(&folder, name).await?;
    }
    match existing {
        Some(_) => delete_unused(&folder, name, field).await,
        None => Ok(()),
    }
}

/// Deletes the segments that no file of the table needs any more.
async fn delete_unused(folder: &Folder, name: &str, column: &Field) -> Result<()> {
    let indexes = folder.indexes().await?;
    let Some(index @ Index { segments, .. }) = indexes.iter().find(|index| index.name == name) else {
        return Ok(());
    };
    let files = folder.all_files().await?;
    let used: HashSet<usize> = files.iter().filter_map(|file| Some(index.place(file, column)?.0)).collect();
    // The newest stays, so that the index does.
    let unused =
        segments.iter().enumerate().skip(1).filter(|(at, own)| !used.contains(at) && own.damage().is_none());
    folder.delete(unused.map(|(_, own)| own.object.clone()).collect()).await
}

struct Build {
    vectors: Files,
    files: Vec<PartitionedFile>,
    description: Description,
    /// Of every vector so far.
    width: Option<usize>,
    element_bytes: usize,
    context: Arc<TaskContext>,
    memory: MemoryReservation,
    threads: usize,
}

impl Build {
    /// `rows` is a scan of no column.
    async fn count_rows(&mut self, rows: &Files, folder: &Folder) -> Result<()> {
        let scans = self
            .files
            .iter()
            .map(|file| rows.read(file.clone(), 1, &self.context))
            .collect::<Result<Vec<_>>>()?;
        let count = |scan: SendableRecordBatchStream| {
            scan.try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows())))
        };
        let counts = Vec::from_iter(scans.into_iter().map(count));
        let counts: Vec<usize> = stream::iter(counts).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        if u32::try_from(counts.iter().sum::<usize>()).is_err() {
            return plan_err!("{STATEMENT}: an index has at most {} rows", u32::MAX);
        }
        let files = self.files.iter().zip(counts).map(|(file, rows)| IndexedFile {
            path: folder.path_within(file.path()).to_owned(),
            version: version_of(&file.object_meta),
            rows: rows as u32,
        });
        self.description.files = files.collect();
        Ok(())
    }

    fn rows(&self) -> usize {
        self.description.files.iter().map(|file| file.rows as usize).sum()
    }

    fn most_held_bytes(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => MOST_HELD_BYTES.min(bytes / 8),
            _ => MOST_HELD_BYTES,
        }
    }

    /// What `work` makes of each batch of vectors, given the number of its first row. They come in order.
    fn batches<T: Send + 'static>(
        &self,
        work: impl Fn(u32, WideVectors) -> Result<T> + Clone + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (scan, context, mut next) = (self.vectors.clone(), Arc::clone(&self.context), 0u32);
        let batches =
            stream::iter(self.files.clone()).map(move |file| scan.read(file, 1, &context)).try_flatten();
        let tasks = batches.map_ok(move |batch| {
            let (first, work) = (next, work.clone());
            next = next.wrapping_add(batch.num_rows() as u32);
            blocking(move || work(first, WideVectors::new(batch.column(0))?))
        });
        tasks.try_buffered(self.threads).boxed()
    }

    /// Reads the vectors for the first time, checks their widths, and trains the centroids on a sample.
    async fn train(&mut self) -> Result<Encoder> {
        let (mut batches, mut sample) = (self.batches(|first, vectors| Ok((first, vectors))), None);
        while let Some((first, vectors)) = batches.try_next().await? {
            let Some((width, other)) = vectors.lengths else { continue };
            let (column, expected) = (&self.description.column, *self.width.get_or_insert(width));
            if let Some(other) = [width].into_iter().chain(other).find(|&own| own != expected) {
                return exec_err!(
                    "{STATEMENT}: the vectors of {column} must have one width, but have {expected} and {other} values"
                );
            }
            if !(1..=MOST_WIDTH).contains(&width) {
                return exec_err!(
                    "{STATEMENT}: the vectors of {column} have {width} values, but must have from 1 to {MOST_WIDTH}"
                );
            }
            let sample =
                sample.get_or_insert_with(|| Sample::new(self.rows(), width, self.most_held_bytes()));
            self.memory.try_resize(2 * sample.bytes())?;
            (first..)
                .zip(vectors.rows())
                .for_each(|(row, vector)| vector.into_iter().for_each(|own| sample.offer(row, own)));
        }
        self.description.vector_bytes = (self.width.unwrap_or(0) * self.element_bytes) as u32;
        let (sample, threads) =
            (sample.unwrap_or_else(|| Sample::new(0, self.width.unwrap_or(1), 0)), self.threads);
        let mut training = blocking(move || Ok(Training::new(Cpu::detect(), sample))).await?;
        while !training.is_done() {
            training = blocking(move || Ok(training.step(threads))).await?;
        }
        Ok(training.finish())
    }

    async fn run(mut self, folder: &Folder, name: &str) -> Result<()> {
        let encoder = Arc::new(self.train().await?);
        // The file appears only when the upload is completed.
        let mut file =
            BufWriter::new(Arc::clone(&folder.store), folder.new_segment(name)).with_max_concurrency(2);
        match self.write(encoder, &mut file).await {
            Ok(()) => Ok(file.shutdown().await?),
            Err(error) => {
                let _ = file.abort().await;
                Err(error)
            }
        }
    }

    /// Reads the vectors again, and encodes them.
    async fn write(self, encoder: Arc<Encoder>, file: &mut BufWriter) -> Result<()> {
        let changed =
            || DataFusionError::Execution(format!("{STATEMENT}: a file changed while it was being indexed"));
        let (width, vector_bytes, threads) =
            (self.width, self.description.vector_bytes as usize, self.threads);
        let shared = Arc::clone(&encoder);
        let mut writer = blocking(move || Ok(SegmentWriter::new(shared))).await?;
        let mut batches = self.batches(move |first, vectors| match vectors.lengths {
            Some((own, other)) if (Some(own), other) != (width, None) => Err(changed()),
            _ => {
                let rows = vectors.rows();
                Ok((rows.len(), encoder.encode(first, &rows), vectors.stored_bytes(vector_bytes)))
            }
        });
        let (mut left, fixed_bytes) = (self.rows(), writer.fixed_bytes());
        while let Some((rows, encoded, vectors)) = batches.try_next().await? {
            left = left.checked_sub(rows).ok_or_else(changed)?;
            file.put(writer.add(encoded, &vectors).into()).await?;
            self.memory.try_resize(fixed_bytes + 3 * writer.run_bytes())?;
            if left == 0 || writer.run_bytes() >= self.most_held_bytes() {
                let lists;
                (lists, writer) = blocking(move || Ok((writer.end_run(threads), writer))).await?;
                for list in lists {
                    file.put(list.into()).await?;
                }
            }
        }
        if left > 0 {
            return Err(changed());
        }
        let tail = blocking(move || Ok(writer.finish(self.description))).await?;
        Ok(file.put(tail.into()).await?)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    off_thread(move || Ok(work())).await.in_function(STATEMENT)?
}
