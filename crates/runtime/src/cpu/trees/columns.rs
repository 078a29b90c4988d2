//! Evaluates every split of a tree for a block of rows, a vector of bytes at a time.
//!
//! A tree's leaves are numbered from left to right, and a row's place is the number of the first leaf below the
//! node that it has reached. Going left does not change that. So the splits are taken from the root down, and
//! each moves the rows that are at its place and fail its test to the place of its right child. That is two
//! comparisons and a blend, with no branch, whatever the shape of the tree.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::bytes::{self, ByteTest, Bytes, Encoding, KnownSets, ROWS};
use super::scores::Scores;
use crate::cpu::isa::Isa;
use crate::trees::tree::{Child, Rule, Shape, Tree};
use crate::trees::{Aggregate, Column};

/// A place is a byte.
const MAX_LEAVES: usize = 256;
/// Trees whose leaves are added in one pass over the scores.
const GROUP: usize = 4;
/// The multiply-adds that take as long as a look-up for one row. Two splits take as long as one.
const LOOKUP_WORK: usize = 16;

pub(super) struct Columns {
    encoding: Encoding,
    /// Those of one output are together.
    trees: Vec<Plan>,
    steps: Vec<Step>,
    /// The leaves of all trees, and then padding, so that a byte is always a valid index into a tree's.
    values: Vec<f64>,
    adds: bool,
}

struct Plan {
    steps: Range<usize>,
    first_value: usize,
    output: Option<usize>,
    has_sets: bool,
}

#[derive(Clone, Copy)]
struct Step {
    column: u32,
    mask: i8,
    bound: i8,
    place: u8,
    right_place: u8,
}

/// Divides `trees` into those that this kernel can run and the rest.
pub(super) fn select(trees: Vec<Tree>) -> (Vec<Tree>, Vec<Tree>) {
    let is_small = |tree: &Tree| tree.leaves() <= MAX_LEAVES;
    let crowded = bytes::crowded_features(trees.iter().filter(|tree| is_small(tree)));
    let fits = |tree: &Tree| tree.splits.iter().all(|split| crowded.binary_search(&split.feature).is_err());
    trees.into_iter().partition(|tree| is_small(tree) && fits(tree))
}

impl Columns {
    /// Prepares trees that [`select`] accepted.
    pub fn new(shape: Shape, mut trees: Vec<Tree>) -> Self {
        trees.sort_by_key(|tree| tree.output);
        let (mut encoding, mut known) = (Encoding::new(shape.precision, &trees), KnownSets::new());
        let mut steps = Vec::with_capacity(trees.iter().map(|tree| tree.splits.len()).sum());
        let mut values =
            Vec::with_capacity(trees.iter().map(|tree| tree.values.len()).sum::<usize>() + MAX_LEAVES);
        let mut plans = Vec::with_capacity(trees.len());
        for tree in &trees {
            plans.push(Plan {
                steps: steps.len()..steps.len() + tree.splits.len(),
                first_value: values.len(),
                output: tree.output,
                has_sets: tree.splits.iter().any(|split| matches!(split.rule, Rule::OneOf(_))),
            });
            for (split, [place, right_place]) in tree.splits.iter().zip(places_of_children(tree)) {
                let ByteTest { column, mask, bound } = encoding.test(split, &mut known);
                steps.push(Step { column, mask, bound, place, right_place });
            }
            values.extend(&tree.values);
        }
        values.extend([0.0; MAX_LEAVES]);
        let adds = matches!(shape.aggregate, Aggregate::Sum | Aggregate::Average);
        Self { encoding, trees: plans, steps, values, adds }
    }

    pub fn scratch(&self) -> Vec<Bytes> {
        vec![Bytes([0; ROWS]); self.encoding.columns()]
    }

