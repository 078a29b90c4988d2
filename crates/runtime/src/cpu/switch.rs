//! Groups rows by their key, and runs each group on its own model.

use std::sync::Arc;

use hashbrown::HashMap;

use super::trees::BLOCK_ROWS;
use super::{Cpu, CpuNeeds, Executable, Tally};
use crate::base::{Result, bail, excerpt};
use crate::ir::{Graph, KeyPart, Switch, Values};

/// The most rows that are grouped together.
const MOST_ROWS: usize = 1 << 17;
/// The most work in those, in multiply-adds. A query can be cancelled only between them.
const MOST_WORK: usize = 1 << 32;
/// The most features and results of those rows.
const MOST_VALUES: usize = 1 << 22;
/// The rows to aim for in each group. A group that is a little larger still fits in two blocks of the tree kernel.
const GROUP_ROWS: usize = 2 * BLOCK_ROWS * 15 / 16;

pub(super) struct CpuSwitch {
    switch: Arc<Switch>,
    models: Vec<Executable>,
    positions: HashMap<String, u32>,
    /// Of each operand, and of the results.
    widths: Vec<usize>,
    outputs: usize,
}

/// The values of an input, in another order.
enum Copied<'a> {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I64(Vec<i64>),
    Text(Vec<Option<&'a str>>),
}

impl CpuSwitch {
    pub fn new(cpu: Cpu, graph: &Graph, switch: &Arc<Switch>) -> Result<Self> {
        Ok(Self {
            switch: Arc::clone(switch),
            models: switch.branches.iter().map(|branch| cpu.compile(&branch.graph)).collect::<Result<_>>()?,
            positions: switch.branches.iter().map(|branch| branch.key.clone()).zip(0..).collect(),
            widths: graph.inputs().iter().map(|input| input.width()).collect(),
            outputs: graph.output_width(),
        })
    }

    /// Its tiles have enough rows to give each model a group. A call also holds a copy of its features and results.
    pub fn needs(&self) -> CpuNeeds {
        let largest =
            |of: fn(CpuNeeds) -> usize| self.models.iter().map(|model| of(model.needs())).max().unwrap_or(0);
        let (work_per_row, values) =
            (largest(|needs| needs.work_per_row), self.widths.iter().sum::<usize>() + self.outputs);
        let most_rows = MOST_ROWS.min(MOST_WORK / work_per_row.max(1)).min(MOST_VALUES / values);
        let graphs = self.switch.branches.iter().map(|branch| branch.graph.bytes());
        CpuNeeds {
            bytes: self.models.iter().zip(graphs).map(|(model, graph)| model.needs().bytes - graph).sum(),
            tile_rows: (GROUP_ROWS * self.models.len()).min(most_rows).max(1),
            work_per_row,
            ..CpuNeeds::buffers(largest(|needs| needs.arena_bytes))
        }
    }

    pub fn run<T: Copy + Default>(
        &self,
        inputs: &[Values],
        output: &mut [T],
        run: fn(&Executable, &[Values], &mut [T]) -> Result<Tally>,
    ) -> Result<Tally> {
        let groups = self.groups(inputs, output.len() / self.outputs)?;
        // Each column is put in order at once, while it is in the cache.
        let (order, first_feature) = (groups.concat(), self.first_feature());
        let features = inputs.iter().zip(&self.widths).skip(first_feature);
        let sorted = Vec::from_iter(features.map(|(&input, &width)| Copied::of_rows(input, width, &order)));
        let (mut tally, mut results, mut rows) = (Tally::default(), Vec::new(), 0..0);
        for ((model, branch), group) in
            self.models.iter().zip(&self.switch.branches).zip(&groups).filter(|own| !own.1.is_empty())
        {
            rows = rows.end..rows.end + group.len();
            let column = |&at: &usize| {
                sorted[at - first_feature]
                    .values()
                    .slice(rows.start * self.widths[at]..rows.end * self.widths[at])
            };
            let (joined, features);
            match &branch.inputs[..] {
                [operands] if operands.len() > 1 => {
                    joined = Copied::side_by_side(&Vec::from_iter(operands.iter().map(column)), group.len());
                    features = vec![joined.values()];
                }
                all => features = all.iter().flatten().map(column).collect(),
            }
            results.resize(group.len() * self.outputs, T::default());
            let own = run(model, &features, &mut results)
                .map_err(|error| error.about(format_args!("'{}'", branch.key)))?;
            tally.unknown_categories += own.unknown_categories;
            tally.truncated_texts += own.truncated_texts;
            for (&row, results) in group.iter().zip(results.chunks_exact(self.outputs)) {
                match results {
                    &[only] => output[row as usize] = only,
                    _ => output[row as usize * self.outputs..][..self.outputs].copy_from_slice(results),
                }
            }
        }
        Ok(tally)
    }

