//! Answers each distinct question of a forest's splits once for a block, as the mask of the rows that go right.
//!
//! The rows are put into buckets by their rank among a feature's bounds. The answer to a comparison is then a
//! running union of buckets, so it takes a few instructions for the whole block.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use pulp::Simd;

use super::comparisons;
use super::features::Column;
use super::mask::{self, Mask, ROWS, Width};
use super::ranks::Bounds;
use crate::ir::forest::FloatType;
use crate::ir::forest::tree::{Rule, Split};

pub(super) struct Questions {
    /// Their answers follow each other in this order.
    groups: Vec<Group>,
    count: usize,
}

/// The comparisons of one feature, or its sets.
struct Group {
    feature: usize,
    bounds: Bounds,
    asked: Asked,
}

/// Questions in terms of ranks, each with whether a missing value goes right.
enum Asked {
    /// The highest rank that goes left, in descending order. Each bound's rank is there once or twice.
    Comparisons(Vec<(u32, bool)>),
    /// The ranks that go left.
    Sets(Vec<(Box<[u32]>, bool)>),
}

/// A question for one row.
#[derive(Clone, Copy)]
pub(super) struct Test {
    /// The position of the rank that it reads.
    rank: u32,
    /// The highest rank that goes left, or [`SET`] plus the position of a set in its group.
    bound: u32,
}

const SET: u32 = 1 << 31;

pub(super) struct Scratch<W> {
    pub answers: Vec<Mask<W>>,
    /// The rows of each rank, and then those that are missing. They are all empty between groups.
    buckets: Vec<Mask<W>>,
}

impl Questions {
    /// Also returns the position of the answer for each of the `asked` splits.
    pub fn new(float_type: FloatType, asked: &[&Split]) -> (Self, Vec<u32>) {
        let mut splits = BTreeMap::<(u32, bool), Vec<(&Split, usize)>>::new();
        let mut positions = vec![0; asked.len()];
        for (index, &split) in asked.iter().enumerate() {
            let is_set = matches!(split.rule, Rule::OneOf(_));
            splits.entry((split.feature, is_set)).or_default().push((split, index));
        }
        let (mut groups, mut count) = (Vec::new(), 0);
        for ((feature, is_set), mut splits) in splits {
            splits.sort_unstable_by(|(a, _), (b, _)| question(b).cmp(&question(a)));
            let mut distinct = Vec::new();
            for same in splits.chunk_by(|(a, _), (b, _)| question(a) == question(b)) {
                same.iter().for_each(|&(_, index)| positions[index] = (count + distinct.len()) as u32);
                distinct.push(question(same[0].0));
            }
            count += distinct.len();
            groups.push(Group::new(float_type, feature as usize, is_set, &distinct));
        }
        (Self { groups, count }, positions)
    }

    pub fn scratch<W: Width>(&self) -> Scratch<W> {
        Scratch { answers: vec![Mask::NONE; self.count], buckets: vec![Mask::NONE; self.buckets()] }
    }

    /// Answers for `rows`, which are at most a block. The bits after them are arbitrary. The processor has `lanes` of f32.
    #[inline(always)]
    pub fn answer<S: Simd, W: Width>(
        &self,
        simd: S,
        features: &[Column],
        rows: Range<usize>,
        lanes: usize,
        scratch: &mut Scratch<W>,
    ) {
        let (mut ranks, mut answers) = ([0; ROWS], &mut scratch.answers[..]);
        let ranks = &mut ranks[..rows.len()];
        for (position, Group { feature, bounds, asked }) in self.groups.iter().enumerate() {
            self.groups.get(position + 1).iter().for_each(|next| next.bounds.prefetch());
            let own;
            let (column, float_type) = (features[*feature].slice(rows.clone()), bounds.float_type);
            (own, answers) = answers.split_at_mut(asked.len());
            if let Asked::Comparisons(few) = asked
                && few.len() <= comparisons::most_bounds(float_type, lanes)
            {
                comparisons::answer(
                    column,
                    float_type,
                    few.iter().map(|&(rank, missing)| (bounds.key(rank), missing)),
                    own,
                );
                continue;
            }
            let buckets = &mut scratch.buckets[..=bounds.missing() as usize];
            bounds.rank_all(column, ranks);
            mask::sort_rows(ranks, buckets);
            let missing = mem::replace(&mut buckets[bounds.missing() as usize], Mask::NONE);
            match asked {
                Asked::Comparisons(comparisons) => {
                    let mut above = Mask::NONE;
                    for (&(rank, missing_goes_right), answer) in comparisons.iter().zip(own) {
                        above = above.or(simd, mem::replace(&mut buckets[rank as usize + 1], Mask::NONE));
                        *answer = above.or(simd, missing.only_if(simd, missing_goes_right));
                    }
                    buckets[0] = Mask::NONE;
                }
                Asked::Sets(sets) => {
                    for ((members, missing_goes_right), answer) in sets.iter().zip(own) {
                        let mut left = missing.only_if(simd, !missing_goes_right);
                        for &rank in members {
                            left = left.or(simd, buckets[rank as usize]);
                        }
                        *answer = left.xor(simd, Mask::ALL);
                    }
                    if buckets.len() <= ranks.len() {
                        buckets.fill(Mask::NONE);
                    } else {
                        ranks.iter().for_each(|&rank| buckets[rank as usize] = Mask::NONE);
                    }
                }
            }
        }
    }

