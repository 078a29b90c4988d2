//! The kernels that find the leaves that rows reach, and combine them.

mod columns;
mod comparisons;
mod descent;
pub(super) mod features;
pub(super) mod keys;
mod levels;
mod mask;
mod paths;
mod questions;
mod ranks;
mod scores;
mod sets;
mod traversal;

use std::fmt;
use std::sync::Arc;

use self::columns::Columns;
pub(super) use self::mask::ROWS as BLOCK_ROWS;
use self::scores::Scores;
use self::traversal::Traversal;
use super::isa::Isa;
use super::{Cpu, CpuNeeds};
use crate::ir::Operand;
use crate::ir::forest::tree::Tree;
use crate::ir::forest::{FloatType, Forest};

/// The working memory of a tile that stays in the cache.
const TILE_BYTES: usize = 1 << 19;
/// What it may take to fill one block of rows, unless a single row needs more.
const MAX_TILE_BYTES: usize = 1 << 24;
const MAX_TILE_ROWS: usize = 4096;

/// The trees of a forest, each prepared for one of two kernels.
pub(super) struct CpuForest {
    isa: Isa,
    forest: Arc<Forest>,
    used: Vec<bool>,
    /// Evaluates every split of the small or symmetric trees for a vector of rows at a time.
    columns: Columns,
    /// Follows each row from the root of the others.
    traversal: Traversal,
}

impl CpuForest {
    pub fn new(Cpu { isa, .. }: Cpu, forest: &Arc<Forest>) -> Self {
        let (shape, mut trees) = (forest.shape, forest.trees.clone());
        let (small, rest) = match shape.float_type {
            _ if has_huge_sets(&trees) => (Vec::new(), trees),
            // A result in f64 would show another order of addition, so a tree that a cut has made small keeps its place.
            FloatType::F64 => {
                let rest = trees.split_off(trees.iter().take_while(|tree| tree.is_small()).count());
                (trees, rest)
            }
            FloatType::F32 => trees.into_iter().partition(Columns::takes),
        };
        let (columns, traversal) = (Columns::new(shape, small), Traversal::new(shape, rest));
        Self { isa, forest: Arc::clone(forest), used: forest.used_features(), columns, traversal }
    }

    /// The scores of `rows` rows, of which there is at least one.
    pub fn score(&self, features: &[Operand], rows: usize) -> Vec<f64> {
        let (shape, tile) = (self.forest.shape, self.tile_rows().min(rows));
        let (mut output, mut scores) = (vec![0.0; rows * shape.outputs], Scores::new(shape, tile));
        let (mut masks, mut walk) = (self.columns.scratch(rows), self.traversal.scratch(tile));
        features::with_columns(features, &self.used, rows, |columns| {
            for (first, output) in (0..rows).step_by(tile).zip(output.chunks_mut(tile * shape.outputs)) {
                let rows = first..rows.min(first + tile);
                scores.clear();
                self.columns.run(self.isa, columns, rows.clone(), &mut masks, &mut scores);
                self.traversal.run(self.isa, columns, rows, &mut walk, &mut scores);
                scores.write_rows(output);
            }
        });
        self.forest.finish(&mut output);
        output
    }

    pub fn needs(&self) -> CpuNeeds {
        let per_feature = size_of::<Operand>() + size_of::<features::Column>();
        let scratch = self.columns.scratch_bytes() + self.tile_rows() * self.bytes_per_row();
        CpuNeeds {
            bytes: self.used.len() + self.columns.bytes() + self.traversal.bytes(),
            tile_rows: self.tile_rows(),
            work_per_row: self.columns.work_per_row() + self.traversal.work_per_row(),
            ..CpuNeeds::buffers(scratch + self.used.len() * per_feature)
        }
    }

    fn tile_rows(&self) -> usize {
        let fewest = (MAX_TILE_BYTES / self.bytes_per_row()).clamp(1, BLOCK_ROWS);
        1 << (TILE_BYTES / self.bytes_per_row()).clamp(fewest, MAX_TILE_ROWS).ilog2()
    }

    fn bytes_per_row(&self) -> usize {
        self.forest.outputs() * size_of::<f64>() + self.traversal.bytes_per_row()
    }
}

/// Whether the column kernel, which visits every member of every set for each block, would take longer over that than
/// each of the block's rows takes to walk the trees.
fn has_huge_sets(trees: &[Tree]) -> bool {
    let small = || trees.iter().filter(|tree| tree.is_small());
    let members: usize = small().flat_map(|tree| &tree.splits).map(|split| split.rule.keys().len()).sum();
    members > BLOCK_ROWS * small().map(|tree| tree.mean_depth() + 1).sum::<usize>()
}

impl fmt::Display for CpuForest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trees({} by columns, {} by traversal)", self.columns.trees(), self.traversal.trees())?;
        match self.columns.symmetric_trees() {
            0 => Ok(()),
            count => write!(f, " with {count} symmetric"),
        }
    }
}
