//! Lays a forest out as a list of steps, with every factor that does not depend on the row.
//!
//! At a split, a row is in one of three cases: it goes left, it goes right, or it has already left the path at an earlier
//! split on the same feature. Each factor is stored for all three.

use std::collections::HashMap;
use std::ops::Range;

use super::quadrature;
use crate::base::limits::{MAX_EXPLAINED_DEPTH, MAX_EXPLAINED_FACTORS};
use crate::base::{Result, bail};
use crate::cpu::trees::keys::{Keys, MISSING_AS};
use crate::ir::forest::Forest;
use crate::ir::forest::tree::{Child, Rule, Tree};

/// A value for each case: left, right, and off the path.
pub(super) type Cases = [f32; 3];

/// The steps for one margin.
#[derive(Default)]
pub(super) struct ShapProgram {
    pub steps: Vec<ShapStep>,
    /// What the steps read, in their order: for each point of the quadrature, the factors that the step needs.
    pub constants: Vec<Cases>,
    /// The members of the sets that splits test, each set ascending.
    pub members: Vec<i32>,
    pub baseline: f64,
    /// The most levels of splits in a tree, and the most points.
    pub levels: usize,
    pub points: usize,
}

/// Enters a split, or leaves it once all the splits below it are done.
#[derive(Clone)]
pub(super) struct ShapStep {
    pub kind: Kind,
    /// The root is at 1, below a level that stands for no split.
    pub level: u16,
    pub points: u16,
    pub feature: u32,
    pub parent_feature: u32,
    /// The level of the nearest split above on the same feature, or 0, and the side that leads here from it.
    pub earlier: (u16, u8),
    /// Whether it or its parent has such a split above it. Otherwise no row is off the path.
    pub repeats: bool,
    pub slot: u32,
    pub test: Test,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Both children are splits. Its constants are the ratio of the product to its parent's.
    Fork,
    /// One child is a leaf. Its constants are the ratio, the leaf's term in the sum, and its term for the feature.
    Branch,
    /// Both children are leaves, so the step also leaves the split. It has those three constants, and the weight.
    Twig,
    /// Leaves a fork or a branch. Its constant is the weight of its sum for the parent's feature.
    Exit,
}

/// The keys that go left.
#[derive(Clone)]
pub(super) enum Test {
    AtMost(i32),
    OneOf(Range<u32>),
}

impl ShapProgram {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.constants[..]) + size_of_val(&self.members[..])
    }

    /// The size of the kernel's stack, in blocks of one number for each row.
    pub fn stack_blocks(&self) -> usize {
        2 * (self.levels + 1) * (self.points + 1)
    }
}

/// A program for each of `outputs`. `owners` has the feature of each of the forest's columns.
pub(super) fn build(
    forest: &Forest,
    outputs: Range<usize>,
    keys: &Keys,
    owners: &[usize],
    scale: f64,
) -> Result<Vec<ShapProgram>> {
    let mut programs = Vec::from_iter(
        outputs
            .clone()
            .map(|output| ShapProgram { baseline: scale * forest.base[output], ..ShapProgram::default() }),
    );
    let (mut rules, mut factors) = (HashMap::new(), 0);
    for tree in &forest.trees {
        let (levels, features) = measure(tree, owners)?;
        let rule = rules.entry(features.div_ceil(2)).or_insert_with_key(|&points| quadrature::rule(points));
        let own = tree.output.map_or(0..forest.outputs(), |only| only..only + 1);
        for output in own.clone().filter(|output| outputs.contains(output)) {
            factors += 12 * tree.splits.len() * rule.len();
            if factors > MAX_EXPLAINED_FACTORS {
                bail!(
                    Limit,
                    "its trees are so many or so deep that they need more than {MAX_EXPLAINED_FACTORS} factors"
                );
            }
            let mut values = Vec::from_iter(
                tree.values[output - own.start..].iter().step_by(own.len()).map(|value| scale * value),
            );
            // Only differences from the mean are left, so that a large constant in the leaves costs no digits.
            let (mean, program) = (mean(tree, &values), &mut programs[output - outputs.start]);
            values.iter_mut().for_each(|value| *value -= mean);
            program.baseline += mean;
            (program.levels, program.points) = (program.levels.max(levels), program.points.max(rule.len()));
            if !tree.splits.is_empty() {
                Writer { program, tree, keys, owners, rule, values, path: Vec::new() }.split(0);
            }
        }
    }
    Ok(programs)
}

/// The most splits on a path, and the most distinct features on one.
fn measure(tree: &Tree, owners: &[usize]) -> Result<(usize, usize)> {
    let (mut most, mut path) = ((0, 0), Vec::<(usize, usize)>::new());
    let mut pending = Vec::from_iter((!tree.splits.is_empty()).then_some((0, 0)));
    while let Some((index, depth)) = pending.pop() {
        if depth == MAX_EXPLAINED_DEPTH {
            bail!(Limit, "a tree is more than {MAX_EXPLAINED_DEPTH} levels deep");
        }
        let split = &tree.splits[index];
        let feature = owners[split.feature as usize];
        path.truncate(depth);
        let distinct =
            path.last().map_or(0, |above| above.1) + usize::from(path.iter().all(|above| above.0 != feature));
        path.push((feature, distinct));
        most = (most.0.max(depth + 1), most.1.max(distinct));
        for child in split.children {
            if let Child::Split(child) = child {
                pending.push((child as usize, depth + 1));
            }
        }
    }
    Ok(most)
}

