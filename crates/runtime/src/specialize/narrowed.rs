//! A program that is given only the features that it uses, and gives only some of its outputs.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::error::bail;
use crate::outputs::Outputs;
use crate::program::Program;
use crate::script::{Builder, NO_TEXT, Value};
use crate::{InputSpec, Layout, Result, Signature, ValueType, Values};

pub(super) struct Narrowed {
    program: Arc<dyn Program>,
    inputs: Vec<InputSpec>,
    /// One for each run of values that the program takes.
    runs: Vec<Run>,
    outputs: Vec<usize>,
    all_outputs: usize,
}

struct Run {
    input: usize,
    /// For each of its features, whether it is given.
    given: Vec<bool>,
}

impl Run {
    fn width(&self) -> usize {
        self.given.iter().filter(|&&given| given).count()
    }
}

impl Narrowed {
    pub fn new(
        program: Arc<dyn Program>,
        whole: &Signature,
        mut features: &[bool],
        outputs: Vec<usize>,
    ) -> Self {
        let mut runs = Vec::new();
        for (input, spec) in whole.inputs.iter().enumerate() {
            let own = features.split_off(..spec.width).unwrap_or_default();
            let width = if spec.layout == Layout::Rows { spec.width.max(1) } else { 1 };
            runs.extend(own.chunks(width).map(|given| Run { input, given: given.to_vec() }));
        }
        Self { program, inputs: whole.inputs.clone(), runs, outputs, all_outputs: whole.row_width() }
    }

    /// What it takes.
    pub fn inputs(&self) -> Vec<InputSpec> {
        let narrow = |runs: &[Run]| InputSpec {
            width: runs.iter().map(Run::width).sum(),
            ..self.inputs[runs[0].input].clone()
        };
        self.runs.chunk_by(|a, b| a.input == b.input).map(narrow).filter(|input| input.width > 0).collect()
    }

    /// The program's runs for `rows`. One with no feature given is `blank`; one with only some is spread out.
    fn run_tile(&self, given: &[Values], rows: Range<usize>, blank: &Runs, output: &mut [f64]) -> Result<()> {
        let mut given = given.iter();
        let mut part = |width: usize| Some(given.next()?.slice(rows.start * width..rows.end * width));
        let parts: Vec<_> =
            self.runs.iter().map(|run| Some(run.width()).filter(|&n| n > 0).and_then(&mut part)).collect();
        let spread = self.runs.iter().zip(&parts).map(|(run, part)| match part {
            Some(values) if run.given.contains(&false) => Runs::spread(*values, &run.given),
            _ => Runs::default(),
        });
        let spread: Vec<Runs> = spread.collect();
        let inputs = self.runs.iter().zip(&parts).zip(&spread).map(|((run, part), spread)| {
            let (value_type, count) = (self.inputs[run.input].value_type, rows.len() * run.given.len());
            match part {
                None => blank.first(value_type, count),
                Some(_) if run.given.contains(&false) => spread.first(value_type, count),
                Some(values) => *values,
            }
        });
        self.program.run(&inputs.collect::<Vec<_>>(), Outputs::F64(output))
    }
}

impl Program for Narrowed {
    fn run(&self, inputs: &[Values], mut output: Outputs) -> Result<()> {
        let (width, rows) = (self.outputs.len(), output.len() / self.outputs.len());
        let taken = self.runs.iter().filter(|run| run.width() > 0);
        let wanted = taken.map(|run| (self.inputs[run.input].value_type, rows * run.width()));
        if rows * width != output.len() || !wanted.eq(inputs.iter().map(|values| values.shape())) {
            bail!(Input, "the inputs are not {rows} rows of the features that the model was specialised to");
        }
        let tile = self.tile_rows().min(rows).max(1);
        let mut blank = Runs::default();
        for run in self.runs.iter().filter(|run| run.width() == 0) {
            blank.grow(self.inputs[run.input].value_type, tile * run.given.len());
        }
        let mut all = vec![0.0; tile * self.all_outputs];
        for first in (0..rows).step_by(tile) {
            let all = &mut all[..tile.min(rows - first) * self.all_outputs];
            self.run_tile(inputs, first..rows.min(first + tile), &blank, all)?;
            if width == self.all_outputs {
                output.extend(all.iter().copied());
            } else {
                all.chunks_exact(self.all_outputs)
                    .for_each(|row| output.extend_with_some(row, &self.outputs));
            }
        }
        Ok(())
    }

