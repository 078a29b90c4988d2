//! Checks a pipeline against its columns and turns it into launches, without calling the driver.
//!
//! Every column on the device is indexed by input row, and a stage writes only the selected rows of the one
//! that it appends. The selection and its length stay on the device, so grids are sized for the most rows
//! that could be selected, and the threads beyond the real count return at once.

mod columns;
mod distance;
mod download;
mod filter;
mod network;
mod selection;
mod upload;

use std::sync::Arc;

use download::Tally;
pub use download::{Download, Layout, Results};
pub use network::working_bytes;
use upload::Upload;

use super::address::{ALIGNMENT, Ptr, Regions, Space};
use super::kernels::{AllPresent, Kernel, Launch, Rows, grid_over};
use crate::Result;
use crate::error::{bail, error};
use crate::graph::Graph;
use crate::pipeline::{ColumnId, Element, HostColumn, Pipeline, Stage};

/// The largest column or intermediate value. The kernels' indices have 32 bits.
const MAX_ARRAY_BYTES: usize = 1 << 31;

/// Everything that a job does.
pub struct Plan<'a> {
    pub upload: Upload<'a>,
    pub kept_bytes: usize,
    pub scratch_bytes: usize,
    /// The graph behind each [`Space::Weights`].
    pub graphs: Vec<&'a Arc<Graph>>,
    pub launches: Vec<Launch>,
    pub results: Results,
}

impl<'a> Plan<'a> {
    pub fn new(pipeline: &'a Pipeline, rows: usize, columns: &[HostColumn<'a>]) -> Result<Self> {
        let mut planner = Planner {
            input_rows: rows,
            rows: Rows::first(rows),
            expected_rows: rows,
            columns: Vec::new(),
            upload: Upload::default(),
            kept: Regions::new(Space::Kept),
            scratch_bytes: 0,
            graphs: Vec::new(),
            launches: Vec::new(),
            scored: Vec::new(),
        };
        for (id, column) in columns.iter().enumerate() {
            planner.upload_column(column).map_err(|error| error.about(format_args!("column {id}")))?;
        }
        array_bytes(rows, 1, size_of::<u32>())?;
        for (index, stage) in pipeline.stages.iter().enumerate() {
            planner.stage(stage).map_err(|error| error.about(format_args!("stage {index}")))?;
        }
        let columns = pipeline.outputs.iter().map(|&id| planner.column(id)).collect::<Result<_>>()?;
        let Planner { rows, expected_rows, upload, kept, scratch_bytes, graphs, launches, scored, .. } =
            planner;
        let results = Results { rows, expected_rows, columns, scored };
        Ok(Self { upload, kept_bytes: kept.bytes(), scratch_bytes, graphs, launches, results })
    }
}

/// A column on the device.
#[derive(Clone, Copy)]
struct Column {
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
}

/// A plan as far as the stages seen so far. Each kind of stage adds its method in its own file.
struct Planner<'a> {
    input_rows: usize,
    rows: Rows,
    /// How many rows are selected at most, unless a top-k meets many ties.
    expected_rows: usize,
    columns: Vec<Column>,
    upload: Upload<'a>,
    kept: Regions,
    scratch_bytes: usize,
    graphs: Vec<&'a Arc<Graph>>,
    launches: Vec<Launch>,
    scored: Vec<Tally<Ptr<u32>>>,
}

impl<'a> Planner<'a> {
    fn upload_column(&mut self, column: &HostColumn<'a>) -> Result<()> {
        let (&HostColumn { element, width, values, present }, rows) = (column, self.input_rows);
        let bytes = width.checked_mul(element.bytes()).and_then(|row_bytes| row_bytes.checked_mul(rows));
        if bytes != Some(values.len()) {
            bail!(Input, "{} bytes are not {rows} rows of {width} {element:?} values", values.len());
        }
        if let Some(present) = present.filter(|present| present.len() != rows) {
            bail!(Input, "it has {rows} rows, but presence is given for {}", present.len());
        }
        array_bytes(rows, width, element.bytes())?;
        let values = self.upload.borrow(values);
        let present = present.map_or(Ptr::NULL, |present| self.upload.borrow(present));
        self.columns.push(Column { element, width, values, present });
        Ok(())
    }

    fn stage(&mut self, stage: &'a Stage) -> Result<()> {
        match *stage {
            Stage::Network { ref graph, ref features } => self.network(graph, features),
            Stage::Pick { column, index } => self.pick(column, index),
            Stage::Widen(column) => self.widen(column),
            Stage::Class(column) => self.class(column),
            Stage::Distance { metric, left, ref right } => self.distance(metric, left, right),
            Stage::Filter(ref predicate) => self.filter(predicate),
            Stage::TopK { column, k, descending, absent_first, keep_ties } => {
                self.top_k(column, k, descending, absent_first, keep_ties)
            }
        }
    }

    fn column(&self, id: ColumnId) -> Result<Column> {
        let missing = || error!(Input, "there is no column {id}, only {} columns", self.columns.len());
        self.columns.get(id).copied().ok_or_else(missing)
    }

    fn scalar(&self, id: ColumnId) -> Result<Column> {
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
        self.columns.push(Column { element, width, values, present });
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
