//! The weights and settings of a network's layers.

use std::sync::Arc;

use super::Activation;

/// `activation(weights * x + bias)`
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// One run of [`inputs`](Self::inputs) weights for each output, as PyTorch stores them.
    pub weights: Vec<f32>,
    /// One value for each output.
    pub bias: Vec<f32>,
    /// Applied last.
    pub activation: Activation,
}

impl Linear {
    /// A bare matrix product.
    pub fn new(weights: Vec<f32>, outputs: usize) -> Self {
        Self { weights, bias: vec![0.0; outputs], activation: Activation::Identity }
    }

    /// The width of its operand.
    pub fn inputs(&self) -> usize {
        self.weights.len().checked_div(self.outputs()).unwrap_or(0)
    }

    /// The width of its result.
    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    /// Whether no weight is infinite or NaN.
    pub fn is_finite(&self) -> bool {
        // With no early exit, so that the search is vectorised.
        self.weights.iter().fold(true, |all, weight| all & weight.is_finite())
    }
}

/// `activation(x * scale + shift)`
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    /// One factor for each column.
    pub scale: Vec<f64>,
    /// One term for each column.
    pub shift: Vec<f64>,
    /// Applied last.
    pub activation: Activation,
}

/// How the window of a convolution or of a pooling slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The length of the axis.
    pub length: usize,
    /// The number of values that the window covers.
    pub size: usize,
    /// The distance between two of its places.
    pub stride: usize,
    /// The distance between two values that it covers.
    pub dilation: usize,
    /// The padding before the axis, and after it.
    pub padding: [usize; 2],
    /// The number of places that it takes.
    pub places: usize,
}

impl Window {
    /// Whether it leaves the axis as it is.
    pub(crate) fn is_identity(self) -> bool {
        (self.size, self.stride, self.padding) == (1, 1, [0, 0])
    }

    /// The positions that it covers at one place, counted from the start of the padding.
    pub(crate) fn covered(self, place: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.size).map(move |at| place * self.stride + at * self.dilation)
    }

    /// A [covered](Self::covered) position as one of the axis, unless it is outside.
    pub(crate) fn within(self, position: usize) -> Option<usize> {
        position.checked_sub(self.padding[0]).filter(|&at| at < self.length)
    }
}

/// The filters of a convolution, and how they slide over an image.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    /// Along the height, and along the width.
    pub windows: [Window; 2],
    /// For each group of channels, the layer from the values under the window to the group's results.
    pub groups: Vec<Arc<Linear>>,
    /// Whether ReLU is applied to the results. The layers have no activation of their own.
    pub relu: bool,
}
