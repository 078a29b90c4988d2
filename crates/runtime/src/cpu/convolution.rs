//! A convolution, as the product of its filters with the values under the window, for a block of places at a time.
//!
//! The places lie across the lanes, so the operands are runs of [`Patches`], and the results are runs of a channel.

use pulp::{Simd, WithSimd};

use super::CpuNeeds;
use super::isa::Isa;
use super::panels::{Panels, block_rows, block_shape};
use super::patches::Patches;
use crate::base::aligned::{Aligned, LINE};
use crate::ir::{Convolution, Window};

/// The operands to aim for in a band of places, which then stay in the level 2 cache.
const BAND_VALUES: usize = 1 << 16;

pub(super) struct Filters {
    isa: Isa,
    windows: [Window; 2],
    groups: Vec<Panels>,
    relu: bool,
    patches: Patches,
    /// Of one group.
    channels: usize,
    outputs: usize,
    /// Where the operands for each weight of a filter start, among a group's patches.
    starts: Vec<usize>,
}

impl Filters {
    pub fn new(isa: Isa, &Convolution { windows, ref groups, relu }: &Convolution) -> Self {
        let (inputs, outputs, [down, across]) = (groups[0].inputs(), groups[0].outputs(), windows);
        let (block, channels) = (block_rows(isa), inputs / (down.size * across.size));
        let blocks = (BAND_VALUES / inputs / block).clamp(1, (down.places * across.places).div_ceil(block));
        let patches = Patches::new(windows, blocks * block);
        let starts = (0..channels)
            .flat_map(|channel| {
                patches.cell_starts.iter().map(move |cell| channel * patches.channel_len + cell)
            })
            .collect();
        let groups = groups.iter().map(|layer| Panels::new(isa, layer)).collect();
        Self { isa, windows, groups, relu, patches, channels, outputs, starts }
    }

    pub fn convolve(&self, images: &[f32]) -> Vec<f32> {
        self.isa.run(Convolve { filters: self, images })
    }

    /// For rows of `width` results.
    pub fn needs(&self, width: usize) -> CpuNeeds {
        let values = self.channels * self.patches.channel_len + self.outputs * block_rows(self.isa);
        CpuNeeds {
            bytes: self.groups.iter().map(Panels::bytes).sum::<usize>() + size_of_val(&self.starts[..]),
            work_per_row: 2 * self.starts.len() * width,
            ..CpuNeeds::buffers(values * size_of::<f32>())
        }
    }
}

struct Convolve<'a> {
    filters: &'a Filters,
    images: &'a [f32],
}

impl WithSimd for Convolve<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let Self { filters, images } = self;
        let &Filters { windows: [down, across], ref groups, ref patches, channels, outputs, .. } = filters;
        let (area, places) = (down.length * across.length, down.places * across.places);
        let most_vectors = block_shape(S::REGISTER_COUNT).0;
        let block = most_vectors * S::F32_LANES;
        let mut results = vec![0.0; images.len() / (channels * area) * outputs * places];
        let (mut strips, mut products) =
            (Aligned::zeroed(channels * patches.channel_len + LINE), Aligned::zeroed(outputs * block));
        let (strips, products, mut runs) = (&mut strips[..], &mut products[..], Vec::new());
        for band in (0..places).step_by(patches.band) {
            patches.find_runs(band, &mut runs);
            let targets = results.chunks_exact_mut(outputs * places).zip(groups.iter().cycle());
            for (image, (result, panels)) in targets.enumerate() {
                for channel in 0..channels {
                    let from = &images[(image * channels + channel) * area..];
                    patches.copy(&runs, from, &mut strips[channel * patches.channel_len..]);
                }
                for first in (band..places.min(band + patches.band)).step_by(block) {
                    let block = Block { filters, panels, strips: &strips[first - band..], first, places };
                    match (places - first).div_ceil(S::F32_LANES).min(most_vectors) {
                        1 => block.run::<S, 1>(simd, products, result),
                        2 => block.run::<S, 2>(simd, products, result),
                        _ => block.run::<S, 3>(simd, products, result),
                    }
                }
            }
        }
        results
    }
}

/// A few vectors of places of one group, from `first` on.
struct Block<'a> {
    filters: &'a Filters,
    panels: &'a Panels,
    strips: &'a [f32],
    first: usize,
    places: usize,
}

