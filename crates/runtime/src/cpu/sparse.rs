//! A matrix product that skips the zeros among its inputs, as ReLU and one-hot encodings make them.
//!
//! One row's results for a group of panels are held in registers, and each input that is not zero adds its weights to
//! them. The other products are added in the dense kernel's order, so the results are equal, and either may take any tile.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Tile;
use super::isa::Isa;
use super::linear::{CACHED_WEIGHTS, MatrixProduct, finish};
use super::lookahead::Lookahead;
use crate::base::aligned::LINE;
use crate::ir::panel_of;

/// All rows go through a slab of inputs before the next. The slab has at most this many, which is the bits of a mask.
const MOST_INPUTS: usize = 64;
/// The weights of a slab for one group, which fill three quarters of a small level 1 cache.
const SLAB_WEIGHTS: usize = 6 << 10;
/// The rows whose masks are found at once.
const MOST_ROWS: usize = 192;
/// The rows whose zeros are counted to choose the kernel.
const SAMPLED_ROWS: usize = 4;
/// With fewer rows, the dense kernel has too few sums to keep the processor busy, so this one is faster with no zeros.
const FEW_ROWS: usize = 4;
/// Each addition waits for the one before it, so a group takes at least as long as this many vectors.
const BUSY_VECTORS: usize = 8;
/// The time of a product here, over its time in the dense kernel.
const RELATIVE_TIME: f32 = 1.6;

/// Computes `product` if this kernel is the faster one for its rows. Returns whether it did.
pub(super) fn multiply(isa: Isa, product: &mut MatrixProduct) -> bool {
    let (layer, input) = (product.layer, product.input);
    // Zero times an infinite weight is NaN, which skipping would lose.
    let (Some(avx2), true, Some(&(4..))) = (isa.avx2(), layer.is_finite, layer.groups.iter().min()) else {
        return false;
    };
    product.check_bounds();
    let slabs = |depth: usize| {
        (0..layer.inputs).step_by(depth).map(move |start| start..layer.inputs.min(start + depth))
    };
    if input.rows >= FEW_ROWS {
        let (sample, mut masks) =
            (Tile { stride: input.rows / SAMPLED_ROWS * input.stride, ..input }, [0; SAMPLED_ROWS]);
        let nonzeros = slabs(MOST_INPUTS).map(|inputs| {
            avx2.find_nonzeros(sample, inputs, &mut masks);
            masks.iter().map(|mask| mask.count_ones()).sum::<u32>()
        });
        let share = nonzeros.sum::<u32>() as f32 / (SAMPLED_ROWS * layer.inputs) as f32;
        let vectors: usize = layer.groups.iter().map(|&vectors| vectors.max(BUSY_VECTORS)).sum();
        if RELATIVE_TIME * share * (vectors * layer.registers.lanes) as f32 > layer.bias.len() as f32 {
            return false;
        }
    }
    let widest = layer.groups.iter().max().map_or(1, |vectors| vectors * layer.registers.lanes);
    let depth = (SLAB_WEIGHTS / widest / 8 * 8).min(MOST_INPUTS);
    let mut masks = [0; MOST_ROWS];
    for first in (0..input.rows).step_by(MOST_ROWS) {
        let masks = &mut masks[..MOST_ROWS.min(input.rows - first)];
        for inputs in slabs(depth) {
            avx2.find_nonzeros(
                Tile { values: &input.values[first * input.stride..], ..input },
                inputs.clone(),
                masks,
            );
            let mut column = 0;
            for &vectors in &layer.groups {
                macro_rules! run {
                    ($($vectors:literal)*) => {
                        match vectors {
                            $($vectors => isa.run(Pass::<$vectors> { product, inputs: inputs.clone(), column, first, masks }),)*
                            _ => unreachable!("a group of panels has {vectors} vectors"),
                        }
                    };
                }
                run!(4 5 6 7 8 9 10 11 12);
                column += vectors * layer.registers.lanes;
            }
        }
    }
    true
}

/// One slab of one group of panels, on its way over the rows from `first` on.
struct Pass<'a, 'b, 'next, const VECTORS: usize> {
    product: &'a mut MatrixProduct<'b, 'next>,
    inputs: Range<usize>,
    column: usize,
    first: usize,
    masks: &'a [u64],
}

