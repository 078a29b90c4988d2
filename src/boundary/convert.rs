//! Converts flat Arrow values to the number types that the runtime reads.

use bytemuck::Pod;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, downcast_primitive_array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{
    ArrowNativeType, DataType, Float16Type, Float32Type, Float64Type, Int8Type, Int32Type, Int64Type,
};

use datafusion_predict_runtime::{FeatureSource, vectorized};
use half::slice::HalfFloatSliceExt;

use super::decimal::nearest_floats;
use crate::error::Problem;

pub(crate) trait Number: ArrowNativeType + Pod {
    /// What a model that accepts missing values gets for NULL.
    const MISSING: Self;

    /// Shares the array's buffer if it has this type. What stands in the place of a NULL is unspecified.
    fn values(array: &ArrayRef) -> Result<ScalarBuffer<Self>, Problem>;

    fn values_or_missing(array: &ArrayRef) -> Result<ScalarBuffer<Self>, Problem> {
        let values = Self::values(array)?;
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(values);
        };
        // A converted buffer is already a copy.
        let mut values = Vec::from(values);
        (!nulls.inner()).set_indices().for_each(|index| values[index] = Self::MISSING);
        Ok(values.into())
    }
}

/// Converts the first of `values` until `results` is full, with the processor's widest instructions.
#[inline(always)]
pub(super) fn convert_each<From: Copy, To>(
    values: &[From],
    results: &mut [To],
    mut convert: impl FnMut(From) -> To,
) {
    vectorized(
        #[inline(always)]
        || {
            for (result, &value) in results.iter_mut().zip(values) {
                *result = convert(value);
            }
        },
    );
}

/// Whether the type is converted here, in a loop that vectorises. Arrow's checked casts take several times as long.
pub(super) fn is_converted_here(data_type: &DataType) -> bool {
    data_type.is_floating()
        || data_type.is_decimal()
        || matches!(data_type, DataType::Int8 | DataType::Int32 | DataType::Int64)
}

macro_rules! float {
    ($native:ty, $arrow:ty, $convert:ident, $from_halves:ident) => {
        /// Converts the values from `first` on, until `results` is full. Their type [`is_converted_here`].
        pub(super) fn $convert(array: &dyn Array, first: usize, results: &mut [$native]) {
            macro_rules! from {
                ($source:ty) => {
                    convert_each(&array.as_primitive::<$source>().values()[first..], results, |x| {
                        x as $native
                    })
                };
            }
            match array.data_type() {
                DataType::Float16 => array.as_primitive::<Float16Type>().values()[first..][..results.len()]
                    .$from_halves(results),
                DataType::Float32 => from!(Float32Type),
                DataType::Float64 => from!(Float64Type),
                DataType::Int8 => from!(Int8Type),
                DataType::Int32 => from!(Int32Type),
                DataType::Int64 => from!(Int64Type),
                _ => nearest_floats(array, first, results, |double| double as $native),
            }
        }

        impl Number for $native {
            const MISSING: Self = Self::NAN;

            fn values(array: &ArrayRef) -> Result<ScalarBuffer<Self>, Problem> {
                if let Some(same) = array.as_primitive_opt::<$arrow>() {
                    return Ok(same.values().clone());
                }
                let plain = match array.data_type() {
                    own if is_converted_here(own) => {
                        let mut results = vec![0.0; array.len()];
                        $convert(array, 0, &mut results);
                        return Ok(results.into());
                    }
                    DataType::Dictionary(_, values) => values,
                    DataType::RunEndEncoded(_, values) => values.data_type(),
                    _ => &DataType::Float64,
                };
                Self::values(&cast(array, plain)?)
            }
        }
    };
}

float!(f32, Float32Type, convert_to_f32, convert_to_f32_slice);
float!(f64, Float64Type, convert_to_f64, convert_to_f64_slice);

/// A network's features, from an array whose type [`is_converted_here`].
pub(super) fn source_of(array: &dyn Array) -> FeatureSource<'_> {
    if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
        return FeatureSource::F32(floats.values());
    }
    FeatureSource::Other {
        bytes: downcast_primitive_array!(array => array.values().inner(), _ => &[]),
        value_bytes: array.data_type().primitive_width().unwrap_or(1),
        convert: Box::new(|first, results| convert_to_f32(array, first, results)),
    }
}

impl Number for i64 {
    /// Never used: integer inputs accept no missing values.
    const MISSING: Self = 0;

    fn values(array: &ArrayRef) -> Result<ScalarBuffer<Self>, Problem> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        Ok(cast_with_options(array, &DataType::Int64, &exact)?.as_primitive::<Int64Type>().values().clone())
    }
}
