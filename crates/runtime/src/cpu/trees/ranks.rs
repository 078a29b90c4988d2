//! Turns a feature's values into keys, and keys into ranks among the bounds that the splits compare them with.

use std::hint::select_unpredictable;

use crate::trees::{Column, Precision, key};

/// The key of a missing value. No other value has it, and every bound is above it.
pub(super) const MISSING: i64 = i64::MIN;

/// Searches that advance side by side, to hide the latency of their loads.
const SEARCHES: usize = 8;

/// Fills the start of `keys` with the key of each value of `column`.
#[inline(always)]
pub(super) fn read_keys(column: Column, precision: Precision, keys: &mut [i64]) {
    let narrow = |value: f32| if value.is_nan() { MISSING } else { key::of_f32(value).into() };
    let wide = |value: f64| if value.is_nan() { MISSING } else { key::of_f64(value) };
    match (column, precision) {
        (Column::F32(values), Precision::F32) => map(values, keys, narrow),
        (Column::F64(values), Precision::F32) => map(values, keys, |value| narrow(value as f32)),
        (Column::F32(values), Precision::F64) => map(values, keys, |value| wide(value.into())),
        (Column::F64(values), Precision::F64) => map(values, keys, wide),
    }
}

#[inline(always)]
pub(super) fn map<A: Copy, B>(from: &[A], to: &mut [B], function: impl Fn(A) -> B) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = function(from);
    }
}

/// The distinct bounds of one feature in ascending order, and then `i64::MAX`, which is above every key.
pub(super) struct Bounds(Box<[i64]>);

impl Bounds {
    pub fn new(mut bounds: Vec<i64>) -> Self {
        bounds.push(i64::MAX);
        bounds.sort_unstable();
        bounds.dedup();
        Self(bounds.into())
    }

    /// The number of different ranks.
    pub fn ranks(&self) -> usize {
        self.0.len()
    }

    /// The number of bounds below `key`. So a key is at most a bound exactly if its rank is at most the bound's.
    pub fn rank(&self, key: i64) -> usize {
        self.0.partition_point(|&bound| bound < key)
    }

    /// Replaces each key but [`MISSING`] by its rank.
    #[inline(always)]
    pub fn rank_all(&self, keys: &mut [i64]) {
        let (groups, rest) = keys.as_chunks_mut::<SEARCHES>();
        for group in groups {
            self.search(group);
        }
        for key in rest {
            self.search(std::array::from_mut(key));
        }
    }

    #[inline(always)]
    fn search<const N: usize>(&self, keys: &mut [i64; N]) {
        // Each rank lies in `low..low + size`.
        let (mut lows, mut size) = ([0; N], self.0.len());
        while size > 1 {
            let half = size / 2;
            for (low, &key) in lows.iter_mut().zip(&*keys) {
                // SAFETY: `low + size` starts as the length and never grows, and `1 <= half < size`.
                let bound = unsafe { *self.0.get_unchecked(*low + half - 1) };
                *low = select_unpredictable(bound < key, *low + half, *low);
            }
            size -= half;
        }
        for (key, low) in keys.iter_mut().zip(lows) {
            *key = select_unpredictable(*key == MISSING, MISSING, low as i64);
        }
    }
}
