//! The script stage: trees, and pipelines of typed columns.

use std::ops::Range;
use std::sync::Arc;

use super::network::Input;
use super::{Planner, array_bytes};
use crate::base::{Result, bail};
use crate::cuda::address::{Ptr, Word};
use crate::cuda::driver::Grid;
use crate::cuda::kernels::{FromRows, Interpret, Kernel, StoreDoubles, THREADS, ToRows, WalkTrees};
use crate::ir::ValueType;
use crate::lowered::pipeline::{Element, Features, Script};
use crate::lowered::script::{Phase, PhaseKind, Walk};

/// This mirrors `SHARED_CODES` in trees.cu.
const SHARED_CODES: usize = 8192;

impl Planner<'_> {
    pub(super) fn script(&mut self, script: &Arc<Script>, features: &[Features]) -> Result<()> {
        let (sources, present) = self.sources(script, features)?;
        let (rows, count, capacity) = (self.rows, self.rows.count, self.capacity());
        let words: Ptr<u64> = Ptr::new(self.hold(Arc::clone(script) as _), 0);
        let at = |position: usize| words.add_bytes(position * size_of::<u64>());
        let registers = self.kept.take(array_bytes(capacity, script.registers, size_of::<u64>())?);
        let failures = self.failures();
        let to_rows = |planner: &mut Self, operands: &Range<usize>| -> Result<Ptr<f32>> {
            let (operands, width) = (at(operands.start), operands.len());
            let output = planner.kept.take(array_bytes(capacity, width, size_of::<f32>())?);
            planner.launch(capacity * width, ToRows { count, words, registers, operands, output, width });
            Ok(output)
        };
        for &Phase { first, ref kind } in &script.phases {
            match *kind {
                PhaseKind::Instructions { start, count: length } => {
                    let instructions = at(start);
                    let kernel = Interpret {
                        rows,
                        words,
                        registers,
                        instructions,
                        length,
                        first,
                        sources,
                        present,
                        failures,
                    };
                    self.launch(capacity, kernel);
                }
                PhaseKind::Forest(ref walk) => self.walk_trees(walk, words, registers, sources, first)?,
                PhaseKind::Network { ref graph, ref operands } => {
                    let input = to_rows(self, operands)?;
                    let (input, width) =
                        (self.run_graph(graph, count, Input::Rows(input), Ptr::NULL)?, graph.output_width());
                    self.launch(capacity * width, FromRows { count, input, width, registers, first });
                }
            }
        }
        if script.gives_f64 {
            let (operands, width) = (at(script.outputs.start), script.outputs.len());
            let output = self.append(Element::F64, width, present)?;
            self.launch(capacity * width, StoreDoubles { rows, words, registers, operands, output, width });
            self.count_scored(present);
            return Ok(());
        }
        let results = to_rows(self, &script.outputs)?;
        self.store_results(results, script.outputs.len(), present)
    }

    fn walk_trees(
        &mut self,
        walk: &Walk,
        words: Ptr<u64>,
        registers: Ptr<u64>,
        sources: Ptr<Word>,
        first: usize,
    ) -> Result<()> {
        let &Walk { feature_count, feature_bits, outputs, in_f32: single, aggregate, .. } = walk;
        let [features, trees] =
            [walk.features, walk.trees.start].map(|at| words.add_bytes(at * size_of::<u64>()));
        let shared =
            [THREADS, THREADS / 2, THREADS / 4].into_iter().find(|rows| rows * feature_count <= SHARED_CODES);
        let (variant, threads, codes) = match shared {
            Some(threads) => (0, threads, Ptr::NULL),
            None => {
                (1, THREADS, self.scratch(array_bytes(self.capacity(), feature_count, size_of::<u32>())?))
            }
        };
        let (rows, tree_count) = (self.rows, walk.trees.len());
        let kernel = WalkTrees {
            rows,
            words,
            registers,
            sources,
            features,
            feature_count,
            feature_bits,
            trees,
            tree_count,
            outputs,
            single,
            aggregate,
            first,
            codes,
        };
        let grid = Grid { blocks: self.capacity().div_ceil(threads) as u32, threads: threads as u32 };
        self.launches.push(kernel.variant_on(variant, grid));
        Ok(())
    }

    /// A `Source` of script.cuh for each feature, and the rows that have a result.
    fn sources(&mut self, script: &Script, features: &[Features]) -> Result<(Ptr<Word>, Ptr<u8>)> {
        let (mut wanted, mut words, mut masks) = (script.features(), Vec::new(), Vec::new());
        for &Features { column: id, width, may_be_missing } in features {
            let column = self.column(id)?;
            let Some(own) = wanted.split_off(..width).filter(|_| column.width == width) else {
                bail!(Input, "column {id} has {} values in a row, which do not fit the model", column.width);
            };
            let takes_integers =
                own.iter().any(|own| matches!(own.value_type, ValueType::I64 | ValueType::Text));
            if takes_integers && (may_be_missing || column.element != Element::I64) {
                bail!(Input, "column {id} must be I64, and cannot be missing");
            }
            let missing = if may_be_missing { column.present } else { Ptr::NULL };
            masks.extend((!may_be_missing).then_some(column.present));
            for index in 0..width {
                let fields = [column.element as usize, width, index].map(|field| Word::Value(field as u64));
                words.extend([column.values.word()].into_iter().chain(fields).chain([missing.word()]));
            }
        }
        if !wanted.is_empty() {
            bail!(Input, "the model takes {} more features than were given", wanted.len());
        }
        Ok((self.upload.table(words), self.all_present(masks)))
    }
}
