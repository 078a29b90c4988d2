//! The kernels as Rust types: a struct for each, whose fields are its parameters in order.
//!
//! The sources in `kernels/` say what the parameters mean.

use super::address::{Ptr, Word};
use super::driver::Grid;
use crate::base::Metric;
use crate::ir::forest::Aggregate;
use crate::ir::{Activation, BinaryOp, PoolingMode};
use crate::lowered::pipeline::{Element, JoinKind};

/// The block size of every kernel but the tiled matrix products and the trees.
pub const THREADS: usize = 256;

/// [`gather`] writes a multiple of this many bytes.
pub const GATHER_PADDING: usize = 8;

/// One thread for each of `items`.
pub fn grid_over(items: usize) -> Grid {
    Grid { blocks: items.div_ceil(THREADS) as u32, threads: THREADS as u32 }
}

/// How many threads share a row of `width` values: enough that each reads about eight, up to a warp.
pub fn lanes_for(width: usize) -> usize {
    (width / 8).clamp(1, 32).next_power_of_two()
}

/// Packs the selected rows of an array into `output`, padded with zeros. Also gives the bytes that this writes.
pub fn gather(rows: Rows, input: Ptr<u8>, row_bytes: usize, output: Ptr<u8>) -> (Launch, usize) {
    let bytes = (rows.count.capacity * row_bytes).next_multiple_of(GATHER_PADDING);
    let launch = if row_bytes.is_multiple_of(4) {
        let (width, length) = (row_bytes / 4, bytes / 4);
        GatherWords { rows, input: input.cast(), width, output: output.cast(), length }.on(grid_over(length))
    } else {
        GatherBytes { rows, input, width: row_bytes, output, length: bytes }.on(grid_over(bytes))
    };
    (launch, bytes)
}

/// A kernel with its arguments.
pub struct Launch {
    pub name: &'static str,
    pub grid: Grid,
    pub arguments: Vec<Word>,
}

/// The arguments of a kernel, or of several that differ only in their names.
pub trait Kernel: Sized {
    const NAMES: &'static [&'static str];

    fn arguments(self) -> Vec<Word>;

    fn on(self, grid: Grid) -> Launch {
        self.variant_on(0, grid)
    }

    fn variant_on(self, variant: usize, grid: Grid) -> Launch {
        Launch { name: Self::NAMES[variant], grid, arguments: self.arguments() }
    }
}

/// How many rows are selected.
#[derive(Clone, Copy)]
pub struct Count {
    /// The number, or null if it is `capacity`.
    pub on_device: Ptr<u32>,
    /// What the host knows that it does not exceed.
    pub capacity: usize,
}

/// Which rows are selected.
#[derive(Clone, Copy)]
pub struct Rows {
    /// Their numbers, or null if they are the first ones.
    pub selection: Ptr<u32>,
    pub count: Count,
}

impl Rows {
    pub fn first(capacity: usize) -> Self {
        Self { selection: Ptr::NULL, count: Count { on_device: Ptr::NULL, capacity } }
    }
}

/// A Rust value that stands for one or more of a kernel's parameters.
trait Argument {
    /// The parameters' types in PTX.
    const TYPES: &'static str;

    fn words(self) -> impl IntoIterator<Item = Word>;
}

macro_rules! arguments {
    ($($type:ty as $ptx:literal = |$value:ident| $words:expr;)*) => {$(
        impl Argument for $type {
            const TYPES: &'static str = $ptx;

            fn words(self) -> impl IntoIterator<Item = Word> {
                let $value = self;
                $words
            }
        }
    )*};
}

