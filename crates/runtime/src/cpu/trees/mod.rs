//! The kernels that find the leaves that rows reach, and combine them.

mod columns;
mod descent;
mod keys;
mod mask;
mod paths;
mod questions;
mod ranks;
mod scores;
mod traversal;

use self::columns::Columns;
use self::scores::Scores;
use self::traversal::Traversal;
use super::Cpu;
use super::isa::Isa;
use crate::trees::tree::{Shape, Tree};
use crate::trees::{Column, Kernel, Precision};

/// The working memory of a tile that stays in the cache.
const TILE_BYTES: usize = 1 << 19;
/// What it may take to fill one block of rows, unless a single row needs more.
const MAX_TILE_BYTES: usize = 1 << 24;
const MAX_TILE_ROWS: usize = 4096;

/// Whether [`Kernel::Columns`] can run it.
pub(crate) fn is_small(tree: &Tree) -> bool {
    tree.leaves() <= descent::MAX_LEAVES && !tree.shares_nodes()
}

/// The trees of a forest, each prepared for one kernel.
pub(crate) struct Kernels {
    isa: Isa,
    shape: Shape,
    used: Vec<bool>,
    columns: Columns,
    traversal: Traversal,
}

impl Kernels {
    pub fn new(cpu: Cpu, shape: Shape, mut trees: Vec<Tree>, preferred: Option<Kernel>) -> Self {
        let mut used = vec![false; shape.features];
        trees.iter().flat_map(|tree| &tree.splits).for_each(|split| used[split.feature as usize] = true);
        let (small, rest) = match preferred {
            Some(Kernel::Traversal) => (Vec::new(), trees),
            // A result in f64 would show another order of addition, so a tree that a cut has made small keeps its place.
            None if shape.precision == Precision::F64 => {
                let rest = trees.split_off(trees.iter().take_while(|tree| is_small(tree)).count());
                (trees, rest)
            }
            Some(Kernel::Columns) | None => trees.into_iter().partition(is_small),
        };
        let (columns, traversal) = (Columns::new(shape, small), Traversal::new(shape, rest));
        Self { isa: cpu.isa, shape, used, columns, traversal }
    }

    /// Fills `output` with whole rows of combined leaves. The columns that are used have as many rows.
    pub fn run(&self, columns: &[Column], output: &mut [f64]) {
        let rows = output.len() / self.shape.outputs;
        let tile = self.tile_rows().min(rows).max(1);
        let mut scores = Scores::new(self.shape, tile);
        let (mut masks, mut walk) = (self.columns.scratch(rows), self.traversal.scratch(tile));
        for (first, output) in (0..rows).step_by(tile).zip(output.chunks_mut(tile * self.shape.outputs)) {
            let rows = first..rows.min(first + tile);
            scores.clear();
            self.columns.run(self.isa, columns, rows.clone(), &mut masks, &mut scores);
            self.traversal.run(self.isa, columns, rows, &mut walk, &mut scores);
            scores.write_rows(output);
        }
    }

    pub fn uses(&self, feature: usize) -> bool {
        self.used.get(feature) == Some(&true)
    }

    pub fn trees_on(&self, kernel: Kernel) -> usize {
        match kernel {
            Kernel::Columns => self.columns.trees(),
            Kernel::Traversal => self.traversal.trees(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.used.len() + self.columns.bytes() + self.traversal.bytes()
    }

    pub fn working_bytes(&self) -> usize {
        self.columns.scratch_bytes() + self.tile_rows() * self.bytes_per_row()
    }

    pub fn tile_rows(&self) -> usize {
        let fewest = (MAX_TILE_BYTES / self.bytes_per_row()).clamp(1, mask::ROWS);
        1 << (TILE_BYTES / self.bytes_per_row()).clamp(fewest, MAX_TILE_ROWS).ilog2()
    }

    pub fn work_per_row(&self) -> usize {
        self.columns.work_per_row() + self.traversal.work_per_row()
    }

    fn bytes_per_row(&self) -> usize {
        self.shape.outputs * size_of::<f64>() + self.traversal.bytes_per_row()
    }
}
