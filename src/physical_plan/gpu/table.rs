//! The table of a `GpuHashJoinExec`. The host builds it and keeps it, so the CPU can take over at any batch.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{NullEquality, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_predict_runtime::JoinTable;
use datafusion_predict_runtime::gpu::{DeviceTable, Gpu, JoinKind, Window};

use super::failure::Failure;
use super::program::Upload;
use super::{Join, JoinKey};
use crate::error::InFunction;
use crate::physical_plan::batch_of;
use crate::physical_plan::gpu::staging::{Form, Staged};
use crate::plans::ExprRef;

const OPERATOR: &str = "GpuHashJoinExec";

#[derive(Debug)]
pub(super) struct Table {
    /// The input's rows, and then one for no match: NULLs for a left join, and else any that expressions can take.
    pub rows: RecordBatch,
    /// Whether the join gives nothing, whatever probes it.
    pub rejects_all: bool,
    index: JoinTable,
    /// By the GPU's number. Only running partitions keep a copy alive.
    copies: Mutex<Vec<(usize, Weak<DeviceTable>)>>,
}

impl Table {
    pub fn new(join: &Join, rows: RecordBatch, memory: &MemoryReservation) -> Result<Self> {
        let (count, bytes) = (rows.num_rows(), memory.size());
        memory.try_grow(bytes + JoinTable::bytes_for(count, join.keys.len()))?;
        let keys = staged_keys(join, |key| &key.of_table, &rows)?;
        let keys: Vec<_> = keys.iter().map(Staged::as_column).collect();
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let index = JoinTable::new(&keys, count, nulls_match).in_function(OPERATOR)?;

        let fields = join.table.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let extended = |column: &ArrayRef| match join.kind == JoinKind::Left || count == 0 {
            true => concat(&[column, &new_null_array(column.data_type(), 1)]),
            false => concat(&[column, &column.slice(0, 1)]),
        };
        let columns = rows.columns().iter().map(extended).collect::<Result<_, _>>()?;
        let rows = batch_of(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns, count + 1)?;
        memory.shrink(bytes);
        let rejects_all = count == 0 && matches!(join.kind, JoinKind::Inner | JoinKind::Semi);
        Ok(Self { rows, rejects_all, index, copies: Mutex::default() })
    }

    /// Its copy on `gpu`, with these columns, and the bytes that this call had to upload.
    pub fn on(&self, gpu: &Gpu, columns: &[Upload]) -> Result<(Arc<DeviceTable>, usize), Failure> {
        let (mut copies, ordinal) =
            (self.copies.lock().unwrap_or_else(PoisonError::into_inner), gpu.info().ordinal);
        if let Some(copy) =
            copies.iter().filter(|(on, _)| *on == ordinal).find_map(|(_, copy)| copy.upgrade())
        {
            return Ok((copy, 0));
        }
        let staged = columns
            .iter()
            .map(|column| column.stage(&self.rows, Staged::new))
            .collect::<Result<Vec<_>, _>>()?;
        let copy = gpu.upload_table(&self.index, &Vec::from_iter(staged.iter().map(Staged::as_column)));
        let copy = Arc::new(copy.map_err(|error| Failure::Rows(format!("a join's table: {error}")))?);
        copies.push((ordinal, Arc::downgrade(&copy)));
        Ok((Arc::clone(&copy), copy.bytes()))
    }

    /// The pairs of `batch` that are in `window`, and the number of all of them.
    pub fn probe(&self, join: &Join, batch: &RecordBatch, window: Window) -> Result<(RecordBatch, u64)> {
        let keys = staged_keys(join, |key| &key.of_rows, batch)?;
        let keys: Vec<_> = keys.iter().map(Staged::as_column).collect();
        let pairs = self.index.probe(&keys, batch.num_rows(), join.kind, window);
        let (own_rows, table_rows) = (UInt32Array::from(pairs.own_rows), UInt32Array::from(pairs.table_rows));
        let own = batch.columns().iter().map(|column| take(column, &own_rows, None));
        let appended = self.rows.columns().iter().take(join.appended().len());
        let columns = own.chain(appended.map(|column| take(column, &table_rows, None)));
        let joined = batch_of(
            join.output_schema(batch.schema_ref()),
            columns.collect::<Result<_, _>>()?,
            own_rows.len(),
        );
        Ok((joined?, pairs.total))
    }
}

fn staged_keys(join: &Join, side: fn(&JoinKey) -> &ExprRef, batch: &RecordBatch) -> Result<Vec<Staged>> {
    let stage = |key: &JoinKey| {
        let values = side(key).evaluate(batch)?.into_array(batch.num_rows())?;
        let staged = Staged::new(&values, &Form::Native(key.element)).in_function(OPERATOR)?;
        staged.ok_or_else(|| internal_datafusion_err!("a join's key is not a scalar"))
    };
    join.keys.iter().map(stage).collect()
}
