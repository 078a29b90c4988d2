//! The matrix kernel: a block of results is held in registers while it takes one rank-1 update per input.
//!
//! Weights are packed once into panels a few vectors wide, in the order in which they are read. Rows are read
//! where they lie. Each result starts at its bias and adds its products in input order whatever block it falls
//! in, which is why a row's result does not depend on its batch or its position.

use pulp::{Simd, WithSimd};

use super::Tile;
use super::aligned::{Aligned, LINE};
use super::isa::{Isa, prefetch};
use super::math::Math;
use crate::graph::Linear;

/// A tile of rows that is a multiple of this leaves no block of any shape partly empty.
pub(super) const ROW_MULTIPLE: usize = 24;

/// The weights, in f32, that every row of a tile is run against before the next ones are read.
const SLAB: usize = 8 * 1024;

pub(super) struct PackedLinear {
    /// Panel after panel; within one, input after input.
    weights: Aligned,
    bias: Aligned,
    /// The width of each panel, in vectors.
    panels: Vec<usize>,
    inputs: usize,
    lanes: usize,
}

impl PackedLinear {
    pub fn new(isa: Isa, linear: &Linear) -> Self {
        let (lanes, registers) = isa.lanes_and_registers();
        let (inputs, outputs) = (linear.inputs(), linear.outputs());
        let vectors = outputs.div_ceil(lanes);
        // Equal panels, rather than full ones and a thin remainder: 2 to 4 vectors, or 2 to 3 with 16 registers.
        let count = if registers >= 32 { vectors.div_ceil(4) } else { (vectors / 2).max(1) };
        let panels: Vec<usize> = (0..count).map(|panel| (vectors + panel) / count).collect();

        let mut weights = Aligned::zeroed(vectors * lanes * inputs);
        let mut rest = &mut weights[..];
        let mut sources = linear.weights.chunks_exact(inputs);
        for width in panels.iter().map(|vectors| vectors * lanes) {
            let panel = rest.split_off_mut(..width * inputs).unwrap_or_default();
            let sources: Vec<&[f32]> = sources.by_ref().take(width).collect();
            for (input, packed) in panel.chunks_exact_mut(width).enumerate() {
                packed.iter_mut().zip(&sources).for_each(|(weight, source)| *weight = source[input]);
            }
        }
        let mut bias = Aligned::zeroed(vectors * lanes);
        bias[..outputs].copy_from_slice(&linear.bias);
        Self { weights, bias, panels, inputs, lanes }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.weights[..]) + size_of_val(&self.bias[..])
    }
}

/// Memory that will be needed soon, fetched a line at a time from inside the arithmetic so that it costs no wait.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    next: *const f32,
    end: *const f32,
}

impl Lookahead {
    pub fn of(values: &[f32]) -> Self {
        let range = values.as_ptr_range();
        Self { next: range.start, end: range.end }
    }

    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        let end = self.end.min(self.next.wrapping_add(lines * LINE));
        while self.next < end {
            prefetch(self.next);
            self.next = self.next.wrapping_add(LINE);
        }
    }
}

pub(super) struct MatrixProduct<'a> {
    pub layer: &'a PackedLinear,
    pub input: Tile<'a>,
    pub output: &'a mut [f32],
    pub output_stride: usize,
    /// ReLU is cheap enough to apply in registers.
    pub relu: bool,
    pub next_rows: &'a mut Lookahead,
}

impl WithSimd for MatrixProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (layer, input) = (self.layer, self.input);
        // The unchecked accesses in `block` rest on these.
        assert_eq!(layer.lanes, S::F32_LANES);
        assert!(input.rows > 0 && input.values.len() >= (input.rows - 1) * input.stride + layer.inputs);
        assert!(
            self.output_stride >= layer.bias.len() && self.output.len() >= input.rows * self.output_stride
        );

        let mut column = 0;
        for &vectors in &layer.panels {
            match (vectors, S::REGISTER_COUNT >= 32) {
                (1, _) => self.panel::<S, 8, 1>(simd, column),
                (2, false) => self.panel::<S, 6, 2>(simd, column),
                (_, false) => self.panel::<S, 4, 3>(simd, column),
                (2, true) => self.panel::<S, 8, 2>(simd, column),
                (3, true) => self.panel::<S, 8, 3>(simd, column),
                (_, true) => self.panel::<S, 6, 4>(simd, column),
            }
            column += vectors * S::F32_LANES;
        }
    }
}

impl MatrixProduct<'_> {
    /// Computes `VECTORS` vectors of outputs from `column` on, for every row.
    #[inline(always)]
    fn panel<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, column: usize) {
        let layer = self.layer;
        let width = VECTORS * S::F32_LANES;
        let depth = layer.inputs.div_ceil(layer.inputs.div_ceil(SLAB / width));
        let blocks = self.input.rows.div_ceil(ROWS);
        for start in (0..layer.inputs).step_by(depth) {
            let rest = &layer.weights[column * layer.inputs + start * width..];
            let (slab, later) = rest.split_at(depth.min(layer.inputs - start) * width);
            let mut next_slab = Lookahead::of(if layer.weights.len() > 16 * SLAB {
                &later[..later.len().min(SLAB)]
            } else {
                &[]
            });
            let lines = (SLAB / LINE).div_ceil(blocks);
            for row in (0..self.input.rows).step_by(ROWS) {
                next_slab.fetch(lines);
                self.next_rows.fetch(ROWS);
                self.block::<S, ROWS, VECTORS>(simd, row, column, start, slab);
            }
        }
    }

    /// Adds the products of `slab`, whose first input is `start`, to one block of results.
    #[inline(always)]
    fn block<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        column: usize,
        start: usize,
        slab: &[f32],
    ) {
        let (slab, _) = S::as_simd_f32s(slab).0.as_chunks::<VECTORS>();
        let bias = &self.layer.bias[column..][..VECTORS * S::F32_LANES];
        let (inputs, outputs) = (self.input.values.as_ptr(), self.output.as_mut_ptr());
        let mut operands = [inputs; ROWS];
        let mut results = [outputs.cast::<[S::f32s; VECTORS]>(); ROWS];
        for i in 0..ROWS {
            // Past the end of the tile, the last row is simply computed again.
            let row = (first_row + i).min(self.input.rows - 1);
            operands[i] = inputs.wrapping_add(row * self.input.stride + start);
            results[i] = outputs.wrapping_add(row * self.output_stride + column).cast();
        }

        let mut sums = [S::as_simd_f32s(bias).0.as_chunks::<VECTORS>().0[0]; ROWS];
        if start > 0 {
            for i in 0..ROWS {
                // SAFETY: the row is in the tile, and the panel ends within the bias, which an output row holds.
                sums[i] = unsafe { results[i].read_unaligned() };
            }
        }
        for (position, weights) in slab.iter().enumerate() {
            for i in 0..ROWS {
                // SAFETY: the row is in the tile, and `start + slab.len()` is at most the layer's inputs.
                let operand = simd.splat_f32s(unsafe { *operands[i].add(position) });
                for (sum, &weight) in sums[i].iter_mut().zip(weights) {
                    *sum = simd.mul_add_e_f32s(operand, weight, *sum);
                }
            }
        }
        if self.relu && start + slab.len() == self.layer.inputs {
            for sum in sums.as_flattened_mut() {
                *sum = Math(simd).relu(*sum);
            }
        }
        for i in 0..ROWS {
            // SAFETY: as for the read above.
            unsafe { results[i].write_unaligned(sums[i]) };
        }
    }
}
