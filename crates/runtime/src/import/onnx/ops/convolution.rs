//! Convolutions along one axis or two.

use super::window::{FIRST_AXIS, windows};
use super::{Builder, Call, Lower, Value, lengths};
use crate::base::{Result, bail};
use crate::ir::{Activation, Convolution, ElementType, Linear, Op, Window};

/// What preparing a group's filters takes from the room for tensors.
const GROUP_ROOM: usize = 1024;
/// What each cell of the window takes from the room for tensors, for the kernel's list of the values to copy.
const CELL_ROOM: usize = 256;
/// The height of a signal.
const ONE_ROW: Window = Window { length: 1, size: 1, stride: 1, dilation: 1, padding: [0; 2], places: 1 };

pub(super) fn find(operator: &str) -> Option<Lower> {
    (operator == "Conv").then_some(convolve)
}

fn convolve(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, filters) = (c.at(0)?, c.at(1)?);
    let windows = windows(b, c, window_sizes(c)?, false)?;
    b.keep_rows_apart(x, &[1])?;
    if windows.len() <= 2 {
        return apply_filters(b, c, x, filters, &windows);
    }
    // JAX exports average pooling as a Conv over every axis. The axes that its window leaves unchanged join the batch.
    let is_unchanged = |&axis: &usize| windows[axis - FIRST_AXIS].is_identity();
    let (unchanged, sliding): (Vec<_>, Vec<_>) = (FIRST_AXIS..x.shape.len()).partition(is_unchanged);
    let image_shape = |shape: &[usize]| Vec::from_iter([1].iter().chain(&sliding).map(|&axis| shape[axis]));
    let order = [&[0], &unchanged[..], &[1], &sliding].concat();
    let moved = b.transpose(x, &order)?;
    let batch = &moved.shape[..=unchanged.len()];
    let images = moved.with_shape([vec![batch.iter().product()], image_shape(&x.shape)].concat())?;
    let filters = filters.with_shape([vec![filters.shape[0]], image_shape(&filters.shape)].concat())?;
    let windows = Vec::from_iter(sliding.iter().map(|axis| windows[axis - FIRST_AXIS]));
    let result = apply_filters(b, c, &images, &filters, &windows)?;
    let result = result.with_shape([batch, &result.shape[1..]].concat())?;
    Ok(Value { row_axis: x.row_axis, ..b.transpose_back(&result, &order)? })
}

/// The sizes of the window, from the filters in the second operand.
pub(super) fn window_sizes<'c>(c: &'c Call) -> Result<&'c [usize]> {
    let (shape, declared) = (&c.at(1)?.shape, lengths(&c.node.ints("kernel_shape")?)?);
    let [(1..), (1..), sizes @ ..] = &shape[..] else {
        bail!(Format, "its filters have the shape {shape:?}")
    };
    if !declared.is_empty() && declared != sizes {
        bail!(Format, "filters of shape {shape:?} do not fit the kernel_shape {declared:?}");
    }
    Ok(sizes)
}

pub(super) fn groups(c: &Call) -> Result<usize> {
    Ok(lengths(&[c.node.int("group", 1)?])?[0])
}

/// The error for filters whose channels are not those of the image.
pub(super) fn wrong_channels(c: &Call) -> Result<Value> {
    let (x, filters, groups) = (&c.at(0)?.shape, &c.at(1)?.shape, groups(c)?);
    bail!(Format, "filters of shape {filters:?} in {groups} groups do not fit the shape {x:?}")
}

/// Convolves `x` with `filters`, whose axes are the outputs, a group's inputs and the window. Adds the node's bias.
pub(super) fn apply_filters(
    b: &mut Builder,
    c: &Call,
    x: &Value,
    filters: &Value,
    windows: &[Window],
) -> Result<Value> {
    let (groups, outputs, inputs) = (groups(c)?, filters.shape[0], filters.shape[1]);
    if inputs.checked_mul(groups) != Some(x.shape[1]) || !outputs.is_multiple_of(groups) {
        return wrong_channels(c);
    }
    if let Some(bias) = c.optional(2).filter(|bias| bias.len() != outputs) {
        bail!(Format, "its bias has {} values for {outputs} channels", bias.len());
    }
    let pair = match *windows {
        [] => [ONE_ROW; 2],
        [across] => [ONE_ROW, across],
        [down, across] => [down, across],
        _ => bail!(Format, "it slides along {} axes; only one or two are supported", windows.len()),
    };
    let shape = [vec![x.shape[0], outputs], windows.iter().map(|window| window.places).collect()].concat();
    // A multiply-add is much cheaper than a stored value.
    let multiply_adds =
        shape.iter().fold(filters.len() / outputs, |product, &length| product.saturating_mul(length));
    let preparing = filters.len() + groups * GROUP_ROOM + pair[0].size * pair[1].size * CELL_ROOM;
    b.spend((multiply_adds / 64).saturating_add(preparing))?;
    let known = |x: &Value| match b.data(x) {
        Some(data) if x.kind == ElementType::F32 => Ok(data.singles()),
        _ => bail!(Format, "its filters and its bias must be constants of 32 bits or fewer"),
    };
    let (weights, bias) = (known(filters)?, c.optional(2).map_or(Ok(vec![0.0; outputs].into()), known)?);
    let layer = |(weights, bias): (&[f32], &[f32])| {
        Linear { weights: weights.to_vec(), bias: bias.to_vec(), activation: Activation::Identity }.into()
    };
    let groups =
        weights.chunks(weights.len() / groups).zip(bias.chunks(outputs / groups)).map(layer).collect();
    let x = b.cast(x, ElementType::F32)?;
    b.push(
        Op::Conv(Convolution { windows: pair, groups, relu: false }.into()),
        &[&x],
        ElementType::F32,
        shape,
    )
}
