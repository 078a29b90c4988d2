//! Transposed convolutions, written as ordinary ones.
//!
//! Along an axis, input `i` and cell `k` of the window add to position `i * stride + k * dilation`. The positions with one
//! remainder by the stride are a *phase*. They all use the same cells, so a phase is a convolution of stride 1 with those
//! cells. The phases are then interleaved, and the padding is cropped. So no zeros are inserted between the inputs.

use std::ops::Range;

use super::convolution::{apply_filters, groups, window_sizes, wrong_channels};
use super::window::{FIRST_AXIS, ImageAxis, Padding, image_axes, per_axis};
use super::{Builder, Call, Lower, Value};
use crate::base::limits::MAX_WIDTH;
use crate::base::{Result, bail};
use crate::ir::Window;

pub(super) fn find(operator: &str) -> Option<Lower> {
    (operator == "ConvTranspose").then_some(convolve_transposed)
}

fn convolve_transposed(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, filters, groups, sizes) = (c.at(0)?, c.at(1)?, groups(c)?, window_sizes(c)?);
    let axes = image_axes(c, sizes)?;
    let (inputs, outputs, rank) = (filters.shape[0], filters.shape[1], axes.len());
    if inputs != x.shape[1] || !inputs.is_multiple_of(groups) {
        return wrong_channels(c);
    }
    if rank > 2 {
        bail!(Format, "it slides along {rank} axes; only one or two are supported");
    }
    // The phases multiply weights with padding, which would turn an infinity into NaN.
    if b.data(filters).is_some_and(|weights| weights.singles().iter().any(|weight| !weight.is_finite())) {
        bail!(Format, "one of its weights is infinite or NaN");
    }
    b.keep_rows_apart(x, &Vec::from_iter(1..x.shape.len()))?;
    let kept = kept_positions(c, &axes)?;
    let strides = Vec::from_iter(axes.iter().map(|axis| axis.stride));
    let filters = filters.with_shape([&[groups, inputs / groups, outputs], sizes].concat())?;

    let mut phases = Vec::new();
    for number in 0..strides.iter().product() {
        let (mut walks, mut windows) = (b.walks(&filters)?, Vec::new());
        walks.swap(1, 2);
        for (at, &axis) in axes.iter().enumerate() {
            let remainder = number / strides[at + 1..].iter().product::<usize>() % axis.stride;
            let (cells, window) = phase(axis, remainder, kept[at].end.div_ceil(axis.stride));
            walks[3 + at].1 = cells;
            windows.push(window);
        }
        let own = b.walk(&filters, &walks)?;
        let own = own.with_shape([&[groups * outputs], &own.shape[2..]].concat())?;
        phases.push(apply_filters(b, c, x, &own, &windows)?);
    }

    // For a signal, the axes [phase, batch, channel, place] become [batch, channel, place, phase], and the last two merge.
    let mut shape = phases[0].shape.clone();
    let stacked = b.concat(&Vec::from_iter(&phases), 0)?.with_shape([&strides[..], &shape].concat())?;
    let order = [rank, rank + 1].into_iter().chain((0..rank).flat_map(|at| [rank + FIRST_AXIS + at, at]));
    shape[FIRST_AXIS..].iter_mut().zip(&strides).for_each(|(length, stride)| *length *= stride);
    let whole = b.transpose(&stacked, &Vec::from_iter(order))?.with_shape(shape)?;
    let mut walks = b.walks(&whole)?;
    walks[FIRST_AXIS..].iter_mut().zip(kept).for_each(|(walk, kept)| walk.1 = kept.collect());
    Ok(Value { row_axis: x.row_axis, ..b.walk(&whole, &walks)? })
}

/// The positions along each axis that remain when the padding is cropped. Those that no input reaches hold the bias.
fn kept_positions(c: &Call, axes: &[ImageAxis]) -> Result<Vec<Range<usize>>> {
    let extra = per_axis(c, "output_padding", axes.len(), 0)?;
    let has_shape = !c.node.ints("output_shape")?.is_empty();
    let shape = per_axis(c, "output_shape", axes.len(), 1)?;
    let kept = |(at, axis): (usize, &ImageAxis)| {
        let whole = (axis.length - 1) * axis.stride + axis.span() + extra[at];
        let centred = |length: usize| {
            let [start, _] = axis.padding.split(whole.saturating_sub(length));
            start..start + length
        };
        let kept = match axis.padding {
            _ if has_shape => centred(shape[at]),
            Padding::Explicit([before, after]) => before..whole.saturating_sub(after),
            Padding::Valid => 0..whole,
            // The standard lengthens the result, and ONNX Runtime does not.
            _ if whole < axis.length * axis.stride => {
                bail!(
                    Format,
                    "libraries disagree on auto_pad with a stride longer than the window; export with explicit pads"
                )
            }
            Padding::SameUpper | Padding::SameLower => centred(axis.length * axis.stride),
        };
        if kept.is_empty() {
            bail!(Format, "its pads leave nothing of an axis of {whole} values");
        }
        if kept.end > MAX_WIDTH {
            bail!(Limit, "an axis of its result has {} values; the limit is {MAX_WIDTH}", kept.end);
        }
        Ok(kept)
    };
    axes.iter().enumerate().map(kept).collect()
}

/// The cells that reach the first `places` positions with this remainder, in the order of their inputs, and their window.
fn phase(axis: ImageAxis, remainder: usize, places: usize) -> (Vec<usize>, Window) {
    let ImageAxis { length, size, stride, dilation, .. } = axis;
    let cells = Vec::from_iter((0..size).rev().filter(|cell| cell * dilation % stride == remainder));
    // How far a cell's input lies before the place.
    let lag = |cell: usize| cell * dilation / stride;
    let (before, dilation) = match cells[..] {
        // No input reaches this phase, so its window covers only padding, and gives the bias.
        [] => (places, 1),
        [only] => (lag(only), 1),
        [first, second, ..] => (lag(first), lag(first) - lag(second)),
    };
    let cells = if cells.is_empty() { vec![0] } else { cells };
    let after = (places + (cells.len() - 1) * dilation).saturating_sub(before + length);
    let window = Window { length, size: cells.len(), stride: 1, dilation, padding: [before, after], places };
    (cells, window)
}
