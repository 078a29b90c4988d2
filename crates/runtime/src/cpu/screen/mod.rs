//! Finds, with a matrix kernel, the pairs of a query and a row that may beat the query's cutoff.
//!
//! No pair that [`Cpu::distances`] would put at or past the cutoff is missed, so the caller measures the survivors
//! and has an exact search. The products are in integers where the processor is faster at those. A tile of rows for which
//! integers are too coarse is screened again in f32.

mod device;
mod form;

use std::sync::OnceLock;

use pulp::{Simd, WithSimd};

use self::form::{Forms, Outcome, WriteForms};
use super::isa::Isa;
use super::linear::{MatrixProduct, ROW_MULTIPLE, Residence};
use super::lookahead::Lookahead;
#[cfg(target_arch = "x86_64")]
use super::x86::{RoundedQueries, RoundedRows};
use super::{Cpu, Tile};
use crate::base::Metric;
use crate::base::aligned::Aligned;
use crate::ir::Linear;
use crate::ir::PackedLinear;

/// The queries of one product in f32. Their weights stay in the level 2 cache, and so do the results.
const PANEL: usize = 256;
/// Measuring a pair takes about as long as screening this many in f32.
#[cfg(target_arch = "x86_64")]
const MEASURING_WORK: usize = 12;
#[cfg(target_arch = "x86_64")]
const TRUSTED_TILES: usize = 31;

/// Some queries, packed for the kernels. Any number of threads can use it.
pub struct Screen {
    isa: Isa,
    forms: Forms,
    /// The form of each query.
    queries: Vec<f32>,
    outcomes: Vec<Outcome>,
    #[cfg(target_arch = "x86_64")]
    rounded: Option<RoundedQueries>,
    panels: OnceLock<Vec<PackedLinear>>,
}

/// What a tile of rows is compared with.
#[derive(Clone, Copy)]
pub struct Thresholds<'a> {
    /// For each query: a [`Screen::threshold`], minus infinity to keep all rows, or infinity to keep none.
    pub each: &'a [f32],
    /// Whether the rows whose distances are all NULL must survive.
    pub wants_undefined: bool,
}

/// The working memory of [`Screen::survivors`].
#[derive(Default)]
pub struct ScreenScratch {
    rows: Vec<f32>,
    outcomes: Vec<Outcome>,
    row_offsets: Vec<f32>,
    /// Padded with infinity to whole panels.
    thresholds: Vec<f32>,
    products: Option<Aligned>,
    #[cfg(target_arch = "x86_64")]
    rounded: RoundedRows,
    /// How many more tiles are left to integers, because f32 did not thin out the last one that it screened again.
    #[cfg(target_arch = "x86_64")]
    trusted_tiles: usize,
}

/// Vectors in either precision. `None` stands for one that is NULL or has a NULL.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Rows<'a> {
    F32(&'a [Option<&'a [f32]>]),
    F64(&'a [Option<&'a [f64]>]),
}

impl Rows<'_> {
    fn write_forms(
        self,
        isa: Isa,
        forms: &Forms,
        are_queries: bool,
        (values, outcomes): (&mut Vec<f32>, &mut Vec<Outcome>),
    ) {
        match self {
            Self::F32(vectors) => isa.run(WriteForms { forms, vectors, are_queries, values, outcomes }),
            Self::F64(vectors) => isa.run(WriteForms { forms, vectors, are_queries, values, outcomes }),
        }
    }
}

impl Screen {
    /// The most rows of one call of [`survivors`](Self::survivors).
    pub const MOST_ROWS: usize = 8 * ROW_MULTIPLE;

    /// For a search of the largest values of `metric` if `descending`, and else the smallest. `width` is above 0.
    pub fn new(cpu: Cpu, metric: Metric, descending: bool, width: usize, vectors: Rows) -> Self {
        let forms = match vectors {
            Rows::F32(queries) => Forms::new(metric, descending, width, queries),
            Rows::F64(queries) => Forms::new(metric, descending, width, queries),
        };
        let (mut queries, mut outcomes) = Default::default();
        vectors.write_forms(cpu.isa, &forms, true, (&mut queries, &mut outcomes));
        Self {
            isa: cpu.isa,
            #[cfg(target_arch = "x86_64")]
            rounded: RoundedQueries::new(cpu.isa, &queries, width),
            forms,
            queries,
            outcomes,
            panels: OnceLock::new(),
        }
    }

    /// What the rows that may be at least as good as `cutoff` reach against `query`.
    pub fn threshold(&self, query: usize, cutoff: f64) -> f32 {
        self.forms.threshold(self.outcomes[query], cutoff)
    }

    /// Whether every distance to `query` is NULL.
    pub fn is_undefined(&self, query: usize) -> bool {
        self.outcomes[query] == Outcome::Undefined
    }

