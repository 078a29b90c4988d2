//! Checks a pipeline against its columns and turns it into launches, without calling the driver.
//!
//! Every column on the device is indexed by input row, and a stage writes only the selected rows of the one
//! that it appends. The selection and its length stay on the device, so grids are sized for the most rows
//! that could be selected, and the threads beyond the real count return at once.

mod aggregate;
mod columns;
mod distance;
mod download;
mod filter;
mod inputs;
mod join;
mod network;
mod screen;
mod script;
mod selection;
mod text;
mod upload;

use std::sync::Arc;

use download::Tally;
pub use download::{Download, Layout, Results};
pub use inputs::Chunks;
use join::Joined;
pub use network::working_bytes;
pub use upload::Upload;

use super::address::{ALIGNMENT, Ptr, Regions, Space, Word};
use super::kernels::{AllPresent, Kernel, Launch, Rows, grid_over};
use super::{Batch, DeviceTable, Resident};
use crate::base::{Result, bail, error};
use crate::lowered::pipeline::{ColumnId, Element, Pipeline, Stage};

/// The largest column or intermediate value. The kernels' indices have 32 bits.
const MAX_ARRAY_BYTES: usize = 1 << 31;

/// Everything that a job does.
pub struct JobPlan<'a> {
    pub upload: Upload<'a>,
    pub chunks: Chunks<'a>,
    pub kept: Regions,
    pub scratch_bytes: usize,
    /// What is behind each [`Space::Weights`].
    pub residents: Vec<Arc<dyn Resident>>,
    /// What is behind each [`Space::Table`].
    pub tables: Vec<Arc<DeviceTable>>,
    pub launches: Vec<Launch>,
    pub results: Results,
    pub truncated_texts: usize,
}

impl<'a> JobPlan<'a> {
    /// With `separates_buffers`, stages share no scratch space: each of their buffers is a region that is kept.
    pub fn new(pipeline: &'a Pipeline, batch: Batch<'a>, separates_buffers: bool) -> Result<Self> {
        let mut planner = Planner {
            batch,
            input_rows: batch.rows,
            rows: Rows::first(batch.rows),
            expected_rows: batch.rows,
            columns: Vec::new(),
            joins: Vec::new(),
            has_groups: false,
            upload: Upload::to(Space::Upload),
            chunks: Chunks::new(),
            kept: Regions::new(Space::Kept),
            scratch_bytes: 0,
            separates_buffers,
            residents: Vec::new(),
            launches: Vec::new(),
            scored: Vec::new(),
            pair_totals: Vec::new(),
            failures: Ptr::NULL,
        };
        planner.inputs()?;
        array_bytes(batch.rows, 1, size_of::<u32>())?;
        for (index, stage) in pipeline.stages.iter().enumerate() {
            planner.stage(stage).map_err(|error| error.about(format_args!("stage {index}")))?;
        }
        let columns = pipeline.outputs.iter().map(|&id| planner.column(id)).collect::<Result<_>>()?;
        let Planner {
            rows,
            upload,
            chunks,
            kept,
            scratch_bytes,
            residents,
            launches,
            scored,
            pair_totals,
            failures,
            ..
        } = planner;
        let hint = batch.expected_rows.filter(|_| !rows.selection.is_null());
        let expected_rows = planner.expected_rows.min(hint.map_or(usize::MAX, |rows| rows.max(1)));
        let are_input_rows = planner.joins.is_empty() && !planner.has_groups;
        let results = Results { rows, expected_rows, columns, are_input_rows, scored, pair_totals, failures };
        let tables = batch.joins.iter().map(|(table, _)| Arc::clone(table)).collect();
        let truncated_texts = batch.tokens.iter().map(|tokens| tokens.truncated).sum();
        Ok(Self {
            upload,
            chunks,
            kept,
            scratch_bytes,
            residents,
            tables,
            launches,
            results,
            truncated_texts,
        })
    }
}

/// A column on the device.
#[derive(Clone, Copy)]
pub struct Column {
    element: Element,
    width: usize,
    values: Ptr<u8>,
    /// Null if every row has a value.
    present: Ptr<u8>,
}

impl Column {
    fn row_bytes(&self) -> usize {
        self.width * self.element.bytes()
    }

    /// The fields of `Key` in keys.cuh.
    fn as_key(&self) -> [Word; 3] {
        [self.values.word(), Word::Value(self.element as u64), self.present.word()]
    }
}

/// A plan as far as the stages seen so far. Each kind of stage adds its method in its own file.
struct Planner<'a> {
    /// Without the tokens that earlier stages took.
    batch: Batch<'a>,
    /// The rows that a column has room for: the input's, or the pairs of the last join.
    input_rows: usize,
    rows: Rows,
    /// How many rows are selected at most, unless a top-k meets many ties.
    expected_rows: usize,
    /// Each with the number of joins that its rows have been through.
    columns: Vec<(Column, usize)>,
    joins: Vec<Joined>,
    has_groups: bool,
    upload: Upload<'a>,
    chunks: Chunks<'a>,
    kept: Regions,
    scratch_bytes: usize,
    separates_buffers: bool,
    residents: Vec<Arc<dyn Resident>>,
    launches: Vec<Launch>,
    scored: Vec<Tally<Ptr<u32>>>,
    pair_totals: Vec<Ptr<u64>>,
    failures: Ptr<u32>,
}

