//! Runs small or symmetric trees a block of rows at a time: it answers their questions, finds their leaves and adds them up.

use std::array;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::descent::{Descend, MASKS, MAX_LEAVES, MaskStep, add_steps};
use super::features::Column;
use super::levels::{MAX_LEVELS, ReadLevels};
use super::mask::{Mask, Narrow, ROWS, Wide, Width};
use super::paths::{self, Fork, add_forks};
use super::questions::{self, Questions, Test};
use super::scores::Scores;
use crate::cpu::isa::Isa;
use crate::ir::forest::Aggregate;
use crate::ir::forest::tree::{Shape, Tree};

/// Trees whose leaves are added in one pass over the scores.
const GROUP: usize = 16;
/// The multiply-adds that take as long as a look-up for one row. Two splits take as long as one.
const LOOKUP_WORK: usize = 16;

/// Up to this many rows each follow their own paths.
const FEW_ROWS: usize = 4;
/// The trees that such a row goes down side by side.
const SIDE_BY_SIDE: usize = 8;

/// The working memory of the method that suits a call's number of rows. All of them add the leaves in one order.
pub(super) enum Scratch {
    Ranks(Vec<u32>),
    Narrow(questions::Scratch<Narrow>),
    Wide(questions::Scratch<Wide>),
}

pub(super) struct Columns {
    questions: Questions,
    /// Those of one output are together.
    trees: Vec<PreparedTree>,
    steps: Vec<MaskStep>,
    /// The same splits, for a few rows.
    forks: Vec<Fork>,
    /// For each level of the symmetric trees, the position of its answer, and its test for a few rows.
    levels: Vec<u32>,
    level_tests: Vec<Test>,
    /// The leaves of all trees, output after output, and then padding, so that a byte is always a valid index into a tree's.
    values: Vec<f64>,
    adds: bool,
}

/// It has either steps or levels.
struct PreparedTree {
    steps: Range<usize>,
    levels: Range<usize>,
    first_value: usize,
    leaves: usize,
    outputs: Range<usize>,
}

impl PreparedTree {
    fn is_small(&self) -> bool {
        self.leaves <= MAX_LEAVES
    }

    /// Where its leaves for one of its outputs start.
    fn values_for(&self, output: usize) -> usize {
        self.first_value + (output - self.outputs.start) * self.leaves
    }
}

impl Columns {
    pub fn takes(tree: &Tree) -> bool {
        tree.is_small() || tree.levels().is_some_and(|levels| levels.len() <= MAX_LEVELS)
    }

    /// Prepares trees that it [`takes`](Self::takes).
    pub fn new(shape: Shape, mut trees: Vec<Tree>) -> Self {
        trees.sort_by_key(|tree| tree.output);
        let symmetric = Vec::from_iter(trees.iter().map(Tree::levels));
        let asked = trees.iter().zip(&symmetric).flat_map(|(tree, levels)| levels.unwrap_or(&tree.splits));
        let (questions, answers) = Questions::new(shape.float_type, &Vec::from_iter(asked));
        let (tests, mut answers) = (questions.tests(), &answers[..]);
        let (mut steps, mut forks, mut levels, mut prepared) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut values =
            Vec::with_capacity(trees.iter().map(|tree| tree.values.len()).sum::<usize>() + MAX_LEAVES);
        for (tree, own_levels) in trees.iter().zip(symmetric) {
            let (first_step, first_level) = (steps.len(), levels.len());
            let own = answers.split_off(..own_levels.unwrap_or(&tree.splits).len()).unwrap_or_default();
            if own_levels.is_some() {
                levels.extend_from_slice(own);
            } else {
                add_steps(tree, own, &mut steps);
                add_forks(tree, own, &tests, &mut forks);
            }
            let outputs = tree.output.map_or(0..shape.outputs, |only| only..only + 1);
            let (first_value, width) = (values.len(), outputs.len());
            (0..width).for_each(|output| values.extend(tree.values[output..].iter().step_by(width)));
            let (steps, levels) = (first_step..steps.len(), first_level..levels.len());
            prepared.push(PreparedTree { steps, levels, first_value, leaves: tree.leaves(), outputs });
        }
        values.extend([0.0; MAX_LEAVES]);
        let level_tests = levels.iter().map(|&answer| tests[answer as usize]).collect();
        let adds = matches!(shape.aggregate, Aggregate::Sum | Aggregate::Average);
        Self { questions, trees: prepared, steps, forks, levels, level_tests, values, adds }
    }

    pub fn scratch(&self, rows: usize) -> Scratch {
        match rows {
            ..=FEW_ROWS => Scratch::Ranks(Vec::new()),
            _ if rows <= Narrow::ROWS => Scratch::Narrow(self.questions.scratch()),
            _ => Scratch::Wide(self.questions.scratch()),
        }
    }

    /// Adds the leaves of `rows` to `scores`.
    pub fn run(
        &self,
        isa: Isa,
        features: &[Column],
        rows: Range<usize>,
        scratch: &mut Scratch,
        scores: &mut Scores,
    ) {
        match scratch {
            Scratch::Ranks(ranks) => self.run_rows(features, rows, ranks, scores),
            Scratch::Narrow(masks) => self.run_blocks(isa, features, rows, masks, scores),
            Scratch::Wide(masks) => self.run_blocks(isa, features, rows, masks, scores),
        }
    }

