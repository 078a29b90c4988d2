//! The elements of a value, owned or borrowed.

use std::borrow::Cow;

use super::{ElementType, NO_TEXT};

/// Whole rows of a value. A constant has one row, which stands for all.
///
/// The storage may be wider than the value's type: a constant of f32 may be held as f64 until a pass has folded it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Data {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I64(Vec<i64>),
}

/// Borrowed [`Data`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Slice<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    I64(&'a [i64]),
}

impl Data {
    /// Rounds `values` to `element`. For f32 sums, products, quotients and roots, that gives exactly the bits of f32
    /// arithmetic, which the thresholds of trees depend on.
    pub fn of_floats(element: ElementType, values: Vec<f64>) -> Self {
        match element {
            ElementType::F32 => Self::F32(values.iter().map(|&value| value as f32).collect()),
            ElementType::F64 => Self::F64(values),
            ElementType::Bool => Self::I64(values.iter().map(|&value| i64::from(value != 0.0)).collect()),
            ElementType::Int | ElementType::Text => {
                Self::I64(values.iter().map(|&value| truncate(value)).collect())
            }
        }
    }

    /// Borrows the elements.
    pub fn slice(&self) -> Slice<'_> {
        match self {
            Self::F32(values) => Slice::F32(values),
            Self::F64(values) => Slice::F64(values),
            Self::I64(values) => Slice::I64(values),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.slice().len() * if matches!(self, Self::F32(_)) { 4 } else { 8 }
    }
}

impl<'a> Slice<'a> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }

    /// One element, as f64.
    pub(crate) fn float(self, index: usize) -> f64 {
        match self {
            Self::F32(values) => values[index].into(),
            Self::F64(values) => values[index],
            Self::I64(values) => values[index] as f64,
        }
    }

    /// The elements as f32.
    pub fn singles(self) -> Cow<'a, [f32]> {
        match self {
            Self::F32(values) => Cow::Borrowed(values),
            Self::F64(values) => values.iter().map(|&value| value as f32).collect(),
            Self::I64(values) => values.iter().map(|&value| value as f32).collect(),
        }
    }

    /// The elements as f64.
    pub fn floats(self) -> Cow<'a, [f64]> {
        match self {
            Self::F32(values) => values.iter().map(|&value| f64::from(value)).collect(),
            Self::F64(values) => Cow::Borrowed(values),
            Self::I64(values) => values.iter().map(|&value| value as f64).collect(),
        }
    }

    /// The elements as integers, rounded towards zero.
    pub fn ints(self) -> Cow<'a, [i64]> {
        match self {
            Self::I64(values) => Cow::Borrowed(values),
            _ => self.floats().iter().map(|&value| truncate(value)).collect(),
        }
    }

    /// Integers that are equal where the elements are, with all NaNs alike.
    pub fn keys(self) -> Cow<'a, [i64]> {
        let key = |value: &f64| if value.is_nan() { NO_TEXT } else { (value + 0.0).to_bits() as i64 };
        match self {
            Self::I64(values) => Cow::Borrowed(values),
            _ => self.floats().iter().map(key).collect(),
        }
    }
}

/// NaN becomes the smallest integer, as in NumPy and ONNX Runtime on x86. As 0 it would pass for a category.
fn truncate(value: f64) -> i64 {
    if value.is_nan() { i64::MIN } else { value as i64 }
}
