//! Multiplies rows of integers with panels of them, on AVX2.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::Range;

use super::rows::{quantize, round};
use super::{FixedPointLinear, SLAB, TURN};
use crate::base::aligned::LINE;
use crate::cpu::linear::MatrixProduct;
use crate::cpu::x86::words::ROWS;

/// The outputs of a panel, which are two vectors.
pub(super) const PANEL: usize = 16;

/// A value for each row of a block and each output of a panel.
type Block<T> = [[T; 2]; ROWS];

/// Rounds the rows into `scratch`, as integers of `BYTES` bytes, and runs every panel over them.
#[target_feature(enable = "avx2,fma")]
pub(super) fn multiply<const BYTES: usize>(product: MatrixProduct<FixedPointLinear>, scratch: &mut [f32]) {
    let MatrixProduct { layer, input, output, output_stride, relu, next_rows, .. } = product;
    quantize(layer, input, scratch, |values, scales, to| round::<BYTES>(layer, values, scales, to));
    let (panels, row_stride, scales_start, rows) =
        (&layer.panels, layer.scratch_stride(), layer.scales_start(), input.rows);
    let floor = _mm256_set1_ps(if relu { 0.0 } else { f32::NEG_INFINITY });
    let (mut sums, mut totals) = ([[_mm256_setzero_si256(); 2]; ROWS], [[floor; 2]; ROWS]);
    for (column, weights, mut next_panel) in panels.layout.panels(&panels.weights) {
        let lines = (weights.len() / LINE).div_ceil(rows.div_ceil(ROWS));
        let bias: [__m256; 2] = bytemuck::cast_slice(&panels.bias[column..])[0];
        let weights: &[[__m256i; 2]] = bytemuck::cast_slice(weights);
        let scales: &[[[__m256; 2]; 2]] = bytemuck::cast_slice(panels.scales_from(column));
        assert!(
            weights.len().is_multiple_of(TURN / 4)
                && weights.len() <= scales_start
                && scales_start < row_stride
        );
        for first in (0..rows).step_by(ROWS) {
            let block = &scratch[first * row_stride..][..ROWS * row_stride];
            if (1..=ROWS).all(|row| block[row * row_stride - 1] != 0.0) {
                continue;
            }
            next_panel.fetch(lines);
            next_rows.fetch(ROWS);
            totals.fill(bias);
            for (slab, (weights, [scales, weight_sums])) in
                weights.chunks(SLAB * BYTES / 4).zip(scales).enumerate()
            {
                // SAFETY: by the assertion, each row of the block has a word for each of the panel's weights.
                unsafe {
                    add_products::<BYTES>(
                        weights,
                        block.as_ptr().add(slab * SLAB * BYTES / 4),
                        row_stride,
                        &mut sums,
                    )
                };
                for (row, (totals, sums)) in totals.iter_mut().zip(&sums).enumerate() {
                    let numbers = &block[row * row_stride + scales_start + 2 * slab..][..2];
                    let (scale, offset) = (_mm256_set1_ps(numbers[0]), _mm256_set1_ps(numbers[1]));
                    for half in 0..2 {
                        let mut product = _mm256_mul_ps(_mm256_cvtepi32_ps(sums[half]), scales[half]);
                        product = _mm256_fmadd_ps(product, scale, totals[half]);
                        totals[half] = if BYTES == 1 {
                            _mm256_fmadd_ps(weight_sums[half], offset, product)
                        } else {
                            product
                        };
                    }
                }
            }
            for (row, totals) in (first..rows).zip(&totals) {
                let floored: [f32; PANEL] =
                    bytemuck::cast([_mm256_max_ps(floor, totals[0]), _mm256_max_ps(floor, totals[1])]);
                output[row * output_stride + column..][..PANEL].copy_from_slice(&floored);
            }
        }
    }
}

