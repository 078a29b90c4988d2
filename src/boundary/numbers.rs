//! The values of a column of vectors, in a type that the distance kernel reads.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, Float16Type, Int8Type};
use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::search::{AsDouble, Cpu, Vectors};
use half::f16;

use super::convert::Number;
use crate::error::Problem;

pub(super) enum Numbers {
    F64(ScalarBuffer<f64>),
    F32(ScalarBuffer<f32>),
    /// They are compared in f64.
    F32AsDouble(ScalarBuffer<f32>),
    F16(ScalarBuffer<f16>),
    I8(ScalarBuffer<i8>),
}

/// The vectors that are compared, as in [`Vectors`].
pub(super) enum Selection<'a> {
    Each(Range<usize>),
    Same(Range<usize>),
    At(&'a [usize]),
}

impl Selection<'_> {
    fn of<'a, T>(&'a self, values: &'a [T]) -> Vectors<'a, T> {
        match self {
            Self::Each(range) => Vectors::Each(&values[range.clone()]),
            Self::Same(range) => Vectors::Same(&values[range.clone()]),
            Self::At(starts) => Vectors::At(values, starts),
        }
    }
}

impl Numbers {
    /// In f32 or f64.
    pub fn widened(values: &ArrayRef, in_f32: bool) -> Result<Self, Problem> {
        Ok(if in_f32 { Self::F32(f32::values(values)?) } else { Self::F64(f64::values(values)?) })
    }

    /// The same, except for the types that the kernel widens itself.
    pub fn as_stored(values: &ArrayRef, in_f32: bool) -> Result<Self, Problem> {
        match values.data_type() {
            DataType::Float16 if in_f32 => {
                Ok(Self::F16(values.as_primitive::<Float16Type>().values().clone()))
            }
            DataType::Int8 if in_f32 => Ok(Self::I8(values.as_primitive::<Int8Type>().values().clone())),
            DataType::Float32 if !in_f32 => Ok(Self::F32AsDouble(f32::values(values)?)),
            _ => Self::widened(values, in_f32),
        }
    }

    /// As [`Cpu::distances`]. `right` is [`widened`](Self::widened).
    pub fn distances(
        &self,
        right: &Self,
        metric: Metric,
        [first, second]: [Selection; 2],
        width: usize,
        output: &mut [f64],
        undefined: &mut dyn FnMut(usize),
    ) -> Result<(), Problem> {
        macro_rules! measure {
            ($left:ident, $right:ident) => {
                Ok(Cpu::detect().distances(
                    metric,
                    (first.of($left), second.of($right)),
                    width,
                    output,
                    undefined,
                )?)
            };
        }
        match (self, right) {
            (Self::F64(left), Self::F64(right)) => measure!(left, right),
            (Self::F32(left), Self::F32(right)) => measure!(left, right),
            (Self::F32AsDouble(left), Self::F64(right)) => {
                let left: &[AsDouble] = bytemuck::cast_slice(left);
                measure!(left, right)
            }
            (Self::F16(left), Self::F32(right)) => measure!(left, right),
            (Self::I8(left), Self::F32(right)) => measure!(left, right),
            _ => Err(format_args!("the sides of a distance have different precisions").into()),
        }
    }
}