arguments! {
    usize as "u32" = |size| [Word::Value(size as u64)];
    u64 as "u64" = |number| [Word::Value(number)];
    bool as "u32" = |flag| [Word::Value(flag.into())];
    f32 as "f32" = |number| [Word::Value(number.to_bits().into())];
    Element as "u32" = |element| [Word::Value(element as u64)];
    Metric as "u32" = |metric| [Word::Value(metric as u64)];
    BinaryOp as "u32" = |op| [Word::Value(op as u64)];
    JoinKind as "u32" = |kind| [Word::Value(kind as u64)];
    Aggregate as "u32" = |aggregate| [Word::Value(aggregate as u64)];
    PoolingMode as "u32" = |mode| [Word::Value(mode as u64)];
    Count as "u64 u32" = |count| [count.on_device.word(), Word::Value(count.capacity as u64)];
    Rows as "u64 u64 u32" = |rows| [rows.selection.word()].into_iter().chain(rows.count.words());
    Activation as "u32 f32" = |activation| {
        let parameter = match activation {
            Activation::LeakyRelu(parameter) | Activation::Elu(parameter) => parameter,
            _ => 0.0,
        };
        // SAFETY: an enum that is `repr(u32)` starts with the number of its variant.
        let code = unsafe { *std::ptr::from_ref(&activation).cast::<u32>() };
        [Word::Value(code.into()), Word::Value(f32::to_bits(parameter).into())]
    };
}

impl<T> Argument for Ptr<T> {
    const TYPES: &'static str = "u64";

    fn words(self) -> impl IntoIterator<Item = Word> {
        [self.word()]
    }
}

/// One file of PTX.
pub struct Source {
    pub file: &'static str,
    pub ptx: &'static str,
    pub kernels: &'static [Parameters],
}

/// The types in PTX that the kernels of these names take.
pub struct Parameters {
    pub names: &'static [&'static str],
    pub types: &'static [&'static str],
}

macro_rules! kernels {
    ($($file:literal { $($kernel:ident = $($name:literal)|+ { $($field:ident: $type:ty),* $(,)? })* })*) => {
        $($(
            pub struct $kernel {
                $(pub $field: $type),*
            }

            impl Kernel for $kernel {
                const NAMES: &'static [&'static str] = &[$($name),+];

                fn arguments(self) -> Vec<Word> {
                    let mut words = Vec::new();
                    $(words.extend(self.$field.words());)*
                    words
                }
            }
        )*)*

        pub const SOURCES: &[Source] = &[$(Source {
            file: $file,
            ptx: include_str!(concat!("../../kernels/", $file)),
            kernels: &[$(Parameters {
                names: $kernel::NAMES,
                types: &[$(<$type>::TYPES),*],
            }),*],
        }),*];
    };
}

