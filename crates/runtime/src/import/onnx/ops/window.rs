//! How the window of a convolution or of a pooling slides along each axis of an image.

use super::{Builder, Call, lengths};
use crate::base::limits::MAX_WIDTH;
use crate::base::{Result, bail};
use crate::ir::Window;

/// The axes of the batch and of the channels come before those of the image.
pub(super) const FIRST_AXIS: usize = 2;

/// A node's attributes for one axis of an image.
#[derive(Clone, Copy)]
pub(super) struct ImageAxis {
    pub length: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: Padding,
}

/// The attributes `auto_pad` and `pads`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Explicit([usize; 2]),
    Valid,
    SameUpper,
    SameLower,
}

impl ImageAxis {
    /// The distance from the first value that the window covers to just past the last.
    pub fn span(self) -> usize {
        (self.size - 1) * self.dilation + 1
    }
}

impl Padding {
    /// Divides `total` between the start of an axis and its end.
    pub fn split(self, total: usize) -> [usize; 2] {
        let (less, more) = (total / 2, total.div_ceil(2));
        if self == Self::SameUpper { [less, more] } else { [more, less] }
    }
}

/// An attribute with `count` lengths, each of which is `least` by default.
pub(super) fn per_axis(c: &Call, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let is_in_range = |n: &i64| (least as i64..=MAX_WIDTH as i64).contains(n);
    match c.node.ints(name)? {
        list if list.is_empty() => Ok(vec![least; count]),
        list if list.len() != count => bail!(Format, "its {name} {list:?} should have the length {count}"),
        list if list.iter().all(is_in_range) => lengths(&list),
        list => bail!(Format, "its {name} {list:?} should be from {least} to {MAX_WIDTH}"),
    }
}

/// Reads the attributes for each axis of the image in the first operand, given the sizes of the window.
pub(super) fn image_axes(c: &Call, sizes: &[usize]) -> Result<Vec<ImageAxis>> {
    let (x, rank) = (c.at(0)?, sizes.len());
    if rank == 0 || x.shape.len() != FIRST_AXIS + rank {
        bail!(Format, "a window of shape {sizes:?} does not fit the shape {:?}", x.shape);
    }
    let (strides, dilations) = (per_axis(c, "strides", rank, 1)?, per_axis(c, "dilations", rank, 1)?);
    let (pads, mode) = (per_axis(c, "pads", 2 * rank, 0)?, c.node.text("auto_pad", "NOTSET")?);
    let read = |axis: usize| {
        let (length, size) = (x.shape[FIRST_AXIS + axis], sizes[axis]);
        if !(1..=MAX_WIDTH).contains(&size) || x.len() == 0 {
            bail!(Format, "a window of {size} values cannot slide along the shape {:?}", x.shape);
        }
        let padding = match mode {
            "NOTSET" | "" => Padding::Explicit([pads[axis], pads[rank + axis]]),
            _ if pads.iter().any(|&pad| pad > 0) => bail!(Format, "it has both pads and auto_pad"),
            "VALID" => Padding::Valid,
            "SAME_UPPER" => Padding::SameUpper,
            "SAME_LOWER" => Padding::SameLower,
            _ => bail!(Format, "the auto_pad '{mode}' is unknown"),
        };
        Ok(ImageAxis { length, size, stride: strides[axis], dilation: dilations[axis], padding })
    };
    (0..rank).map(read).collect()
}

/// The window along each axis of the first operand. With `rounds_up`, a last place may overhang.
pub(super) fn windows(b: &Builder, c: &Call, sizes: &[usize], rounds_up: bool) -> Result<Vec<Window>> {
    let window = |(position, axis): (usize, ImageAxis)| {
        let (ImageAxis { length, size, stride, dilation, padding }, span) = (axis, axis.span());
        let [before, after] = match padding {
            Padding::Explicit(pads) => pads,
            Padding::Valid => [0, 0],
            // A stride longer than the window needs no padding, and as in TensorFlow, nothing is cropped.
            same => same.split(((length.div_ceil(stride) - 1) * stride + span).saturating_sub(length)),
        };
        let window = Window { length, size, stride, dilation, padding: [before, after], places: length };
        // JAX pools over every axis, with a window that leaves the rows as they are.
        if window.is_identity() {
            return Ok(window);
        }
        b.keep_rows_apart(c.at(0)?, &[position])?;
        // A place that would start in the padding after the image does not count.
        let room = (length + before + after + if rounds_up { stride - 1 } else { 0 }).checked_sub(span);
        let Some(room) = room else {
            bail!(Format, "its window spans {span} values, but the axis has {length}")
        };
        let places = room / stride + usize::from(!rounds_up || room / stride * stride < length + before);
        if padding == Padding::Valid && (places - 1) * stride + span > length {
            bail!(Format, "libraries disagree on ceil_mode with auto_pad; export with explicit pads");
        }
        Ok(Window { places, ..window })
    };
    (FIRST_AXIS..).zip(image_axes(c, sizes)?).map(window).collect()
}
