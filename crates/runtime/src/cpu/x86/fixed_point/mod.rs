//! Matrix products in integers of 8 or 16 bits, for the precisions `int8` and `bf16`.
//!
//! Each input is first scaled by the size of its weights, so that it stands for its share of the result. Then every
//! slab of 128 inputs has a scale of its own in each row, and so have its weights for each output. Products within a
//! slab are added exactly, and the slabs are added in f32. So no row's result depends on another row.
//!
//! A row that integers cannot hold is computed in f32: one with a value that is not finite, or with a few values that
//! would wipe out the rest.
//!
//! AVX2 has no instructions for bf16, and 16-bit integers are as fast as those would be. A slab's largest value is at
//! most 11.3 times its root mean square, so with 13 bits the slab's error is no more than in bf16.

mod avx2;
mod rows;
mod vnni;
mod weights;

use self::weights::Panels;
use super::words::row_stride;
use super::{Avx2, Vnni};
use crate::base::aligned::Aligned;
use crate::cpu::linear::MatrixProduct;
use crate::ir::Linear;

/// The inputs that share a scale.
const SLAB: usize = 128;
/// The inputs of one turn of the kernel. A layer is padded to a multiple of this.
const TURN: usize = 16;

/// The type that inputs and weights are rounded to, with the instructions that multiply them.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu) enum Integers {
    /// Inputs from 0 to 127 with a zero point, and weights from -127 to 127.
    Bytes(Avx2),
    /// The same, with inputs up to 255.
    VnniBytes(Vnni),
    /// Both from -4095 to 4095, so that a slab's sum fits 32 bits.
    Shorts(Avx2),
}

impl Integers {
    fn bytes(self) -> usize {
        if let Self::Shorts(_) = self { 2 } else { 1 }
    }

    fn largest_weight(self) -> f32 {
        if let Self::Shorts(_) = self { 4095.0 } else { 127.0 }
    }

    fn largest_input(self) -> f32 {
        if let Self::VnniBytes(_) = self { 255.0 } else { self.largest_weight() }
    }
}

pub(in crate::cpu) struct FixedPointLinear {
    integers: Integers,
    /// What each input is multiplied by. It is padded with zeros to whole slabs.
    input_scales: Aligned,
    inputs: usize,
    /// A value below this share of its slab's largest counts as wiped out.
    smallest_share: f32,
    panels: Panels,
}

impl FixedPointLinear {
    /// The weights must be finite. A layer that `reads_features` gives up on a row sooner: there, a large value is a
    /// matter of units, whereas training has made a hidden layer's large values the ones that count.
    pub fn new(integers: Integers, linear: &Linear, reads_features: bool) -> Self {
        let input_scales = weights::input_scales(linear);
        let smallest_share = if reads_features { 1.0 / 32.0 } else { 1.0 / 4096.0 };
        let panels = Panels::new(integers, linear, &input_scales);
        Self { integers, input_scales, inputs: linear.inputs(), smallest_share, panels }
    }

    /// The working values that a row of this many inputs needs: its integers, two numbers for each slab, and a flag.
    pub fn scratch_per_row(integers: Integers, inputs: usize) -> usize {
        row_stride(inputs.div_ceil(SLAB) * (SLAB * integers.bytes() / size_of::<f32>() + 2) + 1)
    }

    pub fn integers(&self) -> Integers {
        self.integers
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.input_scales[..]) + self.panels.bytes()
    }

    /// Whether the last product found that integers cannot hold this row.
    pub fn is_left_out(&self, scratch: &[f32], row: usize) -> bool {
        scratch[(row + 1) * self.scratch_stride() - 1] != 0.0
    }

    fn scratch_stride(&self) -> usize {
        Self::scratch_per_row(self.integers, self.inputs)
    }

    /// Where a row's scales and offsets start in its scratch space, after its integers.
    fn scales_start(&self) -> usize {
        self.input_scales.len() * self.integers.bytes() / size_of::<f32>()
    }
}

impl MatrixProduct<'_, '_, FixedPointLinear> {
    /// The rows that [`is_left_out`](FixedPointLinear::is_left_out) then names have no results yet. `scratch` has room
    /// for whole blocks of rows.
    pub fn run(self, scratch: &mut [f32]) {
        // SAFETY: the integers prove their instructions.
        unsafe {
            match self.layer.integers {
                Integers::Bytes(_) => avx2::multiply::<1>(self, scratch),
                Integers::Shorts(_) => avx2::multiply::<2>(self, scratch),
                Integers::VnniBytes(_) => vnni::multiply(self, scratch),
            }
        }
    }
}
