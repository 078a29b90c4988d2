//! Cuts the branches that no row of a query can take.

use super::tree::{Child, Rule, Split, Tree};
use super::{FloatType, Forest};
use crate::ir::Possible;

/// After a cut the kernels are prepared again, which for a larger forest could take longer than the query.
const MOST_PARAMETERS_TO_CUT: usize = 1 << 20;

impl Forest {
    /// Without the branches that rows within `columns` cannot take, and the trees of other `outputs` than these.
    /// `None` if there are none. A tree that could make an unread output NaN stays, because that makes the row NULL.
    pub(crate) fn cut(&self, columns: &[Possible], outputs: Option<&[usize]>) -> Option<Self> {
        if self.parameters > MOST_PARAMETERS_TO_CUT {
            return None;
        }
        let is_needed = |tree: &&Tree| {
            tree.output.zip(outputs).is_none_or(|(own, read)| read.contains(&own))
                || tree.values.iter().any(|value| !value.is_finite())
        };
        let trees = self.trees.iter().filter(is_needed).map(|tree| tree.cut(columns, self.shape.float_type));
        let cut = Self { base: self.base.clone(), trees: trees.collect(), ..*self };
        (cut.splits() < self.splits()).then_some(cut)
    }
}

impl Tree {
    /// The tree for rows whose features are within `columns`. One that shares nodes stays whole, because cutting
    /// would copy a subtree for each path to it.
    pub(super) fn cut(&self, columns: &[Possible], float_type: FloatType) -> Self {
        if self.shares_nodes() {
            return self.clone();
        }
        let width = self.values.len() / self.leaves();
        let mut tree = Self {
            splits: Vec::new(),
            values: Vec::new(),
            leaves: 0,
            output: self.output,
            total_depth: 0,
            covers: Vec::new(),
        };
        let root = if self.splits.is_empty() { Child::Leaf(0) } else { Child::Split(0) };
        let mut pending = vec![(root, None::<(usize, usize)>, 0)];
        while let Some((node, parent, depth)) = pending.pop() {
            let kept = match node {
                Child::Split(index) => {
                    let split = &self.splits[index as usize];
                    if let Some(side) = split.only_side(&columns[split.feature as usize], float_type) {
                        pending.push((split.children[side], parent, depth));
                        continue;
                    }
                    let own = tree.splits.len();
                    pending.extend([1, 0].map(|side| (split.children[side], Some((own, side)), depth + 1)));
                    tree.splits.push(split.clone());
                    Child::Split(own as u32)
                }
                Child::Leaf(index) => {
                    tree.values.extend(&self.values[index as usize * width..][..width]);
                    tree.total_depth += depth;
                    tree.leaves += 1;
                    Child::Leaf(tree.leaves as u32 - 1)
                }
            };
            if let Some((parent, side)) = parent {
                tree.splits[parent].children[side] = kept;
            }
        }
        tree
    }
}

impl Split {
    /// The side that all the `possible` values go to, if they agree.
    fn only_side(&self, possible: &Possible, float_type: FloatType) -> Option<usize> {
        let mut left = possible.missing && self.missing_goes_left;
        let mut right = possible.missing && !self.missing_goes_left;
        for span in &possible.spans {
            let [low, high] = span.map(|end| float_type.nearest(end).0);
            let (some, all) = match &self.rule {
                &Rule::AtMost(bound) => (low <= bound, high <= bound),
                Rule::OneOf(members) => {
                    let next = members.get(members.partition_point(|&member| member < low));
                    let some = next.is_some_and(|&member| member <= high);
                    (some, some && low == high)
                }
            };
            (left, right) = (left || some, right || !all);
        }
        (!(left && right)).then_some(usize::from(right))
    }
}