kernels! {
    "linear.ptx" {
        LinearTiled = "linear_64x16" | "linear_64x32" | "linear_64x64" | "linear_128x128" {
            count: Count, input: Ptr<f32>, inputs: usize, weights: Ptr<f32>, bias: Ptr<f32>,
            activation: Activation, output: Ptr<f32>, outputs: usize,
        }
        LinearFew = "linear_few" {
            count: Count, lanes: usize, input: Ptr<f32>, inputs: usize, weights: Ptr<f32>, bias: Ptr<f32>,
            activation: Activation, output: Ptr<f32>, outputs: usize,
        }
    }
    "network.ptx" {
        JoinFeatures = "join_features" {
            rows: Rows, features: Ptr<Word>, columns: usize, output: Ptr<f32>, width: usize,
        }
        StoreResults = "store_results" { rows: Rows, input: Ptr<f32>, output: Ptr<f32>, width: usize }
        RepeatRow = "repeat_row" { count: Count, row: Ptr<f32>, output: Ptr<f32>, width: usize }
        Affine = "affine" {
            count: Count, input: Ptr<f32>, scale: Ptr<f32>, shift: Ptr<f32>, activation: Activation,
            output: Ptr<f32>, width: usize,
        }
        Binary = "binary" {
            count: Count, left: Ptr<f32>, right: Ptr<f32>, op: BinaryOp, output: Ptr<f32>, width: usize,
        }
        LayerNorm = "layer_norm" {
            count: Count, lanes: usize, input: Ptr<f32>, centres: bool, epsilon: f32, output: Ptr<f32>, width: usize,
        }
        Softmax = "softmax" {
            count: Count, lanes: usize, input: Ptr<f32>, log: bool, output: Ptr<f32>, width: usize,
        }
    }
    "columns.ptx" {
        Pick = "pick" { rows: Rows, input: Ptr<u8>, row_bytes: usize, output: Ptr<u8>, value_bytes: usize }
        Widen = "widen" { rows: Rows, input: Ptr<f32>, output: Ptr<f64>, width: usize }
        Narrow = "narrow" { rows: Rows, input: Ptr<f64>, output: Ptr<f32>, width: usize }
        MaskNans = "mask_nans" {
            rows: Rows, lanes: usize, input: Ptr<u8>, element: Element, width: usize, present: Ptr<u8>,
            output: Ptr<u8>,
        }
        Classify = "classify" { rows: Rows, input: Ptr<u8>, element: Element, width: usize, output: Ptr<i64> }
        AllPresent = "all_present" { rows: Rows, masks: Ptr<Word>, mask_count: usize, output: Ptr<u8> }
        CountPresent = "count_present" { rows: Rows, present: Ptr<u8>, output: Ptr<u32> }
        GatherBytes = "gather_bytes" {
            rows: Rows, input: Ptr<u8>, width: usize, output: Ptr<u8>, length: usize,
        }
        GatherWords = "gather_words" {
            rows: Rows, input: Ptr<u32>, width: usize, output: Ptr<u32>, length: usize,
        }
        CopyChunks = "copy_chunks" { copies: Ptr<Word> }
    }
    "distance.ptx" {
        DistanceF32 = "distance_f32" {
            rows: Rows, lanes: usize, metric: Metric, left: Ptr<f32>, right: Ptr<f32>, right_stride: usize,
            width: usize, smallest_trusted: f32, output: Ptr<f64>, defined: Ptr<u8>,
        }
        DistanceF64 = "distance_f64" {
            rows: Rows, lanes: usize, metric: Metric, left: Ptr<f64>, right: Ptr<f64>, right_stride: usize,
            width: usize, output: Ptr<f64>, defined: Ptr<u8>,
        }
    }
    "selection.ptx" {
        Filter = "filter" { rows: Rows, tests: Ptr<Word>, entry: usize, marks: Ptr<u8> }
        TopK = "top_k" {
            rows: Rows, values: Ptr<u8>, element: Element, present: Ptr<u8>, descending: bool,
            absent_first: bool, k: usize, keep_ties: bool, span: usize, marks: Ptr<u8>, tallies: Ptr<u32>,
        }
        CountMarks = "count_marks" { count: Count, marks: Ptr<u8>, span: usize, tallies: Ptr<u32> }
        Compact = "compact" {
            rows: Rows, marks: Ptr<u8>, span: usize, tallies: Ptr<u32>, new_selection: Ptr<u32>,
            new_count: Ptr<u32>,
        }
    }
    "screen.ptx" {
        WriteForms = "write_forms" {
            rows: usize, lanes: usize, vectors: Ptr<u8>, element: Element, present: Ptr<u8>, width: usize,
            metric: Metric, centre: Ptr<u8>, sign: f32, slack: f32, wants_undefined: bool, forms: Ptr<f32>,
            terms: Ptr<[f32; 2]>,
        }
        BestOfGroups = "best_of_groups" {
            rows: usize, queries: usize, products: Ptr<f32>, terms: Ptr<[f32; 2]>, groups: usize, bests: Ptr<f32>,
        }
        FindFloors = "find_floors" {
            queries: usize, groups: usize, bests: Ptr<f32>, k: usize, query_errors: Ptr<u8>, floors: Ptr<f32>,
        }
        ListSurvivors = "list_survivors" {
            rows: usize, queries: usize, products: Ptr<f32>, terms: Ptr<[f32; 2]>, thresholds: Ptr<u8>,
            floors: Ptr<f32>, survivors: Ptr<u32>, count: Ptr<u32>,
        }
    }
    "join.ptx" {
        Probe = "probe" {
            rows: Rows, columns: Ptr<Word>, key_count: usize, kind: JoinKind, slots: Ptr<u8>, slot_mask: usize,
            group_keys: Ptr<u8>, starts: Ptr<u8>, matches: Ptr<u64>, tallies: Ptr<u64>,
        }
        NumberPairs = "number_pairs" {
            count: Count, matches: Ptr<u64>, tallies: Ptr<u64>, numbers: Ptr<u64>, total: Ptr<u64>,
        }
        ListPairs = "list_pairs" {
            rows: Rows, matches: Ptr<u64>, numbers: Ptr<u64>, total: Ptr<u64>, members: Ptr<u8>, skipped: u64,
            room: usize, own_rows: Ptr<u32>, table_rows: Ptr<u32>, new_selection: Ptr<u32>, new_count: Ptr<u32>,
        }
    }
    "aggregate.ptx" {
        ClearGroups = "clear_groups" {
            rows: Rows, reductions: Ptr<Word>, reduction_count: usize, slots: Ptr<u32>, slot_count: usize,
        }
        FindLeaders = "find_leaders" {
            rows: Rows, columns: Ptr<Word>, key_count: usize, slots: Ptr<u32>, slot_mask: usize,
            leaders: Ptr<u32>, marks: Ptr<u8>,
        }
        ReduceGroups = "reduce_groups" {
            rows: Rows, reductions: Ptr<Word>, reduction_count: usize, leaders: Ptr<u32>,
        }
        FinishGroups = "finish_groups" { rows: Rows, reductions: Ptr<Word>, reduction_count: usize }
    }
    "script.ptx" {
        Interpret = "interpret" {
            rows: Rows, words: Ptr<u64>, registers: Ptr<u64>, instructions: Ptr<u64>, length: usize, first: usize,
            sources: Ptr<Word>, present: Ptr<u8>, failures: Ptr<u32>,
        }
        ToRows = "to_rows" {
            count: Count, words: Ptr<u64>, registers: Ptr<u64>, operands: Ptr<u64>, output: Ptr<f32>, width: usize,
        }
        StoreDoubles = "store_doubles" {
            rows: Rows, words: Ptr<u64>, registers: Ptr<u64>, operands: Ptr<u64>, output: Ptr<f64>, width: usize,
        }
        FromRows = "from_rows" { count: Count, input: Ptr<f32>, width: usize, registers: Ptr<u64>, first: usize }
    }
    "trees.ptx" {
        WalkTrees = "walk_trees" | "walk_wide_trees" {
            rows: Rows, words: Ptr<u64>, registers: Ptr<u64>, sources: Ptr<Word>, features: Ptr<u64>,
            feature_count: usize, feature_bits: usize, trees: Ptr<u64>, tree_count: usize, outputs: usize,
            single: bool, aggregate: Aggregate, first: usize, codes: Ptr<u32>,
        }
    }
    "text.ptx" {
        EmbedTokens = "embed_tokens" {
            rows: usize, tokens: Ptr<u8>, words: Ptr<f32>, places: Ptr<f32>, output: Ptr<f32>, width: usize,
        }
        Rotate = "rotate" {
            rows: usize, lanes: usize, tokens: Ptr<u8>, input: Ptr<f32>, heads: usize, key_heads: usize,
            head_width: usize, frequencies: Ptr<f32>, scales: Ptr<f32>, epsilon: f32, output: Ptr<f32>, width: usize,
        }
        Attend = "attend" {
            rows: usize, lanes: usize, tokens: Ptr<u8>, input: Ptr<f32>, heads: usize, key_heads: usize, before: usize,
            after: usize, bias: Ptr<f32>, reach: usize, output: Ptr<f32>, width: usize,
        }
        Pool = "pool" {
            texts: usize, starts: Ptr<u8>, states: Ptr<f32>, width: usize, mode: PoolingMode, skipped: usize,
            output: Ptr<f32>, stride: usize,
        }
        Normalize = "normalize" {
            rows: usize, lanes: usize, input: Ptr<f32>, smallest_norm: f32, output: Ptr<f32>, width: usize,
        }
    }
}