/// The mean of the leaves' `values` over the training data.
fn mean(tree: &Tree, values: &[f64]) -> f64 {
    let mut means = vec![values[0]; tree.splits.len().max(1)];
    for (index, split) in tree.splits.iter().enumerate().rev() {
        let [left, right] = split.children.map(|child| match child {
            Child::Split(child) => means[child as usize],
            Child::Leaf(leaf) => values[leaf as usize],
        });
        let shares = tree.shares(index);
        means[index] = shares[0] * left + shares[1] * right;
    }
    means[0]
}

/// The way from a split to one of its children.
#[derive(Clone, Copy)]
struct Edge {
    feature: usize,
    side: usize,
    share: f64,
    /// The product of the shares of the edges above on the same feature.
    before: f64,
    repeats: bool,
}

impl Edge {
    /// For each case at the point `t` with the weight `w`: the ratio by which the edge changes the product, and the weight
    /// of the sum below it in the feature's contribution. Both undo those of the feature's previous edge.
    fn at(self, (t, w): (f64, f64)) -> [[f64; 3]; 2] {
        let (followed, after) = (|z: f64| z * (1.0 - t) + t, self.before * self.share);
        let weight = |z: f64| w * (1.0 - z) / followed(z);
        let mut ratios =
            [followed(after) / followed(self.before), after * (1.0 - t) / followed(self.before), self.share];
        let mut weights = [weight(after) - weight(self.before), -w / (1.0 - t) - weight(self.before), 0.0];
        ratios.swap(0, self.side);
        weights.swap(0, self.side);
        [ratios, weights]
    }
}

struct Writer<'a> {
    program: &'a mut ShapProgram,
    tree: &'a Tree,
    keys: &'a Keys,
    owners: &'a [usize],
    rule: &'a [(f64, f64)],
    values: Vec<f64>,
    path: Vec<Edge>,
}

impl Writer<'_> {
    /// Writes the steps of a split and of those below it.
    fn split(&mut self, index: usize) {
        let (split, parent) = (&self.tree.splits[index], self.path.last().copied());
        let feature = self.owners[split.feature as usize];
        let earlier = self.path.iter().rposition(|edge| edge.feature == feature);
        let before = earlier.map_or(1.0, |level| self.path[level].before * self.path[level].share);
        let edges = [0, 1].map(|side| Edge {
            feature,
            side,
            share: self.tree.shares(index)[side],
            before,
            repeats: earlier.is_some(),
        });
        let leaves =
            Vec::from_iter(edges.iter().zip(split.children).filter_map(|(&edge, child)| match child {
                Child::Leaf(leaf) => Some((edge, self.values[leaf as usize])),
                Child::Split(_) => None,
            }));
        let (slot, test) = self.test(index);
        let step = ShapStep {
            kind: [Kind::Fork, Kind::Branch, Kind::Twig][leaves.len()],
            level: self.path.len() as u16 + 1,
            points: self.rule.len() as u16,
            feature: feature as u32,
            parent_feature: parent.map_or(feature, |parent| parent.feature) as u32,
            earlier: earlier.map_or((0, 0), |level| (level as u16 + 1, self.path[level].side as u8)),
            repeats: earlier.is_some() || parent.is_some_and(|parent| parent.repeats),
            slot,
            test,
        };
        let entering = |point| parent.map_or([[1.0; 3], [0.0; 3]], |parent| parent.at(point));
        for &point in self.rule {
            let ([ratios, weights], mut sum, mut own) = (entering(point), [0.0; 3], [0.0; 3]);
            for &(edge, value) in &leaves {
                let [ratios, weights] = edge.at(point);
                for case in 0..3 {
                    sum[case] += value * ratios[case];
                    own[case] += value * ratios[case] * weights[case];
                }
            }
            self.push(&[ratios, sum, own, weights][..[1, 3, 4][leaves.len()]]);
        }
        self.program.steps.push(step.clone());
        if step.kind == Kind::Twig {
            return;
        }
        for (edge, child) in edges.into_iter().zip(split.children) {
            if let Child::Split(child) = child {
                self.path.push(edge);
                self.split(child as usize);
                self.path.pop();
            }
        }
        if parent.is_some() {
            self.rule.iter().for_each(|&point| self.push(&entering(point)[1..]));
            self.program.steps.push(ShapStep { kind: Kind::Exit, ..step });
        }
    }

    fn push(&mut self, factors: &[[f64; 3]]) {
        self.program.constants.extend(factors.iter().map(|cases| cases.map(|factor| factor as f32)));
    }

    fn test(&mut self, index: usize) -> (u32, Test) {
        let (split, members) = (&self.tree.splits[index], &mut self.program.members);
        let ((slot, mut keys), start) = (self.keys.of_split(split), members.len() as u32);
        if let Rule::AtMost(_) = split.rule {
            return (slot, Test::AtMost(keys.next().unwrap_or_default()));
        }
        members.extend(split.missing_goes_left.then_some(MISSING_AS[0]).into_iter().chain(keys));
        (slot, Test::OneOf(start..members.len() as u32))
    }
}
