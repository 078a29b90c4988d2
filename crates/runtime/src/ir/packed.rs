//! A linear layer whose weights lie in the order in which a matrix kernel reads them.
//!
//! A text model's graph has its layers in this form, so that the graph and the kernel share one copy of the weights.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::{Activation, Linear};
use crate::base::aligned::Aligned;

/// The vector registers of an instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// The number of f32 in each.
    pub lanes: usize,
    /// How many there are.
    pub count: usize,
}

/// A [`Linear`] layer, cut into panels that are a few vectors of outputs wide. It equals only itself.
pub struct PackedLinear {
    /// Panel after panel; within one, input after input.
    pub(crate) weights: Aligned,
    /// Padded with zeros to whole vectors.
    pub(crate) bias: Aligned,
    /// The width of each panel, in vectors.
    pub(crate) panels: Vec<usize>,
    /// The width of each group of panels, in vectors. The kernel that skips zeros holds a row of a group in registers.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(crate) groups: Vec<usize>,
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    pub(crate) activation: Activation,
    pub(crate) registers: Registers,
    pub(crate) is_finite: bool,
}

impl PackedLinear {
    /// Packs `linear` for a kernel that has these registers.
    pub fn new(registers: Registers, linear: &Linear) -> Self {
        let Registers { lanes, count } = registers;
        let (inputs, outputs) = (linear.inputs(), linear.outputs());
        let vectors = outputs.div_ceil(lanes);
        let groups = groups(vectors, count);
        let panels_of = |&group: &usize| {
            let panels = (0..group).map(move |vector| (vector, panel_of(vector, group, count)));
            panels.filter_map(|(vector, (first, width))| (vector == first).then_some(width))
        };
        let panels: Vec<usize> = groups.iter().flat_map(panels_of).collect();

        let mut weights = Aligned::zeroed(vectors * lanes * inputs);
        let mut rest = &mut weights[..];
        let mut sources = linear.weights.chunks_exact(inputs);
        for width in panels.iter().map(|vectors| vectors * lanes) {
            let panel = rest.split_off_mut(..width * inputs).unwrap_or_default();
            let sources: Vec<&[f32]> = sources.by_ref().take(width).collect();
            for (input, packed) in panel.chunks_exact_mut(width).enumerate() {
                packed.iter_mut().zip(&sources).for_each(|(weight, source)| *weight = source[input]);
            }
        }
        let mut bias = Aligned::zeroed(vectors * lanes);
        bias[..outputs].copy_from_slice(&linear.bias);
        let (activation, is_finite) = (linear.activation, linear.is_finite());
        Self { weights, bias, panels, groups, inputs, outputs, activation, registers, is_finite }
    }

    fn unpacked(&self) -> Linear {
        let (mut weights, mut rest) = (Vec::with_capacity(self.inputs * self.outputs), &self.weights[..]);
        let mut outputs = 0..self.outputs;
        for width in self.panels.iter().map(|vectors| vectors * self.registers.lanes) {
            let panel = rest.split_off(..width * self.inputs).unwrap_or_default();
            for (column, _) in (0..width).zip(&mut outputs) {
                weights.extend(panel.chunks_exact(width).map(|of_input| of_input[column]));
            }
        }
        Linear { weights, bias: self.bias[..self.outputs].to_vec(), activation: self.activation }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.weights[..]) + size_of_val(&self.bias[..])
    }
}

impl PartialEq for PackedLinear {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for PackedLinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedLinear({}x{}, {})", self.inputs, self.outputs, self.activation)
    }
}

/// A linear layer of a graph, in either form.
#[derive(Clone, Copy)]
pub(crate) enum AnyLinear<'a> {
    Plain(&'a Linear),
    Packed(&'a Arc<PackedLinear>),
}

impl<'a> AnyLinear<'a> {
    pub fn inputs(self) -> usize {
        match self {
            Self::Plain(layer) => layer.inputs(),
            Self::Packed(layer) => layer.inputs,
        }
    }

    pub fn outputs(self) -> usize {
        match self {
            Self::Plain(layer) => layer.outputs(),
            Self::Packed(layer) => layer.outputs,
        }
    }

    pub fn activation(self) -> Activation {
        match self {
            Self::Plain(layer) => layer.activation,
            Self::Packed(layer) => layer.activation,
        }
    }

    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub fn is_finite(self) -> bool {
        match self {
            Self::Plain(layer) => layer.is_finite(),
            Self::Packed(layer) => layer.is_finite,
        }
    }

    pub fn plain(self) -> Cow<'a, Linear> {
        match self {
            Self::Plain(layer) => Cow::Borrowed(layer),
            Self::Packed(layer) => Cow::Owned(layer.unpacked()),
        }
    }

    /// The graph's own weights, if they are packed for these registers.
    pub fn shared(self, registers: Registers) -> Option<&'a Arc<PackedLinear>> {
        match self {
            Self::Packed(layer) if layer.registers == registers => Some(layer),
            _ => None,
        }
    }

    /// The [shared](Self::shared) weights, or else a copy.
    pub fn packed(self, registers: Registers) -> Arc<PackedLinear> {
        self.shared(registers).cloned().unwrap_or_else(|| PackedLinear::new(registers, &self.plain()).into())
    }
}

/// Divides a layer's vectors of outputs into nearly equal groups: of about 8, or with 16 registers of at most 12.
fn groups(vectors: usize, registers: usize) -> Vec<usize> {
    if registers >= 32 {
        let count = ((vectors + 4) / 8).max(1);
        return (0..count).map(|group| (vectors + group) / count).collect();
    }
    // Only the last group is odd, because a panel of three is slower there than one of two.
    let count = vectors.div_ceil(12);
    (0..count)
        .rev()
        .map(|later| 2 * ((vectors / 2 + later) / count) + if later == 0 { vectors % 2 } else { 0 })
        .collect()
}

/// The first vector and the width of the panel that `vector` is in, within a group of `vectors`. Panels are nearly equal,
/// rather than full ones and a thin remainder: 2 to 4 vectors, or 2 to 3 with 16 registers.
pub(crate) const fn panel_of(vector: usize, vectors: usize, registers: usize) -> (usize, usize) {
    let count = if registers >= 32 || vectors < 2 { vectors.div_ceil(4) } else { vectors / 2 };
    let (mut first, mut panel) = (0, 0);
    while first + (vectors + panel) / count <= vector {
        (first, panel) = (first + (vectors + panel) / count, panel + 1);
    }
    (first, (vectors + panel) / count)
}
