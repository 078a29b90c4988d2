//! Runs small trees a block of rows at a time: it answers their questions, finds their leaves and adds them up.

use std::array;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::descent::{Descend, MAX_LEAVES, Step, add_steps};
use super::mask::{Mask, ROWS};
use super::questions::{Questions, Scratch};
use super::scores::Scores;
use crate::cpu::isa::Isa;
use crate::trees::tree::{Shape, Tree};
use crate::trees::{Aggregate, Column};

/// Trees whose leaves are added in one pass over the scores.
const GROUP: usize = 16;
/// The multiply-adds that take as long as a look-up for one row. Two splits take as long as one.
const LOOKUP_WORK: usize = 16;

pub(super) struct Columns {
    questions: Questions,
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
}

impl Columns {
    /// Prepares trees of at most [`MAX_LEAVES`].
    pub fn new(shape: Shape, mut trees: Vec<Tree>) -> Self {
        trees.sort_by_key(|tree| tree.output);
        let (questions, answers) = Questions::new(shape.precision, &trees);
        let mut steps = Vec::with_capacity(answers.len());
        let mut values =
            Vec::with_capacity(trees.iter().map(|tree| tree.values.len()).sum::<usize>() + MAX_LEAVES);
        let mut plans = Vec::with_capacity(trees.len());
        for tree in trees {
            let own = steps.len()..steps.len() + tree.splits.len();
            add_steps(&tree, &answers[own.clone()], &mut steps);
            plans.push(Plan { steps: own, first_value: values.len(), output: tree.output });
            values.extend(&tree.values);
        }
        values.extend([0.0; MAX_LEAVES]);
        let adds = matches!(shape.aggregate, Aggregate::Sum | Aggregate::Average);
        Self { questions, trees: plans, steps, values, adds }
    }

    pub fn scratch(&self) -> Scratch {
        self.questions.scratch()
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
        let (mut from, mut leaves) = ([Mask::ALL; MAX_LEAVES + 1], [[0; ROWS]; GROUP]);
        for start in rows.clone().step_by(ROWS) {
            let block = start..rows.end.min(start + ROWS);
            let (first, count) = (start - rows.start, block.len());
            isa.run(Answer { questions: &self.questions, features, rows: block, scratch });
            for group in self.trees.chunk_by(|a, b| a.output == b.output).flat_map(|same| same.chunks(GROUP))
            {
                for (tree, leaves) in group.iter().zip(&mut leaves) {
                    let steps = &self.steps[tree.steps.clone()];
                    isa.run(Descend { steps, answers: &scratch.answers, from: &mut from, leaves });
                }
                match group[0].output {
                    Some(output) if self.adds => {
                        self.add_group(group, &leaves, &mut scores.of_output(output, first)[..count]);
                    }
                    _ => group.iter().zip(&leaves).for_each(|(tree, leaves)| {
                        scores.add(first, &leaves[..count], &self.values[tree.first_value..], tree.output);
                    }),
                }
            }
        }
    }

    /// Keeps the scores of eight rows in registers, and reads their leaves with one load.
    #[inline(never)]
    fn add_group(&self, group: &[Plan], leaves: &[[u8; ROWS]; GROUP], scores: &mut [f64]) {
        let values: [&[f64; MAX_LEAVES]; GROUP] = array::from_fn(|tree| {
            let first = group.get(tree).map_or(0, |tree| tree.first_value);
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

    pub fn bytes(&self) -> usize {
        self.questions.bytes()
            + size_of_val(&*self.trees)
            + size_of_val(&*self.steps)
            + size_of_val(&*self.values)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.questions.scratch_bytes()
    }

    pub fn work_per_row(&self) -> usize {
        (self.questions.steps_per_row() + self.trees.len()) * LOOKUP_WORK + self.steps.len() / 2
    }
}

struct Answer<'a> {
    questions: &'a Questions,
    features: &'a [Column<'a>],
    rows: Range<usize>,
    scratch: &'a mut Scratch,
}

impl WithSimd for Answer<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.questions.answer(simd, self.features, self.rows, self.scratch);
    }
}
