//! Scores rows with a booster, a tile at a time.

use std::fmt;

use super::{Feature, Link, Reading};
use crate::error::bail;
use crate::outputs::Outputs;
use crate::program::Program;
use crate::script::{Builder, Value};
use crate::trees::{Column, Forest, Precision};
use crate::{Domain, Result, Values};

/// The most memory for the columns of a tile that are computed from its inputs.
const COMPUTED_BYTES: usize = 1 << 24;

pub(in crate::format) struct Booster {
    pub features: Vec<Feature>,
    pub precision: Precision,
    /// A value of the f32 features, or a category's code, that stands for a missing one.
    pub missing: Option<f32>,
    /// Its columns are as [`Reading::column`] numbers them.
    pub forest: Forest,
    pub link: Link,
}

impl Booster {
    fn check(&self, inputs: &[Values], output: &Outputs) -> Result<usize> {
        let (features, outputs) = (self.features.len(), self.forest.outputs());
        let rows = output.len() / outputs;
        if inputs.len() != features {
            bail!(Input, "the model takes {features} features, but {} were given", inputs.len());
        }
        if rows * outputs != output.len() {
            bail!(Input, "the model gives {outputs} outputs a row, but there is room for {}", output.len());
        }
        for (feature, values) in self.features.iter().zip(inputs) {
            let wanted = feature.value_type(self.precision);
            let (given, count) = values.shape();
            if (given, count) != (wanted, rows) {
                let name = &feature.name;
                bail!(
                    Input,
                    "feature '{name}' takes {rows} {wanted:?} values, but got {count} {given:?} values"
                );
            }
        }
        Ok(rows)
    }

    /// The forest's columns that are not simply an input, each with its feature and reading. A feature with
    /// categories is read even if no split tests it, so that an unseen category is always treated alike.
    fn computed(&self) -> impl Iterator<Item = (usize, usize, Reading)> {
        let columns =
            (0..self.features.len()).flat_map(|feature| Reading::ALL.map(|reading| (feature, reading)));
        let columns = columns.enumerate().map(|(column, (feature, reading))| (column, feature, reading));
        columns.filter(|&(column, feature, reading)| {
            let has_categories = self.features[feature].categories.is_some();
            let is_input = reading == Reading::Plain && self.missing.is_none() && !has_categories;
            let is_used = |offset| self.forest.uses(column + offset);
            let is_only_checked =
                has_categories && reading == Reading::Plain && !(1..Reading::ALL.len()).any(is_used);
            !is_input && is_used(0) || is_only_checked
        })
    }

    /// Appends the numbers that `values` stand for.
    pub(super) fn read(&self, feature: &Feature, values: Values, numbers: &mut Vec<f64>) -> Result<()> {
        match (&feature.categories, values) {
            (Some(categories), _) => {
                let start = numbers.len();
                let encoded = categories.encode(values, numbers);
                encoded.map_err(|error| error.about(format_args!("feature '{}'", feature.name)))?;
                // XGBoost looks for the missing number among the codes, too.
                if let Some(missing) = self.missing.map(f64::from) {
                    numbers[start..]
                        .iter_mut()
                        .filter(|code| **code == missing)
                        .for_each(|code| *code = f64::NAN);
                }
            }
            (None, Values::F32(values)) => {
                let number = |&value: &f32| if Some(value) == self.missing { f64::NAN } else { value.into() };
                numbers.extend(values.iter().map(number));
            }
            (None, Values::F64(values)) => numbers.extend(values),
            (None, _) => bail!(Internal, "feature '{}' has values of the wrong type", feature.name),
        }
        Ok(())
    }
}

impl Program for Booster {
    fn run(&self, inputs: &[Values], mut output: Outputs) -> Result<()> {
        let (rows, outputs, tile) = (self.check(inputs, &output)?, self.forest.outputs(), self.tile_rows());
        let computed: Vec<_> = self.computed().collect();
        let mut numbers = Vec::with_capacity(computed.len() * tile.min(rows));
        let mut scores = vec![0.0; outputs * tile.min(rows)];
        for first in (0..rows).step_by(tile) {
            let rows = first..rows.min(first + tile);
            numbers.clear();
            for &(_, feature, reading) in &computed {
                let start = numbers.len();
                self.read(&self.features[feature], inputs[feature].slice(rows.clone()), &mut numbers)?;
                reading.apply(&mut numbers[start..]);
            }
            let borrowed = inputs.iter().map(|&values| match values.slice(rows.clone()) {
                Values::F32(values) => Column::F32(values),
                Values::F64(values) => Column::F64(values),
                _ => Column::F64(&[]),
            });
            let mut columns: Vec<_> = borrowed.flat_map(|column| Reading::ALL.map(|_| column)).collect();
            for (&(column, ..), numbers) in computed.iter().zip(numbers.chunks_exact(rows.len())) {
                columns[column] = Column::F64(numbers);
            }
            let scores = &mut scores[..rows.len() * outputs];
            self.forest.run(&columns, scores)?;
            self.link.apply(scores, outputs);
            output.extend(scores.iter().copied());
        }
        Ok(())
    }

    fn gives_f64(&self) -> bool {
        self.precision == Precision::F64
    }

    fn bytes(&self) -> usize {
        let categories = self.features.iter().flat_map(|feature| &feature.categories);
        let categories: usize = categories.map(|categories| categories.names.bytes()).sum();
        self.forest.bytes() + size_of_val(&*self.features) + categories
    }

    fn working_bytes(&self) -> usize {
        let per_row = (self.computed().count() + self.forest.outputs()) * size_of::<f64>();
        self.forest.working_bytes()
            + self.tile_rows() * per_row
            + self.forest.features() * size_of::<Column>()
    }

    fn tile_rows(&self) -> usize {
        let fitting = COMPUTED_BYTES / (self.computed().count().max(1) * size_of::<f64>());
        self.forest.tile_rows().min(1 << fitting.max(1).ilog2())
    }

    fn work_per_row(&self) -> usize {
        self.forest.work_per_row()
    }

    fn used_features(&self, features: usize) -> Vec<bool> {
        (0..features).map(|feature| self.uses(feature)).collect()
    }

    fn specialize(&self, domains: &[Domain], outputs: Option<&[usize]>) -> Option<Box<dyn Program>> {
        Some(Box::new(self.cut(domains, outputs)?))
    }

    fn script<'a>(&'a self, script: &mut Builder<'a>, features: &[Value]) -> Option<Vec<Value>> {
        self.write_script(script, features)
    }

    fn splits(&self) -> usize {
        self.forest.splits()
    }
}

impl fmt::Display for Booster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.link {
            Link::Identity => write!(f, "{}", self.forest),
            link => write!(f, "{} -> {link}", self.forest),
        }
    }
}
