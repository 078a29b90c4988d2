//! The matrix kernel: a block of results is held in registers while it takes one rank-1 update per input.
//!
//! The weights are a [`PackedLinear`], and rows are read
//! where they lie. Each result starts at its bias and adds its products in input order whatever block it falls
//! in, which is why a row's result does not depend on its batch or its position.

use pulp::{Simd, WithSimd};

use super::Tile;
use super::isa::{Isa, LEVEL_1, prefetch};
use super::lookahead::Lookahead;
use super::math::Math;
use crate::base::aligned::LINE;
use crate::ir::PackedLinear;

/// A tile of rows that is a multiple of this leaves no block of any shape partly empty.
pub(super) const ROW_MULTIPLE: usize = 24;

/// Every row of a tile is run against a slab of weights before the next slab is read. This many f32 for each
/// register make a slab half of a level 1 cache with 16 registers, and deep enough for the wider panels of 32.
const SLAB_PER_REGISTER: usize = 256;
/// Rows that are not in cache make every further slab expensive, so with 16 registers they get a deeper one.
const STREAMED_SLAB_PER_REGISTER: usize = 384;
/// A layer with more weights than this is not in the level 2 cache, so its next slab is fetched ahead.
pub(super) const CACHED_WEIGHTS: usize = 64 << 10;
/// The inputs that one turn of the inner loop takes.
const UNROLL: usize = 4;

/// Where the rows of a tile are expected to be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Residence {
    /// In the level 2 cache, from which the processor fetches them well enough.
    Cached,
    /// Further out, so with 16 registers each block of rows fetches the next. With 32, that is slower.
    Streamed,
}

pub(super) struct MatrixProduct<'a, 'next, Layer = PackedLinear> {
    pub layer: &'a Layer,
    pub input: Tile<'a>,
    pub output: &'a mut [f32],
    pub output_stride: usize,
    /// ReLU is cheap enough to apply in registers.
    pub relu: bool,
    pub residence: Residence,
    pub next_rows: &'a mut Lookahead<'next>,
}

impl<'next, Layer> MatrixProduct<'_, 'next, Layer> {
    /// The same product, with the weights in another form.
    pub fn with<'a, Other>(&'a mut self, layer: &'a Other) -> MatrixProduct<'a, 'next, Other> {
        let Self { input, output_stride, relu, residence, .. } = *self;
        MatrixProduct {
            layer,
            input,
            output: self.output,
            output_stride,
            relu,
            residence,
            next_rows: self.next_rows,
        }
    }
}

impl WithSimd for MatrixProduct<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let layer = self.layer;
        assert_eq!((layer.registers.lanes, layer.registers.count), (S::F32_LANES, S::REGISTER_COUNT));
        self.check_bounds();
        let (mut column, is_streamed) = (0, self.residence == Residence::Streamed);
        for &vectors in &layer.panels {
            match (vectors, S::REGISTER_COUNT >= 32) {
                (2, false) if is_streamed => self.panel::<S, 6, 2, true>(simd, column),
                (1, _) => self.panel::<S, 8, 1, false>(simd, column),
                (2, false) => self.panel::<S, 6, 2, false>(simd, column),
                // Four rows would need every register, and the compiler then spills.
                (_, false) => self.panel::<S, 3, 3, false>(simd, column),
                (2, true) => self.panel::<S, 8, 2, false>(simd, column),
                (3, true) => self.panel::<S, 8, 3, false>(simd, column),
                (_, true) => self.panel::<S, 6, 4, false>(simd, column),
            }
            column += vectors * S::F32_LANES;
        }
    }
}

impl MatrixProduct<'_, '_> {
    /// Computes it with the faster of the dense kernel and the one that skips zeros. Returns whether that was the latter.
    pub fn run(mut self, isa: Isa) -> bool {
        #[cfg(target_arch = "x86_64")]
        if super::sparse::multiply(isa, &mut self) {
            return true;
        }
        isa.run(self.with(self.layer));
        false
    }

    /// The unchecked accesses of the kernels rest on this.
    #[inline(always)]
    pub fn check_bounds(&self) {
        let (layer, input) = (self.layer, self.input);
        assert!(input.rows > 0 && input.values.len() >= (input.rows - 1) * input.stride + layer.inputs);
        assert!(
            self.output_stride >= layer.bias.len() && self.output.len() >= input.rows * self.output_stride
        );
    }