impl<const VECTORS: usize> WithSimd for Pass<'_, '_, '_, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { product, inputs: Range { start, end }, column, first, masks } = self;
        let (layer, input, lanes) = (product.layer, product.input, S::F32_LANES);
        assert_eq!(layer.registers.lanes, lanes);
        let panels = const {
            let (mut panels, mut vector) = ([(0, 0); VECTORS], 0);
            while vector < VECTORS {
                panels[vector] = panel_of(vector, VECTORS, S::REGISTER_COUNT);
                vector += 1;
            }
            panels
        };
        let weights =
            S::as_simd_f32s(&layer.weights[column * layer.inputs..][..VECTORS * lanes * layer.inputs]).0;
        let slabs =
            panels.map(|(first, width)| weights.as_ptr().wrapping_add(first * layer.inputs + start * width));
        let bias: &[S::f32s; VECTORS] = &S::as_simd_f32s(&layer.bias[column..]).0.as_chunks().0[0];
        // The next pass is over the same inputs of the next group, or else over the next inputs of the first.
        let (next_column, next_start) = if column + VECTORS * lanes < layer.bias.len() {
            (column + VECTORS * lanes, start)
        } else {
            (0, end)
        };
        let next =
            layer.weights.get(next_column * layer.inputs..).filter(|_| layer.weights.len() > CACHED_WEIGHTS);
        let share = (end - start) * lanes;
        let next_slabs: [&[f32]; VECTORS] = std::array::from_fn(|vector| {
            let (first, width) = panels[vector];
            let at = (first * layer.inputs + next_start * width) * lanes + (vector - first) * share;
            next.and_then(|next| next.get(at..at + share)).unwrap_or_default()
        });
        let mut next_slab = Lookahead::of_each(if next.is_some() { &next_slabs } else { &[] });
        let lines = ((end - start) * VECTORS * lanes / LINE).div_ceil(masks.len()) + 1;
        let (mut next_rows, relu) = (*product.next_rows, product.relu && end == layer.inputs);
        for (&mask, row) in masks.iter().zip(first..) {
            next_slab.fetch(lines);
            next_rows.fetch(2);
            let operands = &input.values[row * input.stride..][start..end];
            let results = &mut product.output[row * product.output_stride + column..][..VECTORS * lanes];
            let results: &mut [S::f32s; VECTORS] = &mut S::as_mut_simd_f32s(results).0.as_chunks_mut().0[0];
            let (mut sums, mut mask) = (if start == 0 { *bias } else { *results }, mask);
            while mask != 0 {
                let position = mask.trailing_zeros() as usize;
                mask &= mask - 1;
                // SAFETY: the mask has a bit only for each of the operands.
                let operand = simd.splat_f32s(unsafe { *operands.get_unchecked(position) });
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let (first, width) = panels[vector];
                    // SAFETY: the panel is within `weights`, and has `width` vectors for each input.
                    let weight = unsafe { *slabs[first].add(position * width + vector - first) };
                    *sum = simd.mul_add_e_f32s(operand, weight, *sum);
                }
            }
            finish(simd, &mut sums, relu);
            *results = sums;
        }
        *product.next_rows = next_rows;
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::base::aligned::Aligned;
    use crate::cpu::linear::Residence;
    use crate::ir::Linear;
    use crate::ir::PackedLinear;

    /// Whether zeros were skipped, and the bits of the results, which the dense kernel gives if it `is_forced`.
    fn results(isa: Isa, linear: &Linear, values: &[f32], is_forced: bool) -> (bool, Vec<u32>) {
        let (layer, rows) = (&PackedLinear::new(isa.registers(), linear), values.len() / linear.inputs());
        let (input, output_stride) =
            (Tile { values, rows, stride: linear.inputs() }, linear.outputs().next_multiple_of(LINE));
        let (mut output, next_rows) = (Aligned::zeroed(rows * output_stride), &mut Lookahead::default());
        let product = MatrixProduct {
            layer,
            input,
            output: &mut output,
            output_stride,
            relu: rows % 2 == 0,
            residence: Residence::Cached,
            next_rows,
        };
        let has_skipped = if is_forced {
            isa.run(product);
            false
        } else {
            product.run(isa)
        };
        (
            has_skipped,
            output.iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect(),
        )
    }

    #[test]
    fn skipping_zeros_changes_no_bit() {
        let mut random = StdRng::seed_from_u64(1);
        for isa in Isa::available() {
            for outputs in (49..400).step_by(8).chain([1024]) {
                let (inputs, rows) = (random.random_range(60..200), random.random_range(1..210));
                let mut values = |count, share| -> Vec<f32> {
                    (0..count)
                        .map(|_| if random.random_bool(share) { random.random_range(-1.0..1.0) } else { 0.0 })
                        .collect()
                };
                let mut linear = Linear {
                    bias: values(outputs, 1.0),
                    ..Linear::new(values(inputs * outputs, 1.0), outputs)
                };
                let mut sparse = values(rows * inputs, 0.1);
                sparse[inputs - 1] = [f32::NAN, f32::INFINITY, -0.0][rows % 3];
                // The first result is a product that underflows to a negative zero.
                sparse[..inputs - 1].fill(0.0);
                (sparse[0], linear.weights[0], linear.bias[0]) = (1e-30, -1e-30, 0.0);
                let (_, expected) = results(isa, &linear, &sparse, true);
                assert!(
                    results(isa, &linear, &sparse, false) == (isa.avx2().is_some(), expected),
                    "{outputs} on {isa:?}"
                );

                assert!(!results(isa, &linear, &values(8 * inputs, 1.0), false).0);
                linear.weights[0] = f32::INFINITY;
                assert!(!results(isa, &linear, &sparse, false).0);
            }
        }
    }
}
