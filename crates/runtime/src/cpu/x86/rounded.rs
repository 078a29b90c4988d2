//! Chooses the kernel for a linear layer that may round.

use std::sync::Arc;

use super::bf16::Bf16Linear;
use super::fixed_point::{FixedPointLinear, Integers};
use super::{Avx512Bf16, Vnni};
use crate::base::Precision;
use crate::base::aligned::Aligned;
use crate::cpu::isa::Isa;
use crate::cpu::linear::MatrixProduct;
use crate::cpu::{Cpu, Tile};
use crate::ir::{AnyLinear, PackedLinear};

/// What a layer's inputs and weights are rounded to.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Rounding {
    Bf16(Avx512Bf16),
    FixedPoint(Integers),
}

impl Rounding {
    /// The fastest that the precision allows, or `None` if that is f32. In a small layer, rounding the inputs would take
    /// longer than it saves.
    pub fn choose(cpu: Cpu, linear: AnyLinear, follows_relu: bool) -> Option<Self> {
        let (avx2, avx512) = (cpu.isa.avx2().filter(|_| cpu.precision != Precision::F32)?, cpu.isa.avx512());
        let has = |inputs, outputs| linear.inputs() >= inputs && linear.outputs() >= outputs;
        let fits_integers = |outputs| has(96, outputs) && linear.is_finite();
        if cpu.precision == Precision::Int8 && fits_integers(64) {
            // Bytes on AVX2 are no faster than f32 on AVX-512.
            let bytes =
                avx512.map_or(Some(Integers::Bytes(avx2)), |own| Vnni::detect(own).map(Integers::VnniBytes));
            return bytes.map(Self::FixedPoint);
        }
        match avx512 {
            Some(avx512) => Avx512Bf16::detect(avx512).filter(|_| has(16, 17)).map(Self::Bf16),
            // Skipping ReLU's zeros in f32 gains as much.
            None => (fits_integers(128) && !follows_relu).then_some(Self::FixedPoint(Integers::Shorts(avx2))),
        }
    }

    /// The working values that a row of this many inputs needs.
    pub fn scratch_per_row(self, inputs: usize) -> usize {
        match self {
            Self::Bf16(_) => Bf16Linear::scratch_per_row(inputs),
            Self::FixedPoint(integers) => FixedPointLinear::scratch_per_row(integers, inputs),
        }
    }
}

pub(in crate::cpu) enum RoundedLinear {
    Bf16(Bf16Linear),
    /// With the weights in f32, for the rows that integers cannot hold.
    FixedPoint(Box<FixedPointLinear>, Arc<PackedLinear>),
}

impl RoundedLinear {
    pub fn new(isa: Isa, rounding: Rounding, linear: AnyLinear, reads_features: bool) -> Self {
        match rounding {
            Rounding::Bf16(proof) => Self::Bf16(Bf16Linear::new(proof, &linear.plain())),
            Rounding::FixedPoint(integers) => Self::FixedPoint(
                FixedPointLinear::new(integers, &linear.plain(), reads_features).into(),
                linear.packed(isa.registers()),
            ),
        }
    }

    /// The instruction set and the type of its arithmetic.
    pub fn kernel(&self) -> &'static str {
        match self {
            Self::Bf16(_) => "avx512 bf16",
            Self::FixedPoint(layer, _) => match layer.integers() {
                Integers::Bytes(_) => "avx2 int8",
                Integers::Shorts(_) => "avx2 int16",
                Integers::VnniBytes(_) => "avx512 int8",
            },
        }
    }

    /// The size of its rounded weights, and of those in f32.
    pub fn bytes(&self) -> (usize, usize) {
        match self {
            Self::Bf16(layer) => (layer.bytes(), 0),
            Self::FixedPoint(layer, exact) => (layer.bytes(), exact.bytes()),
        }
    }
}

impl MatrixProduct<'_, '_, RoundedLinear> {
    /// `scratch` has room for whole blocks of rows.
    pub fn run(mut self, isa: Isa, scratch: &mut [f32]) {
        let (rounded, exact) = match self.layer {
            RoundedLinear::Bf16(layer) => return self.with(layer).run(scratch),
            RoundedLinear::FixedPoint(rounded, exact) => (&**rounded, &**exact),
        };
        self.with(rounded).run(scratch);
        let (input, stride) = (self.input, self.output_stride);
        let left_out = Vec::from_iter((0..input.rows).filter(|&row| rounded.is_left_out(scratch, row)));
        if left_out.len() == input.rows {
            self.with(exact).run(isa);
        } else if !left_out.is_empty() {
            // They are copied together, so that the weights are read once for all of them.
            let rows = Vec::from_iter(
                left_out.iter().map(|row| &input.values[row * input.stride..][..exact.inputs]),
            )
            .concat();
            let mut results = Aligned::zeroed(left_out.len() * stride);
            let input = Tile { values: &rows, rows: left_out.len(), stride: exact.inputs };
            MatrixProduct { input, output: &mut results, ..self.with(exact) }.run(isa);
            for (row, results) in left_out.iter().zip(results.chunks_exact(stride)) {
                self.output[row * stride..][..stride].copy_from_slice(results);
            }
        }
    }
}