    /// Each question as a test of a row's [ranks](Self::rank_row), by the position of its answer.
    pub fn tests(&self) -> Vec<Test> {
        let mut tests = Vec::with_capacity(self.count);
        for (group, Group { asked, .. }) in (0..).zip(&self.groups) {
            let test =
                |bound, missing_goes_right| Test { rank: 2 * group + u32::from(missing_goes_right), bound };
            match asked {
                Asked::Comparisons(own) => {
                    tests.extend(own.iter().map(|&(rank, missing)| test(rank, missing)))
                }
                Asked::Sets(own) => {
                    tests.extend((SET..).zip(own).map(|(set, &(_, missing))| test(set, missing)))
                }
            }
        }
        tests
    }

    /// Two ranks for each group: one for the tests that send a missing value left, where that has the lowest rank, and
    /// one for those that send it right.
    pub fn rank_row(&self, features: &[Column], row: usize, ranks: &mut Vec<u32>) {
        ranks.clear();
        for Group { feature, bounds, .. } in &self.groups {
            ranks.extend(bounds.rank_one(features[*feature], row).map_or([0, u32::MAX], |rank| [rank; 2]));
        }
    }

    #[inline(always)]
    pub fn goes_right(&self, Test { rank, bound }: Test, ranks: &[u32]) -> bool {
        match bound.checked_sub(SET) {
            None => ranks[rank as usize] > bound,
            Some(set) => self.is_outside(rank as usize / 2, set as usize, ranks[rank as usize | 1]),
        }
    }

    #[inline(never)]
    fn is_outside(&self, group: usize, set: usize, rank: u32) -> bool {
        let Asked::Sets(sets) = &self.groups[group].asked else { return false };
        let (members, missing_goes_right) = &sets[set];
        if rank == u32::MAX { *missing_goes_right } else { members.binary_search(&rank).is_err() }
    }

    /// The steps of all the searches for one row's ranks.
    pub fn steps_per_row(&self) -> usize {
        self.groups.iter().map(|group| group.bounds.steps() + 2).sum()
    }

    pub fn bytes(&self) -> usize {
        let of_group = |group: &Group| {
            let asked = match &group.asked {
                Asked::Comparisons(comparisons) => size_of_val(&**comparisons),
                Asked::Sets(sets) => sets.iter().map(|set| size_of_val(set) + size_of_val(&*set.0)).sum(),
            };
            size_of::<Group>() + group.bounds.bytes() + asked
        };
        self.groups.iter().map(of_group).sum()
    }

    pub fn scratch_bytes(&self) -> usize {
        (self.count + self.buckets()) * ROWS / 8
    }

    fn buckets(&self) -> usize {
        self.groups.iter().map(|group| group.bounds.missing() as usize + 1).max().unwrap_or(0)
    }
}

/// What a split asks of its feature, and whether a missing value goes right.
fn question(split: &Split) -> (&Rule, bool) {
    (&split.rule, !split.missing_goes_left)
}

impl Asked {
    fn len(&self) -> usize {
        match self {
            Self::Comparisons(comparisons) => comparisons.len(),
            Self::Sets(sets) => sets.len(),
        }
    }
}

impl Group {
    /// `questions` are distinct, in descending order.
    fn new(float_type: FloatType, feature: usize, is_set: bool, questions: &[(&Rule, bool)]) -> Self {
        let bounds = Bounds::new(float_type, questions.iter().flat_map(|(rule, _)| rule.bounds()).collect());
        let rank = |&key: &i64| bounds.rank(key);
        let ranks = questions.iter().map(|&(rule, missing)| (rule.keys().iter().map(rank), missing));
        let asked = if is_set {
            Asked::Sets(ranks.map(|(ranks, missing)| (ranks.collect(), missing)).collect())
        } else {
            Asked::Comparisons(
                ranks.flat_map(|(ranks, missing)| ranks.map(move |it| (it, missing))).collect(),
            )
        };
        Self { feature, bounds, asked }
    }
}
