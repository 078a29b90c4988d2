//! SHAP values of a forest, with each branch weighted by its share of the training data.
//!
//! A leaf with value `v` gives feature `i` the integral over `t` in `[0, 1]` of `v * (o_i - z_i) * prod(z_j + (o_j - z_j) * t)`,
//! where `j` runs over the other features on its path, `z_j` is the product of the shares of that feature's branches, and
//! `o_j` is 1 if the row follows all of them. That is a polynomial, so Gauss-Legendre quadrature is exact. One walk of a tree
//! serves all its leaves: it carries the product down at each point, and the sum of `v` times the product back up.
//!
//! Only `o` depends on the row. So [`program`] computes every factor beforehand for each case, and [`kernel`] lays rows
//! across the lanes and picks the case with a mask.

mod kernel;
mod program;
mod quadrature;

use std::ops::Range;

use self::kernel::{BLOCK_ROWS, Block, Walk};
use self::program::ShapProgram;
use super::CpuNeeds;
use super::isa::Isa;
use super::trees::features::{Column, with_columns};
use super::trees::keys::{Keys, ReadKeys};
use crate::base::Result;
use crate::ir::forest::Forest;
use crate::ir::{Attribution, Operand};

pub(super) struct Shap {
    isa: Isa,
    keys: Keys,
    used: Vec<bool>,
    /// The features that have a column in the forest, ascending. A program numbers them by their position here.
    features: Vec<u32>,
    width: usize,
    /// For each margin that may be asked for.
    programs: Vec<ShapProgram>,
    has_choice: bool,
}

impl Shap {
    pub fn new(isa: Isa, attribution: &Attribution, forest: &Forest) -> Result<Self> {
        let (keys, mut features) =
            (Keys::new(forest.shape.float_type, &forest.trees), attribution.owners.clone());
        features.sort_unstable();
        features.dedup();
        let owners = Vec::from_iter(
            attribution.owners.iter().map(|owner| features.partition_point(|other| other < owner)),
        );
        let outputs = attribution.output.map_or(0..forest.outputs(), |only| only..only + 1);
        let programs = program::build(forest, outputs, &keys, &owners, attribution.scale)?;
        let (width, has_choice) = (attribution.features + 1, attribution.output.is_none());
        Ok(Self { isa, keys, used: forest.used_features(), features, width, programs, has_choice })
    }

    /// For each row, the contribution of each feature and then the baseline.
    pub fn run(&self, operands: &[Operand], rows: usize) -> Vec<f32> {
        let (operands, chosen) = operands.split_at(operands.len() - usize::from(self.has_choice));
        let mut results = vec![0.0; rows * self.width];
        let mut by_program = vec![Vec::new(); self.programs.len()];
        let chosen = chosen.first().map(|chosen| chosen.data.ints());
        (0..rows)
            .for_each(|row| by_program[chosen.as_ref().map_or(0, |chosen| chosen[row] as usize)].push(row));
        let mut slots = vec![[0; BLOCK_ROWS]; self.keys.slots()];
        let mut sums = vec![Block::ZERO; self.features.len()];
        with_columns(operands, &self.used, rows, |columns| {
            for (program, rows) in self.programs.iter().zip(&by_program) {
                for rows in rows.chunks(BLOCK_ROWS) {
                    self.read_keys(columns, rows, &mut slots);
                    sums.fill(Block::ZERO);
                    self.isa.run(Walk { program, slots: &slots, rows: rows.len(), sums: &mut sums });
                    for (lane, &row) in rows.iter().enumerate() {
                        let results = &mut results[row * self.width..][..self.width];
                        self.features
                            .iter()
                            .zip(&sums)
                            .for_each(|(&feature, sums)| results[feature as usize] = sums.0[lane]);
                        results[self.width - 1] = program.baseline as f32;
                    }
                }
            }
        });
        results
    }

    fn read_keys(&self, columns: &[Column], rows: &[usize], slots: &mut [[i32; BLOCK_ROWS]]) {
        let mut read = |columns: &[Column], rows: Range<usize>| {
            self.isa.run(ReadKeys { keys: &self.keys, columns, rows, column: &mut [[0; BLOCK_ROWS]], slots });
        };
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        if last - first < rows.len() {
            return read(columns, first..last + 1);
        }
        let gather = |(column, &is_used): (&Column, &bool)| match column {
            _ if !is_used => Vec::new(),
            Column::F32(values) => rows.iter().map(|&row| f64::from(values[row])).collect(),
            Column::F64(values) => rows.iter().map(|&row| values[row]).collect(),
        };
        let gathered: Vec<Vec<f64>> = columns.iter().zip(&self.used).map(gather).collect();
        read(&Vec::from_iter(gathered.iter().map(|values| Column::F64(values))), 0..rows.len());
    }

    pub fn needs(&self) -> CpuNeeds {
        let most = |of: fn(&ShapProgram) -> usize| self.programs.iter().map(of).max().unwrap_or(0);
        let blocks =
            self.keys.slots() + self.features.len() + 2 * self.used.len() + most(ShapProgram::stack_blocks);
        CpuNeeds {
            bytes: self.keys.bytes() + self.programs.iter().map(ShapProgram::bytes).sum::<usize>(),
            // So that each class fills its blocks.
            tile_rows: (BLOCK_ROWS * self.programs.len().next_power_of_two()).min(4096),
            work_per_row: 3 * most(|program| program.constants.len()),
            ..CpuNeeds::buffers(blocks * size_of::<Block>())
        }
    }

    pub fn instruction_set(&self) -> &'static str {
        self.isa.name()
    }
}
