//! Reads chosen rows of an indexed table.
//!
//! Parquet cannot give one vector without a whole page of them, so the vectors come from the index, which has each as the
//! table stores it. The other columns come from the table.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{TakeOptions, concat_batches, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::files::{Files, row_numbers, with_rows};
use super::lookup::{CoveredFile, Lookup, UsedSegment};
use super::vectors::from_stored;
use crate::plans::{Subset, rows_per_batch};

/// The most that is cached of one file's other columns.
const MOST_CACHED_BYTES: usize = 64 << 20;
/// With more rows in a batch, measuring would wait longer for the first vectors.
const BATCH_ROWS: usize = 1024;

/// Holds the place of a file's columns in the cache.
struct WantedOnce;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Some rows of an indexed table.
#[derive(Clone)]
pub(crate) struct Selection {
    lookup: Arc<Lookup>,
    /// Among the covered rows.
    rows: BooleanBuffer,
    /// Whether it has the rows of the files that the index does not cover.
    has_stale_files: bool,
    /// Its own rows, and those of the selections that it follows.
    given: BooleanBuffer,
}

impl Selection {
    /// The `candidates` and the stale files, or else all of the table.
    pub fn first(lookup: &Arc<Lookup>, candidates: Option<BooleanBuffer>) -> Self {
        let rows = candidates.unwrap_or_else(|| lookup.allowed.clone());
        Self { lookup: Arc::clone(lookup), given: rows.clone(), rows, has_stale_files: true }
    }

    /// Those of the `candidates`, or else of all rows, that neither this nor an earlier selection has.
    pub fn next(&self, candidates: Option<BooleanBuffer>) -> Self {
        let rows = candidates.as_ref().unwrap_or(&self.lookup.allowed) & &!&self.given;
        Self { lookup: Arc::clone(&self.lookup), given: &self.given | &rows, rows, has_stale_files: false }
    }

    /// These `columns` of the scan, which `schema` has, in no order.
    pub fn read(&self, columns: &[usize], schema: &SchemaRef) -> Result<Batches> {
        let (lookup, table) = (&self.lookup, &self.lookup.table);
        let others = Vec::from_iter(columns.iter().copied().filter(|&column| column != table.column));
        let widest = table.segments.iter().map(|own| own.segment.description().vector_bytes as usize).max();
        let batch_rows = rows_per_batch(widest.unwrap_or(0)).min(BATCH_ROWS);
        let reader = Arc::new(Reader {
            lookup: Arc::clone(lookup),
            whole: table.scan.of_columns(columns)?,
            others: table.scan.of_columns(&others)?.numbered()?.in_batches_of(batch_rows),
            vectors_at: columns.iter().position(|&column| column == table.column),
            schema: Arc::clone(schema),
            batch_rows,
            threads: lookup.threads.div_ceil(table.covered.len().max(1)),
        });
        let unlisted = &table.rows_of(|segment| segment.unlisted_rows()) & &self.rows;
        let (listed, mut parts) = (&self.rows ^ &unlisted, Vec::new());
        for (position, file) in table.covered.iter().enumerate() {
            for (rows, is_listed) in [(&listed, true), (&unlisted, false)] {
                let rows = rows.slice(file.rows.start, file.rows.len());
                if rows.set_indices().next().is_some() {
                    parts.push(Arc::clone(&reader).of_file(position, rows, is_listed));
                }
            }
        }
        if self.has_stale_files && !table.stale.is_empty() {
            parts.push(self.of_stale_files(columns)?);
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let schema = Arc::clone(schema);
        Ok(stream::iter(parts)
            .map(move |part| on_own_task(part, &schema))
            .flatten_unordered(lookup.threads)
            .boxed())
    }

    fn of_stale_files(&self, columns: &[usize]) -> Result<Batches> {
        let Lookup { table, context, threads, .. } = &*self.lookup;
        let mut read = Subset::read_by(&table.condition);
        read.0.extend(columns);
        read.0.sort_unstable();
        read.0.dedup();
        let plan = match &table.condition {
            Some(condition) => {
                let scan = table.scan.pruned_by(condition, context)?.of_columns(&read.0)?;
                Arc::new(FilterExec::try_new(
                    read.renumber(condition)?,
                    scan.plan(table.stale.clone(), *threads, context)?,
                )?)
            }
            None => table.scan.of_columns(&read.0)?.plan(table.stale.clone(), *threads, context)?,
        };
        let given = Vec::from_iter(columns.iter().filter_map(|column| read.0.binary_search(column).ok()));
        Ok(execute_stream(plan, Arc::clone(context))?.map(move |batch| Ok(batch?.project(&given)?)).boxed())
    }
}

fn on_own_task(mut batches: Batches, schema: &SchemaRef) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStreamBuilder::new(Arc::clone(schema), 1);
    let sender = builder.tx();
    builder.spawn(async move {
        while let Some(batch) = batches.next().await
            && sender.send(batch).await.is_ok()
        {}
        Ok(())
    });
    builder.build()
}

