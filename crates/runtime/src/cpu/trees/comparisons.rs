//! Compares a block of values with each bound directly. For a feature with few bounds, that is faster than ranking the rows.

use super::features::Column;
use super::mask::{self, Mask, ROWS, Width};
use crate::ir::forest::{FloatType, key};

/// Ranking a block takes about as long as this many comparisons for each lane of a vector of keys.
const COMPARISONS_PER_LANE: usize = 3;

/// The most bounds that are worth comparing with, on a processor with this many lanes of f32.
pub(super) fn most_bounds(float_type: FloatType, lanes: usize) -> usize {
    COMPARISONS_PER_LANE * lanes / if float_type == FloatType::F64 { 2 } else { 1 }
}

/// Gives the rows that are above each of the `bounds`, which are keys. With each is whether a missing value counts as above.
#[inline(always)]
pub(super) fn answer<W: Width>(
    column: Column,
    float_type: FloatType,
    bounds: impl Iterator<Item = (i64, bool)>,
    answers: &mut [Mask<W>],
) {
    let narrow = |value: f32| if value.is_nan() { i32::MAX } else { key::of_f32(value) };
    let wide = |value: f64| if value.is_nan() { i64::MAX } else { key::of_f64(value) };
    if float_type == FloatType::F32 {
        let keys = match column {
            Column::F32(values) => keys_of(values, narrow),
            Column::F64(values) => keys_of(values, |value| narrow(value as f32)),
        };
        compare(&keys, i32::MAX, bounds.map(|(bound, missing)| (bound as i32, missing)), answers);
    } else {
        let keys = match column {
            Column::F32(values) => keys_of(values, |value| wide(value.into())),
            Column::F64(values) => keys_of(values, wide),
        };
        compare(&keys, i64::MAX, bounds, answers);
    }
}

#[inline(always)]
fn keys_of<T: Copy, K: Copy + Default>(values: &[T], key: impl Fn(T) -> K) -> [K; ROWS] {
    let mut keys = [K::default(); ROWS];
    for (to, &value) in keys.iter_mut().zip(values) {
        *to = key(value);
    }
    keys
}

/// The key of a `missing` value is above every bound.
#[inline(always)]
fn compare<K: Copy + Ord, W: Width>(
    keys: &[K; ROWS],
    missing: K,
    bounds: impl Iterator<Item = (K, bool)>,
    answers: &mut [Mask<W>],
) {
    let missing = mask::rows_where::<K, W>(keys, |key| key == missing);
    for ((bound, missing_is_above), answer) in bounds.zip(answers) {
        let above = mask::rows_where(keys, |key| key > bound);
        *answer = if missing_is_above { above } else { above.xor(pulp::Scalar::new(), missing) };
    }
}
