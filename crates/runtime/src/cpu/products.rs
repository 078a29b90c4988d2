//! The products of many vectors with the rows of one matrix.

use super::linear::{MatrixProduct, ROW_MULTIPLE, Residence};
use super::lookahead::Lookahead;
use super::{Cpu, Tile};
use crate::base::aligned::{Aligned, LINE};
use crate::ir::{Linear, PackedLinear};

const TILE_ROWS: usize = 4 * ROW_MULTIPLE;

/// A matrix that is packed for the kernel.
pub(crate) struct Matrix {
    cpu: Cpu,
    packed: PackedLinear,
}

impl Matrix {
    /// `values` has one or more rows of `width`.
    pub fn new(cpu: Cpu, values: &[f32], width: usize) -> Self {
        let linear = Linear::new(values.to_vec(), values.len() / width);
        Self { cpu, packed: PackedLinear::new(cpu.registers(), &linear) }
    }

    /// Calls `visit` with the position of each of `vectors`, and its product with every row.
    #[inline(always)]
    pub fn for_each_product(&self, vectors: &[f32], mut visit: impl FnMut(usize, &[f32])) {
        let (width, outputs) = (self.packed.inputs, self.packed.outputs);
        let stride = outputs.next_multiple_of(LINE);
        let mut products = Aligned::zeroed(TILE_ROWS.min(vectors.len() / width) * stride);
        for (first, values) in (0..).step_by(TILE_ROWS).zip(vectors.chunks(TILE_ROWS * width)) {
            let rows = values.len() / width;
            self.cpu.isa.run(MatrixProduct {
                layer: &self.packed,
                input: Tile { values, rows, stride: width },
                output: &mut products,
                output_stride: stride,
                relu: false,
                next_rows: &mut Lookahead::default(),
                residence: Residence::Cached,
            });
            for row in 0..rows {
                visit(first + row, &products[row * stride..][..outputs]);
            }
        }
    }
}