impl Block<'_> {
    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize>(self, simd: S, products: &mut [f32], result: &mut [f32]) {
        let (Self { filters, panels, strips, first, places }, block) = (self, VECTORS * S::F32_LANES);
        let operands = filters.starts.iter().map(
            #[inline(always)]
            |&start| {
                let mut vectors = [simd.splat_f32s(0.0); VECTORS];
                bytemuck::cast_slice_mut(&mut vectors).copy_from_slice(&strips[start..start + block]);
                vectors
            },
        );
        let sums = S::as_mut_simd_f32s(products).0.as_chunks_mut::<VECTORS>().0;
        panels.multiply(simd, operands, filters.relu, sums, || {});
        for (channel, products) in result.chunks_exact_mut(places).zip(products.chunks_exact(block)) {
            match channel.get_mut(first..first + block) {
                Some(whole) => whole.copy_from_slice(products),
                None => channel[first..].copy_from_slice(&products[..places - first]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::ir::{Activation, Linear};

    fn window(random: &mut SmallRng, longest: usize) -> Window {
        let [size, stride, before, after] = [1..5, 1..4, 0..4, 0..4].map(|range| random.random_range(range));
        let dilation = [1, 1, 2, 3, 70][random.random_range(0..5)];
        let length = random.random_range(1..=longest);
        let places = (length + before + after).saturating_sub((size - 1) * dilation + 1) / stride + 1;
        Window { length, size, stride, dilation, padding: [before, after], places }
    }

    /// The definition, one result at a time.
    fn direct(
        Convolution { windows: [down, across], groups, relu }: &Convolution,
        images: &[f32],
    ) -> Vec<f32> {
        let (area, cells) = (down.length * across.length, down.size * across.size);
        let mut results = Vec::new();
        for (image, layer) in images.chunks(groups[0].inputs() / cells * area).zip(groups.iter().cycle()) {
            for (filter, &bias) in layer.weights.chunks(layer.inputs()).zip(&layer.bias) {
                for place in 0..down.places * across.places {
                    let term = |(at, weight): (usize, &f32)| {
                        let y =
                            place / across.places * down.stride + at % cells / across.size * down.dilation;
                        let x = place % across.places * across.stride + at % across.size * across.dilation;
                        Some(
                            weight
                                * image[at / cells * area
                                    + down.within(y)? * across.length
                                    + across.within(x)?],
                        )
                    };
                    let sum = bias + filter.iter().enumerate().filter_map(term).sum::<f32>();
                    results.push(if *relu && sum < 0.0 { 0.0 } else { sum });
                }
            }
        }
        results
    }

    /// The values are small integers, so the sums are exact in any order.
    #[test]
    fn every_instruction_set_follows_the_definition() {
        let (mut random, mut with_several_bands) = (SmallRng::seed_from_u64(0), 0);
        for case in 0..200 {
            let windows =
                [[1, 400], [24, 24], [150, 2]][case % 3].map(|longest| window(&mut random, longest));
            let ([down, across], outputs) = (windows, random.random_range(1..12));
            let (channels, groups) = ([1, 3, 100][random.random_range(0..3)], random.random_range(1..3));
            let mut values =
                |count| Vec::from_iter((0..count).map(|_| f32::from(random.random_range(-4i8..5))));
            let mut images = values(2 * groups * channels * down.length * across.length);
            images[0] = f32::NAN;
            let layer = |_| {
                let weights = values(outputs * channels * down.size * across.size);
                Linear { weights, bias: values(outputs), activation: Activation::Identity }.into()
            };
            let convolution =
                Convolution { windows, groups: (0..groups).map(layer).collect(), relu: case % 2 == 0 };
            let expected = direct(&convolution, &images);
            for isa in Isa::available() {
                let filters = Filters::new(isa, &convolution);
                with_several_bands += usize::from(filters.patches.band < down.places * across.places);
                let numbers = |all: &[f32]| Vec::from_iter(all.iter().map(|&x| (!x.is_nan()).then_some(x)));
                assert_eq!(
                    numbers(&filters.convolve(&images)),
                    numbers(&expected),
                    "{windows:?} on {}",
                    isa.name()
                );
            }
        }
        assert!(with_several_bands > 0);
    }
}
