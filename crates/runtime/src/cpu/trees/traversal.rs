//! Follows each row from a tree's root to its leaf.
//!
//! All the rows of a tile take one step, and those that have not reached a leaf take the next. Nothing branches on
//! a row's values, and the rows' cache misses overlap.

use std::collections::BTreeMap;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::ranks::{Bounds, MISSING, map, read_keys};
use super::scores::Scores;
use crate::cpu::isa::Isa;
use crate::trees::tree::{Child, Rule, Shape, Split, Tree};
use crate::trees::{Column, Precision};

/// Marks a child as the number of a leaf.
const LEAF: u32 = 1 << 31;
/// Marks a step's `bound` as the position of a set.
const SET: u32 = 1 << 31;
/// What stands for a missing value where it goes left, and where it goes right.
const MISSING_AS: [i32; 2] = [i32::MIN, i32::MAX];
/// The multiply-adds that take as long as one step.
const STEP_WORK: usize = 64;

pub(super) struct Traversal {
    precision: Precision,
    features: BTreeMap<u32, Feature>,
    slots: usize,
    /// The keys that go left, in ascending order.
    sets: Vec<Box<[i32]>>,
    trees: Vec<Walk>,
    steps_per_row: usize,
}

/// A feature as 32-bit keys: those of f32 values themselves, or else ranks.
struct Feature {
    bounds: Option<Bounds>,
    /// Its columns of keys, one for each of [`MISSING_AS`] that a split needs.
    slots: [Option<u32>; 2],
}

struct Walk {
    steps: Box<[Step]>,
    has_sets: bool,
    values: Vec<f64>,
    output: Option<usize>,
}

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Step {
    slot: u32,
    bound: i32,
    children: [u32; 2],
}

pub(super) struct Scratch {
    wide: Vec<i64>,
    /// Slot after slot.
    keys: Vec<i32>,
    /// Where each row is: at a step, and in the end at a leaf.
    places: Vec<u32>,
    /// The rows that are still at a step.
    active: Vec<u32>,
}

impl Traversal {
    pub fn new(shape: Shape, trees: Vec<Tree>) -> Self {
        let mut bounds = BTreeMap::<u32, Vec<i64>>::new();
        let ranked = shape.precision == Precision::F64;
        for split in trees.iter().flat_map(|tree| &tree.splits) {
            bounds.entry(split.feature).or_default().extend(split.rule.bounds().filter(|_| ranked));
        }
        let feature = |bounds| Feature { bounds: ranked.then(|| Bounds::new(bounds)), slots: [None; 2] };
        let mut this = Self {
            precision: shape.precision,
            features: bounds.into_iter().map(|(index, bounds)| (index, feature(bounds))).collect(),
            slots: 0,
            sets: Vec::new(),
            trees: Vec::with_capacity(trees.len()),
            steps_per_row: trees.iter().map(|tree| tree.mean_depth() + 1).sum(),
        };
        for Tree { splits, values, output, .. } in trees {
            let steps: Box<[Step]> = splits.iter().map(|split| this.step(split)).collect();
            let has_sets = steps.iter().any(|step| step.slot & SET != 0);
            this.trees.push(Walk { steps, has_sets, values, output });
        }
        this
    }

    fn step(&mut self, split: &Split) -> Step {
        let feature = self.features.get_mut(&split.feature).expect("every split's feature was collected");
        let slot = *feature.slots[usize::from(!split.missing_goes_left)].get_or_insert_with(|| {
            self.slots += 1;
            self.slots as u32 - 1
        });
        let narrow = |key: i64| feature.bounds.as_ref().map_or(key as i32, |bounds| bounds.rank(key) as i32);
        let children = split.children.map(|child| match child {
            Child::Split(index) => index,
            Child::Leaf(number) => number | LEAF,
        });
        match &split.rule {
            Rule::AtMost(bound) => Step { slot, bound: narrow(*bound), children },
            Rule::OneOf(members) => {
                let members = members.iter().map(|&key| narrow(key));
                self.sets.push([MISSING_AS[0]].into_iter().chain(members).collect());
                Step { slot: slot | SET, bound: self.sets.len() as i32 - 1, children }
            }
        }
    }

