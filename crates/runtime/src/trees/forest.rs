//! A forest that is ready to run.

use std::fmt;

use super::tree::{Shape, Tree};
use super::{Aggregate, Column, Kernel};
use crate::Result;
use crate::cpu::Cpu;
use crate::cpu::trees::{Kernels, is_small};
use crate::domain::Possible;
use crate::error::bail;
use crate::script::{Builder, Op, Value};
use crate::work::Work;

/// Trees that turn columns of features into raw scores. `Display` describes it in one line.
pub struct Forest {
    pub(super) shape: Shape,
    pub(super) base: Vec<f64>,
    pub(super) parameters: usize,
    /// What an average divides by.
    pub(super) count: usize,
    pub(super) splits: usize,
    /// The trees that the kernels were prepared from, for [cutting](Self::cut) and for a GPU.
    pub(super) source: Vec<Tree>,
    pub(super) can_be_cut: bool,
    pub(super) kernels: Kernels,
}

impl Forest {
    /// Cutting prepares the kernels again, which for a larger forest could take longer than the query.
    pub(super) const MOST_PARAMETERS_TO_CUT: usize = 1 << 20;

    /// Without the branches that rows within `columns` cannot take, and the trees of other `outputs` than these.
    /// `None` if there are none.
    pub(crate) fn cut(&self, columns: &[Possible], outputs: Option<&[usize]>) -> Option<Self> {
        let is_read = |tree: &&Tree| tree.output.zip(outputs).is_none_or(|(own, read)| read.contains(&own));
        let trees = self.can_be_cut.then_some(&self.source)?.iter().filter(is_read);
        let trees: Vec<Tree> = trees.map(|tree| tree.cut(columns, self.shape.precision)).collect();
        let splits = trees.iter().map(|tree| tree.splits.len()).sum();
        (splits < self.splits).then(|| {
            let kernels = Kernels::new(Cpu::detect(), self.shape, trees.clone(), None);
            Self { base: self.base.clone(), splits, source: trees, can_be_cut: false, kernels, ..*self }
        })
    }

    pub(crate) fn splits(&self) -> usize {
        self.splits
    }

    pub(crate) fn source(&self) -> (Shape, &[Tree]) {
        (self.shape, &self.source)
    }

    /// What [`run`](Self::run) gives, as steps of a script.
    pub(crate) fn write_script<'a>(&'a self, script: &mut Builder<'a>, features: &[Value]) -> Vec<Value> {
        let finish = |(score, &base): (Value, &f64), script: &mut Builder| {
            let score = match self.shape.aggregate {
                Aggregate::Sum => score,
                Aggregate::Average => script.apply(Op::Div, &[score, (self.count.max(1) as f64).into()]),
                Aggregate::Min | Aggregate::Max => {
                    script.choose(Op::Equal, &[score, score], [score, 0.0.into()])
                }
            };
            script.apply(Op::Add, &[score, base.into()])
        };
        script.leaves(self, features).into_iter().zip(&self.base).map(|pair| finish(pair, script)).collect()
    }

    /// The work in its small trees, and in the others.
    pub(crate) fn works(&self) -> [Work; 2] {
        [true, false].map(|small| {
            let trees = self.source.iter().filter(|tree| is_small(tree) == small);
            Work::Trees { steps: trees.map(|tree| tree.mean_depth() + 1).sum(), small }
        })
    }

    /// Fills `scores` with whole rows of outputs: the combined leaves plus the base values. There is a column for
    /// each feature; one that the forest does not [use](Self::uses) may be empty.
    ///
    /// Each call allocates its working memory, so give it [`tile_rows`](Self::tile_rows) rows or more.
    pub fn run(&self, columns: &[Column], scores: &mut [f64]) -> Result<()> {
        let Shape { features, outputs, aggregate, .. } = self.shape;
        let rows = scores.len() / outputs;
        if columns.len() != features || rows * outputs != scores.len() {
            bail!(
                Input,
                "the trees take {features} features and give {outputs} outputs a row, but got {} features and \
                 room for {} outputs",
                columns.len(),
                scores.len()
            );
        }
        if let Some(feature) = (0..features).find(|&at| self.uses(at) && columns[at].len() != rows) {
            bail!(Input, "feature {feature} has {} values for {rows} rows", columns[feature].len());
        }
        self.kernels.run(columns, scores);
        let trees = self.count.max(1) as f64;
        for (score, base) in scores.iter_mut().zip(self.base.iter().cycle()) {
            *score = match aggregate {
                Aggregate::Average => *score / trees + base,
                Aggregate::Min | Aggregate::Max if score.is_nan() => *base,
                _ => *score + base,
            };
        }
        Ok(())
    }

    /// The number of feature columns.
    pub fn features(&self) -> usize {
        self.shape.features
    }

    /// Whether any split tests `feature`.
    pub fn uses(&self, feature: usize) -> bool {
        self.kernels.uses(feature)
    }

    /// The number of scores for a row.
    pub fn outputs(&self) -> usize {
        self.shape.outputs
    }

    /// The number of trees.
    pub fn trees(&self) -> usize {
        self.trees_on(Kernel::Columns) + self.trees_on(Kernel::Traversal)
    }

    /// The number of trees that `kernel` runs.
    pub fn trees_on(&self, kernel: Kernel) -> usize {
        self.kernels.trees_on(kernel)
    }

    /// The number of splits, leaf values and members of sets.
    pub fn parameters(&self) -> usize {
        self.parameters
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.kernels.bytes()
            + size_of_val(&self.base[..])
            + self.source.iter().map(Tree::bytes).sum::<usize>()
    }

    /// The further memory that one call of [`run`](Self::run) uses, however many rows it scores.
    pub fn working_bytes(&self) -> usize {
        self.kernels.working_bytes()
    }

    /// The rows that it works on at a time.
    pub fn tile_rows(&self) -> usize {
        self.kernels.tile_rows()
    }

    /// About how many multiply-adds of a network take as long as one row.
    pub fn work_per_row(&self) -> usize {
        self.kernels.work_per_row()
    }
}

impl fmt::Display for Forest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, traversal) = (self.trees_on(Kernel::Columns), self.trees_on(Kernel::Traversal));
        write!(f, "Trees({columns} by columns, {traversal} by traversal)")
    }
}
