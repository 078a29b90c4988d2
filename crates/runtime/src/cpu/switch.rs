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
/// The most features that are copied for one call of a model.
const MOST_COPIED: usize = 1 << 18;

pub(super) struct CpuSwitch {
    switch: Arc<Switch>,
    models: Vec<Executable>,
    positions: HashMap<String, u32>,
    /// Of each operand, and of the results.
    widths: Vec<usize>,
    outputs: usize,
}

/// The features of one model's rows.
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

    /// Its tiles have enough rows to give each model a block of them.
    pub fn needs(&self) -> CpuNeeds {
        let largest =
            |of: fn(CpuNeeds) -> usize| self.models.iter().map(|model| of(model.needs())).max().unwrap_or(0);
        let work_per_row = largest(|needs| needs.work_per_row);
        let tile_rows =
            (2 * BLOCK_ROWS * self.models.len()).min(MOST_ROWS).min(MOST_WORK / work_per_row.max(1)).max(1);
        let copies =
            self.rows_at_once() * self.row_values() * size_of::<&str>() + tile_rows * size_of::<u32>();
        let graphs = self.switch.branches.iter().map(|branch| branch.graph.bytes());
        CpuNeeds {
            bytes: self.models.iter().zip(graphs).map(|(model, graph)| model.needs().bytes - graph).sum(),
            tile_rows,
            work_per_row,
            ..CpuNeeds::buffers(copies + largest(|needs| needs.arena_bytes))
        }
    }

    fn row_values(&self) -> usize {
        self.widths.iter().sum::<usize>() + self.outputs
    }

    fn rows_at_once(&self) -> usize {
        (MOST_COPIED / self.row_values()).clamp(1, 8 * BLOCK_ROWS)
    }

    pub fn run<T: Copy + Default>(
        &self,
        inputs: &[Values],
        output: &mut [T],
        run: fn(&Executable, &[Values], &mut [T]) -> Result<Tally>,
    ) -> Result<Tally> {
        let (mut tally, mut results) = (Tally::default(), Vec::new());
        let groups = self.groups(inputs, output.len() / self.outputs)?;
        for ((model, branch), group) in self.models.iter().zip(&self.switch.branches).zip(&groups) {
            for rows in group.chunks(self.rows_at_once()) {
                let copies =
                    Vec::from_iter(branch.inputs.iter().map(|operands| self.copy(inputs, operands, rows)));
                results.resize(rows.len() * self.outputs, T::default());
                let own = run(model, &Vec::from_iter(copies.iter().map(Copied::values)), &mut results);
                tally.unknown_categories +=
                    own.map_err(|error| error.about(format_args!("'{}'", branch.key)))?.unknown_categories;
                for (&row, results) in rows.iter().zip(results.chunks_exact(self.outputs)) {
                    match results {
                        &[only] => output[row as usize] = only,
                        _ => output[row as usize * self.outputs..][..self.outputs].copy_from_slice(results),
                    }
                }
            }
        }
        Ok(tally)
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

    fn copy<'a>(&self, inputs: &[Values<'a>], operands: &[usize], rows: &[u32]) -> Copied<'a> {
        macro_rules! copy {
            ($kind:ident) => {{
                let column =
                    |&at: &usize| if let Values::$kind(values) = inputs[at] { Some(values) } else { None };
                Copied::$kind(gather(
                    &Vec::from_iter(operands.iter().filter_map(column)),
                    self.widths[operands[0]],
                    rows,
                ))
            }};
        }
        match inputs[operands[0]] {
            Values::F32(_) => copy!(F32),
            Values::F64(_) => copy!(F64),
            Values::I64(_) => copy!(I64),
            Values::Text(_) => copy!(Text),
        }
    }
}

/// Some rows of columns that are each `width` wide, side by side.
fn gather<T: Copy>(columns: &[&[T]], width: usize, rows: &[u32]) -> Vec<T> {
    if let ([column], 1) = (columns, width) {
        return rows.iter().map(|&row| column[row as usize]).collect();
    }
    let mut values = Vec::with_capacity(rows.len() * columns.len() * width);
    for &row in rows {
        match columns {
            [wide] => values.extend_from_slice(&wide[row as usize * width..][..width]),
            _ => values.extend(columns.iter().map(|column| column[row as usize])),
        }
    }
    values
}

impl Copied<'_> {
    fn values(&self) -> Values<'_> {
        match self {
            Self::F32(values) => Values::F32(values),
            Self::F64(values) => Values::F64(values),
            Self::I64(values) => Values::I64(values),
            Self::Text(values) => Values::Text(values),
        }
    }
}