    fn gives_f64(&self) -> bool {
        self.program.gives_f64()
    }

    fn bytes(&self) -> usize {
        self.program.bytes()
    }

    fn working_bytes(&self) -> usize {
        let widths = self.runs.iter().filter(|run| run.given.contains(&false)).map(|run| run.given.len());
        let values = widths.filter(|&width| width > 1).sum::<usize>() + self.all_outputs + 1;
        self.program.working_bytes() + self.tile_rows() * values * size_of::<Option<&str>>()
    }

    fn tile_rows(&self) -> usize {
        self.program.tile_rows()
    }

    fn work_per_row(&self) -> usize {
        self.program.work_per_row()
    }

    fn script<'a>(&'a self, script: &mut Builder<'a>, features: &[Value]) -> Option<Vec<Value>> {
        let (mut given, mut all) = (features.iter().copied(), Vec::new());
        for run in &self.runs {
            let blank = if self.inputs[run.input].value_type == ValueType::Text { NO_TEXT } else { 0 };
            for &is_given in &run.given {
                all.push(if is_given { given.next()? } else { blank.into() });
            }
        }
        let outputs = self.program.script(script, &all)?;
        Some(script.some_outputs(&outputs, &self.outputs))
    }
}

impl fmt::Display for Narrowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(f)
    }
}

/// Values of each type. Those that stand for a feature that is not given are zero, or missing text.
#[derive(Default)]
struct Runs<'a> {
    singles: Vec<f32>,
    doubles: Vec<f64>,
    integers: Vec<i64>,
    texts: Vec<Option<&'a str>>,
}

impl<'a> Runs<'a> {
    fn spread(values: Values<'a>, given: &[bool]) -> Self {
        fn spread<T: Copy + Default>(values: &[T], given: &[bool]) -> Vec<T> {
            let places: Vec<usize> = (0..given.len()).filter(|&at| given[at]).collect();
            let mut all = vec![T::default(); values.len() / places.len() * given.len()];
            for (row, values) in all.chunks_exact_mut(given.len()).zip(values.chunks_exact(places.len())) {
                places.iter().zip(values).for_each(|(&at, &value)| row[at] = value);
            }
            all
        }
        match values {
            Values::F32(values) => Self { singles: spread(values, given), ..Self::default() },
            Values::F64(values) => Self { doubles: spread(values, given), ..Self::default() },
            Values::I64(values) => Self { integers: spread(values, given), ..Self::default() },
            Values::Text(values) => Self { texts: spread(values, given), ..Self::default() },
        }
    }

    fn grow(&mut self, value_type: ValueType, count: usize) {
        match value_type {
            ValueType::F32 => self.singles.resize(count.max(self.singles.len()), 0.0),
            ValueType::F64 => self.doubles.resize(count.max(self.doubles.len()), 0.0),
            ValueType::I64 => self.integers.resize(count.max(self.integers.len()), 0),
            ValueType::Text => self.texts.resize(count.max(self.texts.len()), None),
        }
    }

    fn first(&self, value_type: ValueType, count: usize) -> Values<'_> {
        match value_type {
            ValueType::F32 => Values::F32(&self.singles[..count]),
            ValueType::F64 => Values::F64(&self.doubles[..count]),
            ValueType::I64 => Values::I64(&self.integers[..count]),
            ValueType::Text => Values::Text(&self.texts[..count]),
        }
    }
}