    pub fn scratch(&self, rows: usize) -> Scratch {
        let rows = if self.trees.is_empty() { 0 } else { rows };
        let (places, active) = (vec![0; rows], vec![0; rows]);
        Scratch { wide: vec![0; rows], keys: vec![0; rows * self.slots], places, active }
    }

    /// Adds the leaves of `rows`, which `scratch` has room for, to `scores`.
    pub fn run(
        &self,
        isa: Isa,
        columns: &[Column],
        rows: Range<usize>,
        scratch: &mut Scratch,
        scores: &mut Scores,
    ) {
        let count = rows.len();
        if !self.trees.is_empty() {
            isa.run(ReadKeys { traversal: self, columns, rows, scratch });
        }
        for tree in &self.trees {
            let (places, active) = (&mut scratch.places[..count], &mut scratch.active[..count]);
            if tree.has_sets {
                self.walk::<true>(&tree.steps, &scratch.keys, places, active);
            } else {
                self.walk::<false>(&tree.steps, &scratch.keys, places, active);
            }
            scores.add(0, places, &tree.values, tree.output);
        }
    }

    /// Leaves the number of each row's leaf in `places`.
    fn walk<const SETS: bool>(&self, steps: &[Step], keys: &[i32], places: &mut [u32], active: &mut [u32]) {
        let rows = places.len();
        places.fill(0);
        active.iter_mut().zip(0..).for_each(|(active, row)| *active = row);
        let mut walking = if steps.is_empty() { 0 } else { rows };
        while walking > 0 {
            let mut kept = 0;
            for position in 0..walking {
                let row = active[position] as usize;
                let step = &steps[places[row] as usize];
                let key = keys[(step.slot & !SET) as usize * rows + row];
                let goes_right = if SETS && step.slot & SET != 0 {
                    self.sets[step.bound as usize].binary_search(&key).is_err()
                } else {
                    key > step.bound
                };
                let child = step.children[usize::from(goes_right)];
                places[row] = child & !LEAF;
                active[kept] = row as u32;
                kept += usize::from(child & LEAF == 0);
            }
            walking = kept;
        }
    }

    pub fn trees(&self) -> usize {
        self.trees.len()
    }

    pub fn bytes(&self) -> usize {
        let trees = self.trees.iter().map(|tree| size_of_val(&*tree.steps) + size_of_val(&*tree.values));
        let sets = self.sets.iter().map(|set| size_of_val(set) + size_of_val(&**set));
        let bounds = self.features.values().flat_map(|feature| &feature.bounds);
        let bounds = bounds.map(|bounds| bounds.ranks() * size_of::<i64>());
        size_of_val(&*self.trees) + trees.chain(sets).chain(bounds).sum::<usize>()
    }

    /// The size of the [`Scratch`] for one row.
    pub fn bytes_per_row(&self) -> usize {
        if self.trees.is_empty() { 0 } else { size_of::<i64>() + (self.slots + 2) * size_of::<i32>() }
    }

    pub fn work_per_row(&self) -> usize {
        self.steps_per_row * STEP_WORK
    }
}

struct ReadKeys<'a> {
    traversal: &'a Traversal,
    columns: &'a [Column<'a>],
    rows: Range<usize>,
    scratch: &'a mut Scratch,
}

impl WithSimd for ReadKeys<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { traversal, columns, rows, scratch } = self;
        let wide = &mut scratch.wide[..rows.len()];
        for (&index, feature) in &traversal.features {
            read_keys(columns[index as usize].slice(rows.clone()), traversal.precision, wide);
            if let Some(bounds) = &feature.bounds {
                bounds.rank_all(wide);
            }
            for (slot, missing) in feature.slots.into_iter().zip(MISSING_AS) {
                if let Some(slot) = slot {
                    let keys = &mut scratch.keys[slot as usize * rows.len()..];
                    map(wide, keys, |key| if key == MISSING { missing } else { key as i32 });
                }
            }
        }
    }
}
