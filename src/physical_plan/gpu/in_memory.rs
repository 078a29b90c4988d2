//! Recognises the columns of in-memory tables, which a device keeps between queries.
//!
//! A scan gives slices of a table's arrays, and those are new for each query. So a slice is known by the addresses of its
//! buffers, together with the table's own array that holds them. A device forgets it when that array is dropped.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, RecordBatch};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_predict_runtime::gpu::{ChunkKey, Gpu};

use super::staging::Form;
use crate::plans::Plan;

/// A smaller table, such as a `VALUES` list, is quicker to upload again than to allocate for.
const FEWEST_ROWS: usize = 256;
/// The batches of a table that the placer looks for on the devices.
const SAMPLED_BATCHES: usize = 64;

/// The arrays of the in-memory tables that some plans scan.
#[derive(Debug)]
pub(in crate::physical_plan) struct TableArrays {
    plans: Vec<Plan>,
    index: OnceLock<Index>,
}

#[derive(Debug, Default)]
struct Index {
    /// Each with the addresses of its buffers.
    arrays: Vec<(ArrayRef, Vec<Range<usize>>)>,
    /// The start of each of those buffers and the position of its array, in ascending order.
    starts: Vec<(usize, usize)>,
}

impl TableArrays {
    pub fn under(plans: &[Plan]) -> Arc<Self> {
        Arc::new(Self { plans: plans.to_vec(), index: OnceLock::new() })
    }

    /// The key of `array` in this form, if all of it lies in one array of a table.
    pub fn key(&self, array: &ArrayRef, form: &Form) -> Option<ChunkKey> {
        let index = self.index.get_or_init(|| {
            let mut index = Index::default();
            self.plans.iter().for_each(|plan| index.add(plan));
            index.starts.sort_unstable();
            index
        });
        let Layout { buffers, mut numbers } = Layout::of(array);
        let first = buffers.first()?.start;
        let &(_, position) =
            index.starts[..index.starts.partition_point(|&(start, _)| start <= first)].last()?;
        let (owner, owned) = &index.arrays[position];
        let is_owned =
            |own: &Range<usize>| owned.iter().any(|all| all.start <= own.start && own.end <= all.end);
        if !buffers.iter().all(is_owned) {
            return None;
        }
        // A cast can give the same buffers another meaning.
        numbers.push(BuildHasherDefault::<DefaultHasher>::default().hash_one(array.data_type()) as usize);
        numbers.extend(buffers.iter().flat_map(|buffer| [buffer.start, buffer.end]));
        numbers.extend(match *form {
            Form::Native(element) => [0, element as usize, 0],
            Form::Floats(element) => [1, element as usize, 0],
            Form::Validity | Form::Tokens => [2, 0, 0],
            Form::Features(ref own) => {
                [3, own.feature.value_type as usize, own.feature.accepts_missing.into()]
            }
        });
        let key = ChunkKey::new(owner, &numbers);
        Some(match form {
            Form::Features(features) if features.are_texts() => key.depending_on(&features.script),
            _ => key,
        })
    }
}

impl Index {
    fn add(&mut self, plan: &Plan) {
        plan.children().into_iter().for_each(|input| self.add(input));
        let Some(table) = table_of(plan) else { return };
        if batches(table).map(RecordBatch::num_rows).sum::<usize>() < FEWEST_ROWS {
            return;
        }
        for batch in batches(table) {
            for column in 0..plan.schema().fields().len() {
                let array = scanned(table, batch, column);
                let buffers = Layout::of(array).buffers;
                self.starts.extend(buffers.iter().map(|buffer| (buffer.start, self.arrays.len())));
                self.arrays.push((Arc::clone(array), buffers));
            }
        }
    }
}

/// Where an array's values are.
#[derive(Default)]
struct Layout {
    /// The addresses of the buffers that are not empty. That of the NULLs comes last, because slices share it.
    buffers: Vec<Range<usize>>,
    /// The offsets and the lengths within those.
    numbers: Vec<usize>,
}

impl Layout {
    fn of(array: &ArrayRef) -> Self {
        let mut layout = Self::default();
        layout.add(&array.to_data());
        layout.buffers.retain(|buffer| !buffer.is_empty());
        layout
    }

    fn add(&mut self, data: &ArrayData) {
        let addresses = |bytes: &[u8]| bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len();
        self.numbers.extend([
            data.offset(),
            data.len(),
            data.nulls().map_or(usize::MAX, |nulls| nulls.offset()),
        ]);
        self.buffers.extend(data.buffers().iter().map(|buffer| addresses(buffer)));
        data.child_data().iter().for_each(|child| self.add(child));
        self.buffers.extend(data.nulls().map(|nulls| addresses(nulls.buffer())));
    }
}

/// The share of a column's rows that `gpus` have kept from earlier queries, from 0 to 1.
pub(crate) fn resident_share(plan: &Plan, column: usize, gpus: &[Gpu]) -> f64 {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let source = projection.expr()[column].expr.downcast_ref::<Column>();
        return source.map_or(0.0, |source| resident_share(projection.input(), source.index(), gpus));
    }
    if plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>() {
        return resident_share(plan.children()[0], column, gpus);
    }
    let Some(table) = table_of(plan).filter(|_| !gpus.is_empty()) else { return 0.0 };
    let (mut resident, mut all) = (0, 0);
    for batch in batches(table).step_by(batches(table).count() / SAMPLED_BATCHES + 1) {
        let array = scanned(table, batch, column);
        resident += gpus.iter().map(|gpu| gpu.cached_rows(array)).sum::<usize>().min(array.len());
        all += array.len();
    }
    resident as f64 / all.max(1) as f64
}

fn table_of(plan: &Plan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

fn batches(table: &MemorySourceConfig) -> impl Iterator<Item = &RecordBatch> {
    table.partitions().iter().flatten()
}

/// The array of `batch` that the scan gives as this column.
fn scanned<'a>(table: &MemorySourceConfig, batch: &'a RecordBatch, column: usize) -> &'a ArrayRef {
    batch.column(table.projection().as_ref().map_or(column, |columns| columns[column]))
}