struct Reader {
    lookup: Arc<Lookup>,
    /// A scan of all the columns, and a numbered one of all but the vectors.
    whole: Files,
    others: Files,
    vectors_at: Option<usize>,
    schema: SchemaRef,
    batch_rows: usize,
    /// For each file.
    threads: usize,
}

impl Reader {
    /// These `rows` of a covered file, of which the index has the vectors if they `are_listed`.
    fn of_file(self: Arc<Self>, file: usize, rows: BooleanBuffer, are_listed: bool) -> Batches {
        let open = async move {
            let Some(position) = self.vectors_at.filter(|_| are_listed && !self.lookup.has_failed()) else {
                let chosen = with_rows(&self.lookup.table.covered[file].file, &rows);
                return Ok(self.whole.read(chosen, self.threads, &self.lookup.context)?.boxed());
            };
            let (others, threads) = (self.other_columns(file, &rows).await?, self.threads);
            let completed = others.map_ok(move |batch| Arc::clone(&self).with_vectors(file, batch, position));
            Ok::<_, DataFusionError>(completed.try_buffered(threads).try_flatten().boxed())
        };
        stream::once(open).try_flatten().boxed()
    }

    /// These `rows` of a covered file, without their vectors.
    ///
    /// Even one value costs a page and its dictionary, which take longer than the search. So narrow columns, such as ids,
    /// are read whole and cached when a second search wants them.
    async fn other_columns(&self, file: usize, rows: &BooleanBuffer) -> Result<Batches> {
        let (Lookup { table, context, .. }, schema) = (&*self.lookup, self.others.schema()?);
        let (covered, cache) = (&table.covered[file], &table.index.folder.cache);
        let segment = &table.segments[covered.segment];
        let key = segment.file.columns_key(covered.rows.start - segment.first_row, Arc::clone(&schema));
        let row_bytes: Option<usize> =
            schema.fields().iter().map(|own| own.data_type().primitive_width()).sum();
        let bytes = row_bytes
            .map(|own| own * rows.len())
            .filter(|&own| own <= MOST_CACHED_BYTES && self.others.is_plain());
        let all: Arc<RecordBatch> = match (cache.get(&key), bytes) {
            (Some(all), Some(_)) => all,
            (_, Some(bytes)) if cache.get::<WantedOnce>(&key).is_some() => {
                let batches: Vec<_> =
                    self.others.read(covered.file.clone(), 1, context)?.try_collect().await?;
                cache.put(&key, bytes, concat_batches(&schema, &batches)?)
            }
            _ => {
                bytes.inspect(|_| drop(cache.put(&key, 1, WantedOnce)));
                return Ok(self.others.read(with_rows(&covered.file, rows), self.threads, context)?.boxed());
            }
        };
        let numbers = Vec::from_iter(rows.set_indices_u32());
        let pieces =
            Vec::from_iter(numbers.chunks(self.batch_rows).map(|own| UInt32Array::from(own.to_vec())));
        let checked = Some(TakeOptions { check_bounds: true });
        let taken = move |rows: UInt32Array| {
            let columns = all.columns().iter().map(|column| take(column, &rows, checked.clone()));
            Ok(RecordBatch::try_new(all.schema(), columns.collect::<Result<_, _>>()?)?)
        };
        Ok(stream::iter(pieces).map(taken).boxed())
    }

    /// A batch of the other columns, with its vectors at `position`. If the index fails, the table gives those rows again.
    async fn with_vectors(
        self: Arc<Self>,
        file: usize,
        others: RecordBatch,
        position: usize,
    ) -> Result<Batches> {
        let table = &self.lookup.table;
        let CoveredFile { file: stored, segment, rows } = &table.covered[file];
        let (UsedSegment { file: index_file, segment, first_row }, numbers) =
            (&table.segments[*segment], row_numbers(&others));
        let in_segment =
            Vec::from_iter(numbers.iter().map(|&row| (rows.start - first_row + row as usize) as u32));
        match index_file.vectors(&table.index.folder, segment, &in_segment).await {
            Ok(bytes) => {
                let (mut columns, data_type) =
                    (others.columns().to_vec(), self.schema.field(position).data_type());
                columns.pop();
                columns.insert(position, from_stored(bytes, segment.width().unwrap_or_default(), data_type)?);
                self.lookup.vectors_read.add(numbers.len());
                let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
                Ok(stream::iter([Ok(batch)]).boxed())
            }
            Err(problem) => {
                self.lookup.fail(&problem);
                let again = BooleanBuffer::collect_bool(rows.len(), |row| {
                    numbers.binary_search(&(row as i64)).is_ok()
                });
                Ok(self.whole.read(with_rows(stored, &again), 1, &self.lookup.context)?.boxed())
            }
        }
    }
}
