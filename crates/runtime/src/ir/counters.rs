//! Statistics of the training rows, for each combination of categories that they had.

use hashbrown::HashMap;

/// What a model of CatBoost looks up for one combination of features.
#[derive(Clone, Debug, PartialEq)]
pub struct Counters {
    /// The row of `values` for the [key](Self::extend_key) of each combination that training saw.
    pub rows: HashMap<u64, u32>,
    /// The number of values in a row.
    pub width: usize,
    /// The first row is for every other combination.
    pub values: Vec<f32>,
}

impl Counters {
    /// The 32 bits by which CatBoost knows a category.
    pub(crate) fn hash_text(text: &str) -> i64 {
        (naive_cityhash::cityhash64(text.as_bytes()) as i32).into()
    }

    /// The key of a combination with one more member. That of no members is 0.
    #[inline(always)]
    pub(crate) fn extend_key(key: u64, member: i64) -> u64 {
        const MULTIPLIER: u64 = 0x4906_ba49_4954_cb65;
        MULTIPLIER.wrapping_mul(key.wrapping_add(MULTIPLIER.wrapping_mul(member as u64)))
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.allocation_size() + size_of_val(&self.values[..])
    }
}