    /// Adds the leaves of `rows` to `scores`.
    pub fn run(
        &self,
        isa: Isa,
        features: &[Column],
        rows: Range<usize>,
        scratch: &mut [Bytes],
        scores: &mut Scores,
    ) {
        for start in rows.clone().step_by(ROWS) {
            let block = start..rows.end.min(start + ROWS);
            let (first, count) = (start - rows.start, block.len());
            isa.run(Encode { encoding: &self.encoding, features, rows: block, columns: scratch });
            for group in self.trees.chunk_by(|a, b| a.output == b.output).flat_map(|same| same.chunks(GROUP))
            {
                let mut leaves = [[0; ROWS]; GROUP];
                for (tree, leaves) in group.iter().zip(&mut leaves) {
                    let steps = &self.steps[tree.steps.clone()];
                    if tree.has_sets {
                        isa.run(Descend::<true> { steps, columns: scratch, leaves });
                    } else {
                        isa.run(Descend::<false> { steps, columns: scratch, leaves });
                    }
                }
                match (group[0].output, <&[Plan; GROUP]>::try_from(group)) {
                    (Some(output), Ok(group)) if self.adds => {
                        self.add_group(group, &leaves, &mut scores.of_output(output, first)[..count]);
                    }
                    _ => group.iter().zip(&leaves).for_each(|(tree, leaves)| {
                        scores.add(first, &leaves[..count], &self.values[tree.first_value..], tree.output);
                    }),
                }
            }
        }
    }

    fn add_group(&self, group: &[Plan; GROUP], leaves: &[[u8; ROWS]; GROUP], scores: &mut [f64]) {
        let values: [&[f64; MAX_LEAVES]; GROUP] = group
            .each_ref()
            .map(|tree| self.values[tree.first_value..].first_chunk().expect("the values are padded"));
        for (row, score) in scores.iter_mut().enumerate().take(ROWS) {
            let value = |tree: usize| values[tree][usize::from(leaves[tree][row])];
            *score += (value(0) + value(1)) + (value(2) + value(3));
        }
    }

    pub fn trees(&self) -> usize {
        self.trees.len()
    }

    pub fn bytes(&self) -> usize {
        self.encoding.bytes()
            + size_of_val(&*self.trees)
            + size_of_val(&*self.steps)
            + size_of_val(&*self.values)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.encoding.columns() * size_of::<Bytes>()
    }

    pub fn work_per_row(&self) -> usize {
        (self.encoding.steps_per_row() + self.trees.len()) * LOOKUP_WORK + self.steps.len() / 2
    }
}

/// For each split, the number of the first leaf below each child.
fn places_of_children(tree: &Tree) -> Vec<[u8; 2]> {
    let mut places = vec![[0; 2]; tree.splits.len()];
    for (index, split) in tree.splits.iter().enumerate().rev() {
        places[index] = split.children.map(|child| match child {
            Child::Split(later) => places[later as usize][0],
            Child::Leaf(number) => number as u8,
        });
    }
    places
}

struct Encode<'a> {
    encoding: &'a Encoding,
    features: &'a [Column<'a>],
    rows: Range<usize>,
    columns: &'a mut [Bytes],
}

impl WithSimd for Encode<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        self.encoding.encode(self.features, self.rows, self.columns);
    }
}

/// Finds the leaf of each row of a block in one tree.
struct Descend<'a, const SETS: bool> {
    steps: &'a [Step],
    columns: &'a [Bytes],
    leaves: &'a mut [u8; ROWS],
}

impl<const SETS: bool> WithSimd for Descend<'_, SETS> {
    type Output = ();

    /// pulp has no blend of bytes that is common to its instruction sets, so the compiler vectorises this loop.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let mut places = [0; ROWS];
        for &Step { column, mask, bound, place, right_place } in self.steps {
            for (at, &byte) in places.iter_mut().zip(&self.columns[column as usize].0) {
                let byte = if SETS { byte & mask } else { byte };
                *at = std::hint::select_unpredictable((*at == place) & (byte > bound), right_place, *at);
            }
        }
        *self.leaves = places;
    }
}
