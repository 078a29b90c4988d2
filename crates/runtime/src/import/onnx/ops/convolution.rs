//! Convolutions along one axis or two.

use super::window::windows;
use super::{Builder, Call, Lower, Value, lengths};
use crate::base::{Result, bail};
use crate::ir::{Activation, Convolution, ElementType, Linear, Op, Window};

/// What preparing a group's filters takes from the room for tensors.
const GROUP_ROOM: usize = 1024;
/// The height of a signal.
const ONE_ROW: Window = Window { length: 1, size: 1, stride: 1, dilation: 1, padding: [0; 2], places: 1 };

pub(super) fn find(operator: &str) -> Option<Lower> {
    (operator == "Conv").then_some(convolve)
}

fn convolve(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let filters = c.at(1)?;
    let windows = windows(b, c, window_sizes(c)?, false)?;
    apply_filters(b, c, filters, &windows)
}

/// The sizes of the window, from the filters in the second operand.
pub(super) fn window_sizes<'c>(c: &'c Call) -> Result<&'c [usize]> {
    let (shape, declared) = (&c.at(1)?.shape, lengths(&c.node.ints("kernel_shape")?)?);
    let ([(1..), (1..), sizes @ ..], 3..=4) = (&shape[..], shape.len()) else {
        bail!(Format, "its filters have the shape {shape:?}; only those of one or two axes are supported");
    };
    if !declared.is_empty() && declared != sizes {
        bail!(Format, "filters of shape {shape:?} do not fit the kernel_shape {declared:?}");
    }
    Ok(sizes)
}

pub(super) fn groups(c: &Call) -> Result<usize> {
    Ok(lengths(&[c.node.int("group", 1)?])?[0])
}

/// The error for filters whose channels are not those of the image or of the bias.
pub(super) fn wrong_channels(c: &Call) -> Result<Value> {
    let (x, filters, groups) = (&c.at(0)?.shape, &c.at(1)?.shape, groups(c)?);
    bail!(Format, "filters of shape {filters:?} in {groups} groups do not fit the shape {x:?}, or the bias")
}

/// Convolves the node's image with `filters`, whose axes are the outputs, a group's inputs and the window. Adds its bias.
pub(super) fn apply_filters(b: &mut Builder, c: &Call, filters: &Value, windows: &[Window]) -> Result<Value> {
    let (x, groups, outputs, inputs) = (c.at(0)?, groups(c)?, filters.shape[0], filters.shape[1]);
    let fits = inputs.checked_mul(groups) == Some(x.shape[1]) && outputs.is_multiple_of(groups);
    if !fits || c.optional(2).is_some_and(|bias| bias.len() != outputs) {
        return wrong_channels(c);
    }
    b.keep_rows_apart(x, &[1])?;
    let shape = [vec![x.shape[0], outputs], windows.iter().map(|window| window.places).collect()].concat();
    // A multiply-add is much cheaper than a stored value.
    let multiply_adds =
        shape.iter().fold(filters.len() / outputs, |product, &length| product.saturating_mul(length));
    b.spend((multiply_adds / 64).saturating_add(filters.len() + groups * GROUP_ROOM))?;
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
    let windows = if let [down, across] = windows[..] { [down, across] } else { [ONE_ROW, windows[0]] };
    let x = b.cast(x, ElementType::F32)?;
    b.push(Op::Conv(Convolution { windows, groups }.into()), &[&x], ElementType::F32, shape)
}
