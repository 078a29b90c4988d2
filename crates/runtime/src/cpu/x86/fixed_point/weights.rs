//! Rounds a layer's weights to integers, and lays them out in the order in which the kernel reads them.

use super::{Integers, SLAB, TURN, avx2};
use crate::base::aligned::{Aligned, LINE};
use crate::cpu::x86::words::{Layout, WIDE_PANEL};
use crate::ir::Linear;

/// The kernel for AVX2 adds eight products of bytes in 16 bits. So those weights of one sign may add up to 32767 / 127, less
/// what rounding adds to them.
const MOST_IN_A_LANE: f32 = 258.0 - 4.0;

pub(super) struct Panels {
    pub layout: Layout,
    pub weights: Aligned,
    /// For each panel and slab, each output's scale, and then the sum of each output's weights.
    pub scales: Aligned,
    pub bias: Aligned,
}

/// The root mean square of each input's weights.
pub(super) fn input_scales(linear: &Linear) -> Aligned {
    let mut squares = vec![0.0; linear.inputs()];
    for weights in linear.weights.chunks_exact(linear.inputs()) {
        squares.iter_mut().zip(weights).for_each(|(sum, &weight)| *sum += f64::from(weight).powi(2));
    }
    let mut scales = Aligned::zeroed(linear.inputs().next_multiple_of(SLAB));
    scales
        .iter_mut()
        .zip(squares)
        .for_each(|(scale, sum)| *scale = (sum / linear.outputs() as f64).sqrt() as f32);
    scales
}

impl Panels {
    pub fn new(integers: Integers, linear: &Linear, input_scales: &[f32]) -> Self {
        let (inputs, outputs, size) =
            (linear.inputs(), linear.outputs().next_multiple_of(LINE), integers.bytes());
        let panel = if let Integers::VnniBytes(_) = integers { WIDE_PANEL } else { avx2::PANEL };
        let layout = Layout { outputs, panel, words: inputs.next_multiple_of(TURN) * size / 4 };
        let of_scales = Layout { words: 2 * inputs.div_ceil(SLAB), ..layout };
        let [mut weights, mut scales, mut bias] =
            [layout.len(), of_scales.len(), outputs].map(Aligned::zeroed);
        bias[..linear.outputs()].copy_from_slice(&linear.bias);
        for (output, own) in linear.weights.chunks_exact(inputs).enumerate() {
            let (mut words, mut numbers) =
                (layout.of_output(&mut weights, output), of_scales.of_output(&mut scales, output));
            for (own, input_scales) in own.chunks(SLAB).zip(input_scales.chunks(SLAB)) {
                let mut scaled = [0.0; SLAB];
                for ((to, weight), &scale) in scaled.iter_mut().zip(own).zip(input_scales) {
                    *to = if scale == 0.0 { 0.0 } else { weight / scale };
                }
                let scale = scale_of(integers, &scaled);
                let shorts = scaled.map(|weight| (weight / scale + 0.5f32.copysign(weight)) as i16);
                let bytes = shorts.map(|weight| weight as u8);
                let rounded: &[u8] = if size == 1 { &bytes } else { bytemuck::cast_slice(&shorts) };
                rounded
                    .as_chunks()
                    .0
                    .iter()
                    .zip(&mut words)
                    .for_each(|(&from, to)| *to = f32::from_ne_bytes(from));
                let sum: i32 = shorts.into_iter().map(i32::from).sum();
                [scale, scale * sum as f32].into_iter().zip(&mut numbers).for_each(|(from, to)| *to = from);
            }
        }
        Self { layout, weights, scales, bias }
    }

    /// The scales of the panel that starts at this output, and of the later panels.
    pub fn scales_from(&self, column: usize) -> &[f32] {
        &self.scales[column * (self.scales.len() / self.layout.outputs)..]
    }

    pub fn bytes(&self) -> usize {
        (self.weights.len() + self.scales.len() + self.bias.len()) * size_of::<f32>()
    }
}

/// The smallest step at which no sum of the kernel can overflow.
fn scale_of(integers: Integers, weights: &[f32; SLAB]) -> f32 {
    let largest = weights.iter().fold(0.0f32, |largest, weight| largest.max(weight.abs()));
    let mut scale = (largest / integers.largest_weight()).max(f32::MIN_POSITIVE);
    for turn in weights.chunks_exact(TURN).filter(|_| matches!(integers, Integers::Bytes(_))) {
        // A lane of 16 bits takes the first two or the last two of every four inputs.
        for first in [0, 2] {
            let lane = turn.chunks_exact(4).flat_map(|four| &four[first..first + 2]);
            let (above, below) =
                lane.fold((0.0, 0.0), |(above, below), w| (above + w.max(0.0), below - w.min(0.0)));
            scale = scale.max(f32::max(above, below) / MOST_IN_A_LANE);
        }
    }
    scale
}
