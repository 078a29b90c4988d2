//! Turns the features of a tile into the 32-bit keys that the traversal kernel compares.
//!
//! A feature has a slot for splits that send a missing value left and one for those that send it right, in which
//! that value is the lowest or the highest key. So a step needs no test for it.

use std::collections::BTreeMap;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::features::Column;
use super::ranks::Bounds;
use crate::ir::forest::tree::{Split, Tree};
use crate::ir::forest::{FloatType, key};

/// The rows that go down a tree side by side.
pub(super) const LANES: usize = 8;
/// What stands for a missing value where it goes left, and where it goes right.
pub(in crate::cpu) const MISSING_AS: [i32; 2] = [i32::MIN, i32::MAX];

/// One slot of the rows that go side by side. All their slots follow each other.
pub(super) type Slot = [i32; LANES];

pub(in crate::cpu) struct Keys {
    features: BTreeMap<u32, Feature>,
    slots: usize,
}

/// The keys of f32 values fit as they are. Those of f64 values are replaced by their ranks.
struct Feature {
    bounds: Option<Bounds>,
    /// One for each of [`MISSING_AS`] that a split needs.
    slots: [Option<u32>; 2],
}

impl Keys {
    pub fn new(float_type: FloatType, trees: &[Tree]) -> Self {
        let (mut all, mut count) = (BTreeMap::<u32, (Vec<i64>, [Option<u32>; 2])>::new(), 0);
        let is_ranked = float_type == FloatType::F64;
        for split in trees.iter().flat_map(|tree| &tree.splits) {
            let (bounds, slots) = all.entry(split.feature).or_default();
            bounds.extend(split.rule.bounds().filter(|_| is_ranked));
            slots[usize::from(!split.missing_goes_left)].get_or_insert_with(|| {
                count += 1;
                count - 1
            });
        }
        let feature = |(index, (bounds, slots))| {
            (index, Feature { bounds: is_ranked.then(|| Bounds::new(float_type, bounds)), slots })
        };
        Self { features: all.into_iter().map(feature).collect(), slots: count as usize }
    }

    /// The slot that a split of one of those trees reads, and its bound or its members as keys in that slot.
    pub fn of_split(&self, split: &Split) -> (u32, impl Iterator<Item = i32>) {
        let Feature { bounds, slots } = &self.features[&split.feature];
        let narrow = move |&key: &i64| bounds.as_ref().map_or(key as i32, |bounds| bounds.rank(key) as i32);
        let slot = slots[usize::from(!split.missing_goes_left)].expect("every split was given a slot");
        (slot, split.rule.keys().iter().map(narrow))
    }

    /// Whether the keys are those of f32 values. Otherwise they are ranks.
    pub fn are_floats(&self) -> bool {
        self.features.values().next().is_none_or(|feature| feature.bounds.is_none())
    }

    /// There is always one, for leaves to read.
    pub fn slots(&self) -> usize {
        self.slots.max(1)
    }

    pub fn bytes(&self) -> usize {
        let bounds = self.features.values().flat_map(|feature| &feature.bounds).map(Bounds::bytes);
        self.features.len() * size_of::<Feature>() + bounds.sum::<usize>()
    }
}

/// Fills `slots` for `rows`, which go `N` side by side. The lanes after the last row are arbitrary.
pub(in crate::cpu) struct ReadKeys<'a, const N: usize> {
    pub keys: &'a Keys,
    pub columns: &'a [Column<'a>],
    pub rows: Range<usize>,
    /// Room for one feature, up to a whole number of lanes.
    pub column: &'a mut [[u32; N]],
    pub slots: &'a mut [[i32; N]],
}

impl<const N: usize> WithSimd for ReadKeys<'_, N> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { keys, columns, rows, column, slots } = self;
        for (&index, feature) in &keys.features {
            let values = columns[index as usize].slice(rows.clone());
            let missing = read(values, feature, &mut column.as_flattened_mut()[..rows.len()]);
            for (slot, missing_as) in feature.slots.into_iter().zip(MISSING_AS) {
                let Some(slot) = slot else { continue };
                for (slots, lanes) in slots.chunks_exact_mut(keys.slots()).zip(&*column) {
                    slots[slot as usize] =
                        lanes.map(|key| if key == missing { missing_as } else { key as i32 });
                }
            }
        }
    }
}

/// Fills `keys`, and returns the one that a missing value has.
#[inline(always)]
fn read(values: Column, feature: &Feature, keys: &mut [u32]) -> u32 {
    const MISSING: u32 = MISSING_AS[0] as u32;
    let key = |value: f32| if value.is_nan() { MISSING } else { key::of_f32(value) as u32 };
    match (&feature.bounds, values) {
        (Some(bounds), _) => bounds.rank_all(values, keys),
        (None, Column::F32(values)) => keys.iter_mut().zip(values).for_each(|(to, &value)| *to = key(value)),
        (None, Column::F64(values)) => keys.iter_mut().zip(values).for_each(|(to, &it)| *to = key(it as f32)),
    }
    feature.bounds.as_ref().map_or(MISSING, Bounds::missing)
}
