//! Statistics of the training rows, for each combination of categories that they had.
//!
//! They are in a cuckoo hash table: a key is in one of two slots, so a look-up needs no branch.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The tries with other multipliers, of which the last half have twice the slots.
const ATTEMPTS: u64 = 32;
/// The keys that one insertion may displace.
const MOST_MOVES: usize = 256;

/// What a model of CatBoost looks up for one combination of features.
#[derive(Clone, Debug, PartialEq)]
pub struct Counters {
    /// The [key](Self::factors) in each slot. Their number is a power of two.
    pub(crate) keys: Vec<u64>,
    multipliers: [u64; 2],
    /// The number of values in a row.
    pub(crate) width: usize,
    /// A row for each slot, and then the row of any other key, which the empty slots have too.
    pub(crate) values: Vec<f32>,
}

impl Counters {
    /// `entries` has ascending keys, each with a row as long as `otherwise`. `None` if they were chosen to collide.
    pub(crate) fn new(entries: &[(u64, &[f32])], otherwise: &[f32]) -> Option<Self> {
        (0..ATTEMPTS).find_map(|attempt| {
            let slots = (entries.len() * 9 / 4).max(2).next_power_of_two() << (2 * attempt / ATTEMPTS);
            let multipliers =
                [0, 1].map(|which| BuildHasherDefault::<DefaultHasher>::new().hash_one((attempt, which)) | 1);
            let mut table =
                Self { keys: vec![0; slots], multipliers, width: otherwise.len(), values: Vec::new() };
            let mut placed = vec![None; slots];
            for entry in entries {
                let (mut moving, mut slot) = (Some(entry), table.slots(entry.0)[0]);
                for _ in 0..MOST_MOVES {
                    std::mem::swap(&mut moving, &mut placed[slot]);
                    let Some(&(key, _)) = moving else { break };
                    let [first, second] = table.slots(key);
                    slot = if slot == first { second } else { first };
                }
                if moving.is_some() {
                    return None;
                }
            }
            // An empty slot must not hide a key that is in its other slot.
            let unused = (0..).find(|key| entries.binary_search_by_key(key, |entry| entry.0).is_err())?;
            table.keys = placed.iter().map(|entry| entry.map_or(unused, |entry| entry.0)).collect();
            let rows = placed.iter().map(|entry| entry.map_or(otherwise, |entry| entry.1));
            table.values = Vec::from_iter(rows.chain([otherwise])).concat();
            Some(table)
        })
    }

    /// The 32 bits by which CatBoost knows a category.
    pub(crate) fn hash_text(text: &str) -> i64 {
        (naive_cityhash::cityhash64(text.as_bytes()) as i32).into()
    }

    /// The key of a combination is the sum of its members times these, from the last member to the first.
    pub(crate) fn factors() -> impl Iterator<Item = u64> {
        const BASE: u64 = 0x4906_ba49_4954_cb65;
        (2..).map(|power| BASE.wrapping_pow(power))
    }

    /// The two slots that a key may be in.
    #[inline(always)]
    pub(crate) fn slots(&self, key: u64) -> [usize; 2] {
        let shift = (self.keys.len() as u64).leading_zeros() + 1;
        self.multipliers.map(|multiplier| (key.wrapping_mul(multiplier) >> shift) as usize)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.keys[..]) + size_of_val(&self.values[..])
    }
}
