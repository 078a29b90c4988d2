//! A convolution, as the product of its filters with the values under the window, for a block of places at a time.
//!
//! The places lie across the lanes, so the operands are runs of the image's rows, and the results are runs of a channel.

use pulp::{Simd, WithSimd};

use super::CpuNeeds;
use super::isa::Isa;
use super::panels::{Panels, block_rows, block_shape};
use crate::base::aligned::{Aligned, LINE};
use crate::ir::{Convolution, Window};

pub(super) struct Filters {
    isa: Isa,
    windows: [Window; 2],
    groups: Vec<Panels>,
    /// Of one group.
    inputs: usize,
    outputs: usize,
}

/// What one cell of the window covers, at some neighbouring places of a block.
struct Run {
    /// Where it goes among the operands of a channel.
    to: usize,
    length: usize,
    /// Where it starts in a channel, or `None` for padding.
    from: Option<usize>,
}

impl Filters {
    pub fn new(isa: Isa, Convolution { windows, groups }: &Convolution) -> Self {
        let (inputs, outputs) = (groups[0].inputs(), groups[0].outputs());
        let groups = groups.iter().map(|layer| Panels::new(isa, layer)).collect();
        Self { isa, windows: *windows, groups, inputs, outputs }
    }

    pub fn convolve(&self, images: &[f32]) -> Vec<f32> {
        self.isa.run(Convolve { filters: self, images })
    }

    /// For rows of `width` results.
    pub fn needs(&self, width: usize) -> CpuNeeds {
        let values = (self.inputs + self.outputs) * block_rows(self.isa);
        CpuNeeds {
            bytes: self.groups.iter().map(Panels::bytes).sum(),
            work_per_row: 2 * self.inputs * width,
            ..CpuNeeds::buffers(values * size_of::<f32>())
        }
    }

    /// Lists the runs of the block of places from `first` on, in the order of their operands.
    fn find_runs(&self, first: usize, block: usize, runs: &mut Vec<Run>) {
        let [down, across] = self.windows;
        let end = (first + block).min(down.places * across.places);
        runs.clear();
        for cell in 0..down.size * across.size {
            let (below, beside) = (cell / across.size * down.dilation, cell % across.size * across.dilation);
            // The places of a row at which this cell is within the image.
            let [left, right] = [0, across.length]
                .map(|edge| (across.padding[0] + edge).saturating_sub(beside).div_ceil(across.stride));
            let mut place = first;
            while place < end {
                let (row, column) = (place / across.places, place % across.places);
                let edge = [left, right].into_iter().find(|&edge| edge > column).unwrap_or(across.places);
                let length = (edge.min(across.places) - column).min(end - place);
                let cell_at = down
                    .within(row * down.stride + below)
                    .zip(across.within(column * across.stride + beside));
                let from = cell_at.map(|(y, x)| y * across.length + x);
                runs.push(Run { to: cell * block + place - first, length, from });
                place += length;
            }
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
        match block_shape(S::REGISTER_COUNT).0 {
            3 => self.run::<S, 3>(simd),
            _ => self.run::<S, 2>(simd),
        }
    }
}

impl Convolve<'_> {
    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize>(self, simd: S) -> Vec<f32> {
        let Self { filters, images } = self;
        let &Filters { windows: [down, across], ref groups, inputs, outputs, .. } = filters;
        let (area, places, cells) =
            (down.length * across.length, down.places * across.places, down.size * across.size);
        let (block, channels) = (VECTORS * S::F32_LANES, inputs / cells);
        let mut results = vec![0.0; images.len() / (channels * area) * outputs * places];
        let (mut operands, mut products) =
            (Aligned::zeroed(inputs * block + LINE), Aligned::zeroed(outputs * block));
        let (operands, products, mut runs) = (&mut operands[..], &mut products[..], Vec::new());
        for first in (0..places).step_by(block) {
            filters.find_runs(first, block, &mut runs);
            let targets = results.chunks_exact_mut(outputs * places).zip(groups.iter().cycle());
            for (image, (result, panels)) in targets.enumerate() {
                for channel in 0..channels {
                    let (from, to) = (
                        &images[(image * channels + channel) * area..],
                        &mut operands[channel * cells * block..],
                    );
                    for run in &runs {
                        run.copy(from, across.stride, to);
                    }
                }
                let operands = &S::as_simd_f32s(operands).0.as_chunks::<VECTORS>().0[..inputs];
                panels.multiply(
                    simd,
                    operands,
                    false,
                    S::as_mut_simd_f32s(products).0.as_chunks_mut().0,
                    || {},
                );
                for (channel, products) in result.chunks_exact_mut(places).zip(products.chunks_exact(block)) {
                    match channel.get_mut(first..first + block) {
                        Some(whole) => whole.copy_from_slice(products),
                        None => channel[first..].copy_from_slice(&products[..places - first]),
                    }
                }
            }
        }
        results
    }
}

impl Run {
    /// It may write up to a cache line too much, which the next run overwrites, or which no result depends on.
    #[inline(always)]
    fn copy(&self, channel: &[f32], stride: usize, operands: &mut [f32]) {
        let to = &mut operands[self.to..];
        let Some(from) = self.from.map(|from| &channel[from..]) else { return to[..self.length].fill(0.0) };
        if stride == 1 && from.len() >= self.length + LINE {
            for start in (0..self.length).step_by(LINE) {
                to[start..][..LINE].copy_from_slice(&from[start..][..LINE]);
            }
        } else {
            to[..self.length]
                .iter_mut()
                .zip(from.iter().step_by(stride))
                .for_each(|(to, &value)| *to = value);
        }
    }
}