impl<'a> Planner<'a> {
    fn stage(&mut self, stage: &'a Stage) -> Result<()> {
        match *stage {
            Stage::Network { ref graph, ref features } => self.network(graph, features),
            Stage::Script { ref script, ref features } => self.script(script, features),
            Stage::Encode { ref encoder, ref texts } => self.encode(encoder, texts),
            Stage::Join { ref keys, kind } => self.join(keys, kind),
            Stage::Fetch { join, column } => self.fetch(join, column),
            Stage::Aggregate { ref keys, ref reductions } => self.aggregate(keys, reductions),
            Stage::Screen { vectors, ref queries, ref cutoffs } => self.screen(vectors, queries, cutoffs),
            Stage::Pick { column, index } => self.pick(column, index),
            Stage::Widen(column) => self.widen(column),
            Stage::Narrow(column) => self.narrow(column),
            Stage::MaskNans(column) => self.mask_nans(column),
            Stage::Class(column) => self.class(column),
            Stage::Distance { metric, left, ref right } => self.distance(metric, left, right),
            Stage::Filter(ref predicate) => self.filter(predicate),
            Stage::TopK { column, k, descending, absent_first, keep_ties } => {
                self.top_k(column, k, descending, absent_first, keep_ties)
            }
        }
    }

    /// The column, for the rows as they are now.
    fn column(&mut self, id: ColumnId) -> Result<Column> {
        let missing = || error!(Input, "there is no column {id}, only {} columns", self.columns.len());
        let (mut column, joins) = self.columns.get(id).copied().ok_or_else(missing)?;
        for join in joins..self.joins.len() {
            column = self.copy_rows(column, self.joins[join].own_rows)?;
        }
        self.columns[id] = (column, self.joins.len());
        Ok(column)
    }

    fn push(&mut self, column: Column) {
        self.columns.push((column, self.joins.len()));
    }

    /// Has the job hold weights.
    fn hold(&mut self, resident: Arc<dyn Resident>) -> Space {
        self.residents.push(resident);
        Space::Weights(self.residents.len() - 1)
    }

    /// Where scripts count the rows that they cannot score.
    fn failures(&mut self) -> Ptr<u32> {
        if self.failures.is_null() {
            self.failures = self.counter();
        }
        self.failures
    }

    /// A number that starts at 0.
    fn counter(&mut self) -> Ptr<u32> {
        self.upload.own(vec![0; size_of::<u32>()]).cast()
    }

    fn scalar(&mut self, id: ColumnId) -> Result<Column> {
        let column = self.column(id)?;
        if column.width != 1 {
            bail!(Input, "a scalar is needed, but column {id} has {} values in a row", column.width);
        }
        Ok(column)
    }

    /// The most rows that can be selected here.
    fn capacity(&self) -> usize {
        self.rows.count.capacity
    }

    /// Appends a column, and returns where its values are to be written.
    fn append<T>(&mut self, element: Element, width: usize, present: Ptr<u8>) -> Result<Ptr<T>> {
        let values = self.kept.take(array_bytes(self.input_rows, width, element.bytes())?);
        self.push(Column { element, width, values, present });
        Ok(values.cast())
    }

    /// The mask of the rows that all of `masks` have. A single mask is shared rather than copied.
    fn all_present(&mut self, masks: impl IntoIterator<Item = Ptr<u8>>) -> Ptr<u8> {
        let mut masks: Vec<Ptr<u8>> = masks.into_iter().filter(|mask| !mask.is_null()).collect();
        masks.dedup();
        if masks.len() < 2 {
            return masks.pop().unwrap_or(Ptr::NULL);
        }
        let (mask_count, output) = (masks.len(), self.kept.take(self.input_rows));
        let masks = self.upload.table(masks.into_iter().map(Ptr::word).collect());
        self.launch(self.capacity(), AllPresent { rows: self.rows, masks, mask_count, output });
        output
    }

    /// The start of `bytes` that are this stage's until the next one runs.
    fn scratch<T>(&mut self, bytes: usize) -> Ptr<T> {
        if self.separates_buffers {
            return self.kept.take(bytes);
        }
        self.scratch_bytes = self.scratch_bytes.max(bytes.next_multiple_of(ALIGNMENT));
        Ptr::new(Space::Scratch, 0)
    }

    fn launch(&mut self, threads: usize, kernel: impl Kernel) {
        self.launches.push(kernel.on(grid_over(threads)));
    }
}

/// The size of `rows` rows of `width` values, if the kernels can index them.
fn array_bytes(rows: usize, width: usize, value_bytes: usize) -> Result<usize> {
    match rows.checked_mul(width).and_then(|values| values.checked_mul(value_bytes)) {
        Some(bytes) if bytes <= MAX_ARRAY_BYTES => Ok(bytes),
        _ => bail!(OutOfMemory, "{rows} rows of {width} values are over the 2 GiB that a GPU kernel indexes"),
    }
}