/// Sets `sums` to the products of one slab.
///
/// It is written in assembly because the compiler regroups additions of integers, and then runs out of registers.
/// Registers 0 to 11 hold the block, 12 and 13 four bytes of weights for each output, and 14 four bytes of one row.
///
/// # Safety
/// `weights` is a whole number of turns, and not empty. Each of six rows of `operands`, which lie `stride` apart, has
/// a word for each of `weights`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn add_products<const BYTES: usize>(
    weights: &[[__m256i; 2]],
    operands: *const f32,
    stride: usize,
    sums: &mut Block<__m256i>,
) {
    macro_rules! row {
        ($address:literal, $first:literal, $second:literal) => {
            concat!(
                "vpbroadcastd ymm14, [",
                $address,
                " + 4 * \\step]\n",
                ".if {bytes} == 2\n",
                "vpmaddwd ymm15, ymm14, ymm12; vpaddd ",
                $first,
                ", ",
                $first,
                ", ymm15\n",
                "vpmaddwd ymm15, ymm14, ymm13; vpaddd ",
                $second,
                ", ",
                $second,
                ", ymm15\n",
                ".elseif \\step == 0\n",
                "vpmaddubsw ",
                $first,
                ", ymm14, ymm12; vpmaddubsw ",
                $second,
                ", ymm14, ymm13\n",
                ".else\n",
                "vpmaddubsw ymm15, ymm14, ymm12; vpaddw ",
                $first,
                ", ",
                $first,
                ", ymm15\n",
                "vpmaddubsw ymm15, ymm14, ymm13; vpaddw ",
                $second,
                ", ",
                $second,
                ", ymm15\n",
                ".endif"
            )
        };
    }
    macro_rules! each_sum {
        ($when:literal, $instructions:literal) => {
            concat!(".if ", $when, "\n.irp n, 0,1,2,3,4,5,6,7,8,9,10,11\n", $instructions, "\n.endr\n.endif")
        };
    }
    let Range { start, end } = weights.as_ptr_range();
    // SAFETY: it reads only what the caller has promised, writes only `sums`, and names every register that it changes.
    unsafe {
        asm!(
            each_sum!("1", r"vpxor xmm\n, xmm\n, xmm\n"),
            each_sum!("{bytes} == 1", r"vmovdqa [{sums} + 32 * \n], ymm\n"),
            ".p2align 5",
            "2:",
            ".irp step, 0,1,2,3",
            r"vmovdqa ymm12, [{weights} + 64 * \step]; vmovdqa ymm13, [{weights} + 64 * \step + 32]",
            row!("{upper}", "ymm0", "ymm1"),
            row!("{upper} + {stride}", "ymm2", "ymm3"),
            row!("{upper} + 2 * {stride}", "ymm4", "ymm5"),
            row!("{lower}", "ymm6", "ymm7"),
            row!("{lower} + {stride}", "ymm8", "ymm9"),
            row!("{lower} + 2 * {stride}", "ymm10", "ymm11"),
            ".endr",
            // Sums of bytes have filled their 16 bits, so they are widened and added to those in memory.
            each_sum!("{bytes} == 1", r"vpmaddwd ymm\n, ymm\n, [{ones}]; vpaddd ymm\n, ymm\n, [{sums} + 32 * \n]; vmovdqa [{sums} + 32 * \n], ymm\n"),
            "add {upper}, 16; add {lower}, 16; add {weights}, 256",
            "cmp {weights}, {end}; jb 2b",
            each_sum!("{bytes} == 2", r"vmovdqa [{sums} + 32 * \n], ymm\n"),
            bytes = const BYTES,
            weights = inout(reg) start => _,
            end = in(reg) end,
            upper = inout(reg) operands => _,
            lower = inout(reg) operands.wrapping_add(3 * stride) => _,
            stride = in(reg) stride * size_of::<f32>(),
            sums = in(reg) sums,
            ones = in(reg) &[1i16; 16],
            out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _, out("ymm4") _, out("ymm5") _,
            out("ymm6") _, out("ymm7") _, out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _,
            out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
            options(nostack)
        );
    }
}