    /// Computes `VECTORS` vectors of outputs from `column` on, for every row.
    #[inline(always)]
    fn panel<S: Simd, const ROWS: usize, const VECTORS: usize, const STREAMED: bool>(
        &mut self,
        simd: S,
        column: usize,
    ) {
        let layer = self.layer;
        let width = VECTORS * S::F32_LANES;
        let per_register = if STREAMED { STREAMED_SLAB_PER_REGISTER } else { SLAB_PER_REGISTER };
        let slab_len = per_register * S::REGISTER_COUNT.max(16);
        let depth = layer.inputs.div_ceil(layer.inputs.div_ceil(slab_len / width));
        let blocks = self.input.rows / ROWS;
        for start in (0..layer.inputs).step_by(depth) {
            let rest = &layer.weights[column * layer.inputs + start * width..];
            let (slab, later) = rest.split_at(depth.min(layer.inputs - start) * width);
            let mut next_slab = Lookahead::of(if layer.weights.len() > CACHED_WEIGHTS {
                &later[..later.len().min(slab_len)]
            } else {
                &[]
            });
            let lines = (slab_len / LINE).div_ceil(blocks.max(1));
            let pass = Pass::<S, VECTORS> {
                weights: S::as_simd_f32s(slab).0.as_chunks::<VECTORS>().0,
                bias: (start == 0).then(|| &S::as_simd_f32s(&layer.bias[column..]).0.as_chunks().0[0]),
                relu: self.relu && start + depth >= layer.inputs,
                input_stride: self.input.stride,
                output_stride: self.output_stride,
            };
            let mut operands = self.input.values.as_ptr().wrapping_add(start);
            let mut results = self.output.as_mut_ptr().wrapping_add(column);
            let mut next_rows = *self.next_rows;
            for _ in 0..blocks {
                next_slab.fetch(lines);
                next_rows.fetch(ROWS);
                // SAFETY: the rows are in the tile, the slab ends within the inputs and the panel within the bias.
                unsafe { pass.block::<ROWS, STREAMED>(simd, &mut operands, &mut results) };
            }
            for _ in 0..self.input.rows % ROWS {
                // SAFETY: as above.
                unsafe { pass.block::<1, false>(simd, &mut operands, &mut results) };
            }
            *self.next_rows = next_rows;
        }
    }
}

/// Readies the sums of a slab to be stored.
#[inline(always)]
pub(super) fn finish<S: Simd>(simd: S, sums: &mut [S::f32s], relu: bool) {
    // This makes a negative zero positive, which would otherwise depend on whether zeros were skipped.
    for sum in sums.iter_mut() {
        *sum = simd.add_f32s(*sum, simd.splat_f32s(0.0));
    }
    if relu {
        for sum in sums {
            *sum = Math(simd).relu(*sum);
        }
    }
}

/// One slab of one panel, on its way over the rows of a tile.
struct Pass<'a, S: Simd, const VECTORS: usize> {
    weights: &'a [[S::f32s; VECTORS]],
    /// What the first slab starts from. Later ones start from the results so far.
    bias: Option<&'a [S::f32s; VECTORS]>,
    relu: bool,
    input_stride: usize,
    output_stride: usize,
}

impl<S: Simd, const VECTORS: usize> Pass<'_, S, VECTORS> {
    /// Adds the slab's products to `ROWS` rows of results, and moves both pointers past those rows.
    ///
    /// # Safety
    /// Each row of `operands` must have a value for each weight, and each row of `results` room for `VECTORS`.
    #[inline(always)]
    unsafe fn block<const ROWS: usize, const STREAMED: bool>(
        &self,
        simd: S,
        operands: &mut *const f32,
        results: &mut *mut f32,
    ) {
        let (first_operand, first_result) = (*operands, *results);
        let result =
            |row: usize| first_result.wrapping_add(row * self.output_stride).cast::<[S::f32s; VECTORS]>();
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        match self.bias {
            Some(bias) => sums = [*bias; ROWS],
            // SAFETY: the caller's promise.
            None => (0..ROWS).for_each(|row| sums[row] = unsafe { result(row).read_unaligned() }),
        }
        if STREAMED {
            for row in ROWS..2 * ROWS {
                for line in (0..VECTORS * S::F32_LANES).step_by(LINE) {
                    prefetch::<LEVEL_1>(result(row).cast::<f32>().wrapping_add(line));
                }
            }
        }
        macro_rules! update {
            ($position:expr, $weights:expr) => {
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    let operand = unsafe { *first_operand.add(row * self.input_stride + $position) };
                    let operand = simd.splat_f32s(operand);
                    for (sum, &weight) in sums.iter_mut().zip($weights) {
                        *sum = simd.mul_add_e_f32s(operand, weight, *sum);
                    }
                }
            };
        }
        let (turns, last) = self.weights.as_chunks::<UNROLL>();
        for (index, turn) in turns.iter().enumerate() {
            if STREAMED {
                // A line lasts for four turns, in which these two reach eight rows.
                let next =
                    first_operand.wrapping_add((ROWS + index % 4) * self.input_stride + UNROLL * index);
                prefetch::<LEVEL_1>(next);
                prefetch::<LEVEL_1>(next.wrapping_add(4 * self.input_stride));
            }
            for (step, weights) in turn.iter().enumerate() {
                update!(UNROLL * index + step, weights);
            }
        }
        for (index, weights) in last.iter().enumerate() {
            update!(UNROLL * turns.len() + index, weights);
        }
        finish(simd, sums.as_flattened_mut(), self.relu);
        for (row, sums) in sums.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { result(row).write_unaligned(sums) };
        }
        *operands = first_operand.wrapping_add(ROWS * self.input_stride);
        *results = result(ROWS).cast();
    }
}