    /// The operands of the key come before the others.
    fn first_feature(&self) -> usize {
        self.switch.key.iter().map(|part| part.operand + 1).max().unwrap_or(0)
    }

    /// The rows of each model.
    fn groups(&self, inputs: &[Values], rows: usize) -> Result<Vec<Vec<u32>>> {
        let text = |part: &KeyPart, row: usize| match inputs[part.operand] {
            Values::Text(texts) => texts[row].unwrap_or_default(),
            _ => "",
        };
        let (mut groups, mut joined) = (vec![Vec::new(); self.models.len()], String::new());
        for row in 0..rows {
            let key = match &self.switch.key[..] {
                [only] => text(only, row),
                parts => {
                    joined.clear();
                    joined.extend(parts.iter().flat_map(|part| [text(part, row), &part.separator]));
                    &joined
                }
            };
            let Some(&position) = self.positions.get(key) else {
                let shown = self
                    .switch
                    .key
                    .iter()
                    .map(|part| format!("{} = '{}'", part.column, excerpt(text(part, row))));
                bail!(
                    Input,
                    "there is no model for {}; add one, or leave those rows out",
                    Vec::from_iter(shown).join(", ")
                );
            };
            groups[position as usize].push(row as u32);
        }
        Ok(groups)
    }
}

fn gather<T: Copy>(values: &[T], width: usize, rows: &[u32]) -> Vec<T> {
    match width {
        1 => rows.iter().map(|&row| values[row as usize]).collect(),
        _ => Vec::from_iter(rows.iter().map(|&row| &values[row as usize * width..][..width])).concat(),
    }
}

impl<'a> Copied<'a> {
    fn of_rows(values: Values<'a>, width: usize, rows: &[u32]) -> Self {
        match values {
            Values::F32(values) => Self::F32(gather(values, width, rows)),
            Values::F64(values) => Self::F64(gather(values, width, rows)),
            Values::I64(values) => Self::I64(gather(values, width, rows)),
            Values::Text(values) => Self::Text(gather(values, width, rows)),
        }
    }

    /// Whole rows, from columns of one type.
    fn side_by_side(columns: &[Values<'a>], rows: usize) -> Self {
        macro_rules! interleave {
            ($kind:ident) => {{
                let mut all = vec![Default::default(); rows * columns.len()];
                for (at, column) in columns.iter().enumerate() {
                    let Values::$kind(column) = column else { continue };
                    all[at..]
                        .iter_mut()
                        .step_by(columns.len())
                        .zip(*column)
                        .for_each(|(to, value)| *to = *value);
                }
                Self::$kind(all)
            }};
        }
        match columns[0] {
            Values::F32(_) => interleave!(F32),
            Values::F64(_) => interleave!(F64),
            Values::I64(_) => interleave!(I64),
            Values::Text(_) => interleave!(Text),
        }
    }

    fn values(&self) -> Values<'_> {
        match self {
            Self::F32(values) => Values::F32(values),
            Self::F64(values) => Values::F64(values),
            Self::I64(values) => Values::I64(values),
            Self::Text(values) => Values::Text(values),
        }
    }
}