    fn run_rows(&self, features: &[Column], rows: Range<usize>, ranks: &mut Vec<u32>, scores: &mut Scores) {
        for (at, row) in rows.enumerate() {
            self.questions.rank_row(features, row, ranks);
            for group in self.trees.chunks(SIDE_BY_SIDE) {
                let forks =
                    |tree: usize| group.get(tree).map_or(&[][..], |tree| &self.forks[tree.steps.clone()]);
                let leaves = paths::leaves::<SIDE_BY_SIDE>(array::from_fn(forks), &self.questions, ranks);
                for (tree, leaf) in group.iter().zip(leaves) {
                    let next_bit =
                        |leaf: u32, &test| 2 * leaf + u32::from(self.questions.goes_right(test, ranks));
                    let leaf = self.level_tests[tree.levels.clone()].iter().fold(leaf.into(), next_bit);
                    self.add_tree(tree, at, &[leaf], scores);
                }
            }
        }
    }

    #[inline(always)]
    fn add_tree<L: Copy + Into<u32>>(
        &self,
        tree: &PreparedTree,
        first: usize,
        leaves: &[L],
        scores: &mut Scores,
    ) {
        for output in tree.outputs.clone() {
            scores.add(first, leaves, &self.values[tree.values_for(output)..], Some(output));
        }
    }

    fn run_blocks<W: Width>(
        &self,
        isa: Isa,
        features: &[Column],
        rows: Range<usize>,
        scratch: &mut questions::Scratch<W>,
        scores: &mut Scores,
    ) {
        let (mut from, mut leaves) = ([Mask::ALL; MASKS], [[0; ROWS]; GROUP]);
        for start in rows.clone().step_by(W::ROWS) {
            let block = start..rows.end.min(start + W::ROWS);
            let (first, count) = (start - rows.start, block.len());
            isa.run(Answer { questions: &self.questions, features, rows: block, scratch });
            let answers = &scratch.answers[..];
            let alike = self.trees.chunk_by(|a, b| a.outputs == b.outputs && a.is_small() && b.is_small());
            for group in alike.flat_map(|same| same.chunks(GROUP)) {
                if !group[0].is_small() {
                    let ([high, low, ..], levels) = (&mut leaves, &self.levels[group[0].levels.clone()]);
                    let (upper, lower) = levels.split_at(levels.len() - 8);
                    isa.run(ReadLevels { levels: upper, answers, leaves: high });
                    isa.run(ReadLevels { levels: lower, answers, leaves: low });
                    let numbers: [u16; ROWS] =
                        array::from_fn(|row| u16::from_be_bytes([high[row], low[row]]));
                    self.add_tree(&group[0], first, &numbers[..count], scores);
                    continue;
                }
                for (tree, leaves) in group.iter().zip(&mut leaves) {
                    match &self.steps[tree.steps.clone()] {
                        [] => {
                            isa.run(ReadLevels { levels: &self.levels[tree.levels.clone()], answers, leaves })
                        }
                        steps => isa.run(Descend { steps, answers, from: &mut from, leaves }),
                    }
                }
                if self.adds {
                    for output in group[0].outputs.clone() {
                        self.add_group(group, output, &leaves, &mut scores.of_output(output, first)[..count]);
                    }
                } else {
                    group
                        .iter()
                        .zip(&leaves)
                        .for_each(|(tree, own)| self.add_tree(tree, first, &own[..count], scores));
                }
            }
        }
    }

    /// Keeps the scores of eight rows in registers, and reads their leaves with one load.
    #[inline(never)]
    fn add_group(
        &self,
        group: &[PreparedTree],
        output: usize,
        leaves: &[[u8; ROWS]; GROUP],
        scores: &mut [f64],
    ) {
        let values: [&[f64; MAX_LEAVES]; GROUP] = array::from_fn(|tree| {
            let first = group.get(tree).map_or(0, |tree| tree.values_for(output));
            self.values[first..].first_chunk().expect("the values are padded")
        });
        let add = |word: usize, mut sums: [f64; 8]| {
            for (values, leaves) in values[..group.len()].iter().zip(leaves) {
                let leaves = u64::from_le_bytes(leaves.as_chunks().0[word]);
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum += values[usize::from((leaves >> (8 * row)) as u8)];
                }
            }
            sums
        };
        let (whole, rest) = scores.as_chunks_mut();
        whole.iter_mut().enumerate().for_each(|(word, scores)| *scores = add(word, *scores));
        if !rest.is_empty() {
            let sums = add(whole.len(), array::from_fn(|row| *rest.get(row).unwrap_or(&0.0)));
            rest.copy_from_slice(&sums[..rest.len()]);
        }
    }

    pub fn trees(&self) -> usize {
        self.trees.len()
    }

    pub fn symmetric_trees(&self) -> usize {
        self.trees.iter().filter(|tree| tree.levels.len() > 1).count()
    }

    pub fn bytes(&self) -> usize {
        self.questions.bytes()
            + size_of_val(&*self.trees)
            + size_of_val(&*self.steps)
            + size_of_val(&*self.forks)
            + size_of_val(&*self.levels)
            + size_of_val(&*self.level_tests)
            + size_of_val(&*self.values)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.questions.scratch_bytes()
    }

    pub fn work_per_row(&self) -> usize {
        (self.questions.steps_per_row() + self.trees.len()) * LOOKUP_WORK + self.steps.len() / 2
    }
}

struct Answer<'a, W> {
    questions: &'a Questions,
    features: &'a [Column<'a>],
    rows: Range<usize>,
    scratch: &'a mut questions::Scratch<W>,
}

impl<W: Width> WithSimd for Answer<'_, W> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.questions.answer(W::instructions(simd), self.features, self.rows, S::F32_LANES, self.scratch);
    }
}