    /// Leaves the forms and the offsets of the rows in `scratch`.
    fn prepare(&self, rows: Rows, wants_undefined: bool, scratch: &mut ScreenScratch) {
        rows.write_forms(self.isa, &self.forms, false, (&mut scratch.rows, &mut scratch.outcomes));
        scratch.row_offsets.clear();
        scratch
            .row_offsets
            .extend(scratch.outcomes.iter().map(|&row| self.forms.offset(row, wants_undefined)));
    }

    /// Appends `[row, query]` for each pair that survives, and returns the type that decided it: `int8`, `int16` or `f32`.
    /// There are from 1 to [`MOST_ROWS`](Self::MOST_ROWS) rows.
    pub fn survivors(
        &self,
        rows: Rows,
        thresholds: Thresholds,
        scratch: &mut ScreenScratch,
        pairs: &mut Vec<[u32; 2]>,
    ) -> &'static str {
        self.prepare(rows, thresholds.wants_undefined, scratch);
        scratch.thresholds.clear();
        scratch.thresholds.extend_from_slice(thresholds.each);
        scratch.thresholds.resize(self.outcomes.len().next_multiple_of(64), f32::INFINITY);
        #[cfg(target_arch = "x86_64")]
        if let Some(rounded) = &self.rounded {
            let (rows, queries) = (scratch.row_offsets.len(), self.outcomes.len());
            let found = rounded.screen(
                (&scratch.rows, &scratch.row_offsets),
                &scratch.thresholds,
                &mut scratch.rounded,
            );
            // With fewer rows, packing the queries again could take longer than measuring.
            if found * MEASURING_WORK <= rows * queries
                || rows < Self::MOST_ROWS / 2
                || scratch.trusted_tiles > 0
            {
                scratch.trusted_tiles = scratch.trusted_tiles.saturating_sub(1);
                rounded.list(&scratch.rounded, [rows, queries], pairs);
                return rounded.kernel();
            }
            let before = pairs.len();
            self.screen_in_f32(scratch, pairs);
            if found.saturating_sub(pairs.len() - before) * MEASURING_WORK < rows * queries {
                scratch.trusted_tiles = TRUSTED_TILES;
            }
            return "f32";
        }
        self.screen_in_f32(scratch, pairs);
        "f32"
    }

    fn screen_in_f32(&self, scratch: &mut ScreenScratch, pairs: &mut Vec<[u32; 2]>) {
        let (rows, queries, width) = (scratch.row_offsets.len(), self.outcomes.len(), self.forms.width());
        let pack = |forms: &[f32]| {
            PackedLinear::new(self.isa.registers(), &Linear::new(forms.to_vec(), forms.len() / width))
        };
        let panels = self.panels.get_or_init(|| self.queries.chunks(PANEL * width).map(pack).collect());
        let products = scratch.products.get_or_insert_with(|| Aligned::zeroed(Self::MOST_ROWS * PANEL));
        for (first, layer) in (0..).step_by(PANEL).zip(panels) {
            self.isa.run(MatrixProduct {
                layer,
                input: Tile { values: &scratch.rows, rows, stride: width },
                output: products,
                output_stride: PANEL,
                relu: false,
                next_rows: &mut Lookahead::default(),
                residence: Residence::Cached,
            });
            let thresholds = &scratch.thresholds[first..queries.min(first + PANEL)];
            self.isa.run(Compare { thresholds, first, products, row_offsets: &scratch.row_offsets, pairs });
        }
    }

    /// What its scratch space grows to for this many rows at a time.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        rows * (2 * self.forms.width() + 16 + self.outcomes.len().min(PANEL)) * size_of::<f32>()
    }

    /// The most memory that it holds.
    pub fn bytes(&self) -> usize {
        let bytes = 2 * size_of_val(&self.queries[..])
            + size_of_val(&self.outcomes[..])
            + self.forms.width() * size_of::<f64>();
        #[cfg(target_arch = "x86_64")]
        let bytes = bytes + self.rounded.as_ref().map_or(0, RoundedQueries::bytes);
        bytes
    }
}

struct Compare<'a> {
    /// Of the queries from `first` on.
    thresholds: &'a [f32],
    first: usize,
    products: &'a [f32],
    row_offsets: &'a [f32],
    pairs: &'a mut Vec<[u32; 2]>,
}

impl WithSimd for Compare<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { thresholds, first, products, row_offsets, pairs } = self;
        for (row, (products, &row_offset)) in products.chunks_exact(PANEL).zip(row_offsets).enumerate() {
            for (group, (products, thresholds)) in products.chunks(32).zip(thresholds.chunks(32)).enumerate()
            {
                // No branch, so that the loop is vectorised.
                let bits = products.iter().zip(thresholds).enumerate();
                let mut mask = bits.fold(0, |mask, (bit, (product, &threshold))| {
                    mask | u32::from(product - row_offset >= threshold) << bit
                });
                while mask != 0 {
                    pairs.push([row as u32, (first + 32 * group) as u32 + mask.trailing_zeros()]);
                    mask &= mask - 1;
                }
            }
        }
    }
}
