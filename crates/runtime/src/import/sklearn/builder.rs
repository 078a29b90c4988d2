//! The graph of a pipeline while it is built, and the tables that pass between its steps.

use super::scalar::Scalar;
use crate::base::limits::MAX_WIDTH;
use crate::base::{Result, Unknown, bail, excerpt};
use crate::ir::{
    BinaryOp, ElementType, Fact, Graph, InputSpec, Node, Op, UnaryOp, ValueId, ValueType, Vocabulary,
};

/// The columns that all the steps of a model may read together. Nested unions could otherwise double them at each level.
const MOST_COLUMNS: usize = 1 << 23;

#[derive(Clone)]
pub(super) enum Column {
    /// One of the model's inputs. The first step that computes with it decides whether it is text.
    Input {
        index: usize,
        /// The values that imputers replace, each with its replacement, in order.
        fills: Vec<[Scalar; 2]>,
    },
    Computed {
        value: ValueId,
        at: u32,
        /// The input whose missing values are missing here too.
        missing_from: Option<usize>,
    },
}

impl Column {
    /// The input that makes it missing.
    pub fn missing_from(&self) -> Option<usize> {
        match self {
            Self::Input { fills, .. } if fills.iter().any(|[marker, _]| marker.is_missing()) => None,
            Self::Input { index, .. } => Some(*index),
            Self::Computed { missing_from, .. } => *missing_from,
        }
    }
}

/// What one step hands to the next.
#[derive(Clone)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    /// Whether NumPy would hold it as float32. `None` for a frame, in which each column has its own type.
    pub is_f32: Option<bool>,
    /// Whether it would be a sparse matrix, which some steps treat differently.
    pub is_sparse: bool,
}

impl Table {
    pub fn dense(columns: Vec<Column>, is_f32: bool) -> Self {
        Self { columns, is_f32: Some(is_f32), is_sparse: false }
    }

    pub fn select(&self, positions: &[usize]) -> Self {
        Self { columns: positions.iter().map(|&at| self.columns[at].clone()).collect(), ..*self }
    }

    /// Fails unless a step has `count` of something that it needs for each column.
    pub fn check_width(&self, count: usize) -> Result<()> {
        if count != self.columns.len() {
            bail!(Format, "it was fitted on {count} columns, but is given {}", self.columns.len());
        }
        Ok(())
    }
}

struct Input {
    name: String,
    /// `None` until a step reads it.
    value_type: Option<ValueType>,
    accepts_missing: bool,
    is_f32: bool,
}

pub(super) struct Builder {
    pub graph: Graph,
    pub vocabulary: Vocabulary,
    pub parameters: usize,
    /// Whether some step has asked whether inputs are float32.
    pub depends_on_types: bool,
    /// The query's option, and whether there is an encoder that it applies to.
    pub unknown: Option<Unknown>,
    pub has_categories: bool,
    /// Values that are NaN in the rows that must have no result.
    pub guards: Vec<ValueId>,
    inputs: Vec<Input>,
    room: usize,
}

impl Builder {
    /// `are_f32` says of each input whether the table that is scored has it as float32.
    pub fn new(names: Vec<String>, are_f32: &[bool], unknown: Option<Unknown>) -> (Self, Vec<Column>) {
        let graph = Graph::with_inputs(names.iter().map(|_| Fact::rows(ElementType::F64, 1)));
        let columns = (0..names.len()).map(|index| Column::Input { index, fills: Vec::new() }).collect();
        let input = |(name, &is_f32)| Input { name, value_type: None, accepts_missing: true, is_f32 };
        let inputs = names.into_iter().zip(are_f32).map(input).collect();
        (
            Self {
                graph,
                vocabulary: Vocabulary::default(),
                parameters: 0,
                depends_on_types: false,
                unknown,
                has_categories: false,
                guards: Vec::new(),
                inputs,
                room: MOST_COLUMNS,
            },
            columns,
        )
    }

    /// Counts the columns that a step reads or gives against the limits.
    pub fn admit(&mut self, columns: usize) -> Result<()> {
        if columns > MAX_WIDTH {
            bail!(Limit, "a step has {columns} columns; the limit is {MAX_WIDTH}");
        }
        let Some(room) = self.room.checked_sub(columns) else {
            bail!(Limit, "the steps have more than {MOST_COLUMNS} columns in all");
        };
        self.room = room;
        Ok(())
    }

    /// Whether NumPy makes an array of float32 from the table. From a frame it does if every column is of that type.
    pub fn is_f32(&mut self, table: &Table) -> bool {
        self.depends_on_types |= table.is_f32.is_none();
        let is_f32 =
            |column: &Column| matches!(column, Column::Input { index, .. } if self.inputs[*index].is_f32);
        table.is_f32.unwrap_or_else(|| table.columns.iter().all(is_f32))
    }

    /// For errors.
    pub fn name_of(&self, column: &Column, position: usize) -> String {
        match column {
            Column::Input { index, .. } => format!("feature '{}'", excerpt(&self.inputs[*index].name)),
            Column::Computed { .. } => format!("column {position} of an encoder"),
        }
    }

    /// Gives an input a type. One that is wanted both as f32 and as f64 is f64.
    pub fn input(&mut self, index: usize, wanted: ValueType) -> Result<ValueId> {
        let input = &mut self.inputs[index];
        let value_type = match input.value_type.unwrap_or(wanted) {
            known if known == wanted => known,
            known if known != ValueType::Text && wanted != ValueType::Text => ValueType::F64,
            _ => bail!(Format, "the feature '{}' is used both as text and as a number", excerpt(&input.name)),
        };
        (input.value_type, self.graph.nodes[index].fact.element) = (Some(value_type), value_type.into());
        Ok(index)
    }

    /// For a step that scikit-learn would not give a missing value. Such a row has no result.
    pub fn require_present(&mut self, columns: &[Column]) {
        columns
            .iter()
            .filter_map(Column::missing_from)
            .for_each(|index| self.inputs[index].accepts_missing = false);
    }

    /// Values that have these columns side by side, as numbers. Inputs are of the type `wanted`, unless they are f64.
    pub fn parts(&mut self, columns: &[Column], wanted: ValueType) -> Result<Vec<ValueId>> {
        let mut places = Vec::new();
        for column in columns {
            places.push(match column {
                Column::Input { index, fills } if fills.is_empty() => (self.input(*index, wanted)?, 0),
                Column::Input { index, fills } => {
                    let input = self.input(*index, ValueType::F64)?;
                    let fill = |x, [marker, fill]: &[Scalar; 2]| {
                        self.replace(x, marker.number()?, vec![fill.number()?])
                    };
                    (fills.iter().try_fold(input, fill)?, 0)
                }
                &Column::Computed { value, at, .. } => (value, at),
            });
        }
        let part = |run: &[(ValueId, u32)]| {
            let (value, chosen) = (run[0].0, Vec::from_iter(run.iter().map(|place| place.1)));
            match chosen.iter().copied().eq(0..self.width(value) as u32) {
                true => Ok(value),
                false => self.graph.push_as(ElementType::F64, Op::Select(chosen.into()), &[value]),
            }
        };
        places.chunk_by(|a, b| a.0 == b.0).map(part).collect()
    }

    /// One value of f64 with these columns.
    pub fn matrix(&mut self, columns: &[Column]) -> Result<ValueId> {
        match self.parts(columns, ValueType::F64)?[..] {
            [] => bail!(Format, "it is given no columns"),
            [only] => self.cast(only, ElementType::F64),
            ref parts => self.concat(parts),
        }
    }

    /// The columns of a value in which nothing is missing.
    pub fn columns_of(&self, value: ValueId) -> Vec<Column> {
        (0..self.width(value) as u32).map(|at| Column::Computed { value, at, missing_from: None }).collect()
    }

    /// The columns of a value that is missing wherever those of `source` are.
    pub fn columns_like(value: ValueId, source: &[Column]) -> Vec<Column> {
        source
            .iter()
            .zip(0..)
            .map(|(own, at)| Column::Computed { value, at, missing_from: own.missing_from() })
            .collect()
    }

    pub fn width(&self, value: ValueId) -> usize {
        self.graph.nodes[value].width()
    }

    pub fn apply(&mut self, op: Op, x: ValueId) -> Result<ValueId> {
        self.graph.push(op, &[x])
    }

    pub fn cast(&mut self, x: ValueId, element: ElementType) -> Result<ValueId> {
        if self.graph.nodes[x].element() == element {
            Ok(x)
        } else {
            self.graph.push_as(element, Op::Cast, &[x])
        }
    }

    /// `x`, with the values of an f32 if `is_f32`.
    pub fn rounded(&mut self, x: ValueId, is_f32: bool) -> Result<ValueId> {
        let x = if is_f32 { self.cast(x, ElementType::F32)? } else { x };
        self.cast(x, ElementType::F64)
    }

    pub fn concat(&mut self, parts: &[ValueId]) -> Result<ValueId> {
        self.graph.push_as(ElementType::F64, Op::Concat, parts)
    }

    pub fn select(&mut self, x: ValueId, columns: impl IntoIterator<Item = usize>) -> Result<ValueId> {
        self.apply(Op::Select(columns.into_iter().map(|at| at as u32).collect()), x)
    }

    pub fn binary(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.graph.push(Op::Binary(op), &[a, b])
    }

    pub fn constant(&mut self, values: Vec<f64>) -> Result<ValueId> {
        self.graph.push_as(ElementType::F64, Op::constant(values), &[])
    }

    /// Combines `x` with a row of constants, or with one for all of its columns.
    pub fn with(&mut self, op: BinaryOp, x: ValueId, constants: &[f64]) -> Result<ValueId> {
        let row = if let &[all] = constants { vec![all; self.width(x)] } else { constants.to_vec() };
        self.constant(row).and_then(|row| self.binary(op, x, row))
    }

    pub fn clip(&mut self, x: ValueId, low: f64, high: f64) -> Result<ValueId> {
        self.with(BinaryOp::Max, x, &[low]).and_then(|x| self.with(BinaryOp::Min, x, &[high]))
    }

    /// Where `x` is `marker`, which may be NaN.
    pub fn equals(&mut self, x: ValueId, marker: f64) -> Result<ValueId> {
        if marker.is_nan() {
            self.apply(Op::Unary(UnaryOp::IsNan), x)
        } else {
            self.with(BinaryOp::Equal, x, &[marker])
        }
    }

    /// `x`, with its column's fill in place of each `marker`.
    pub fn replace(&mut self, x: ValueId, marker: f64, fills: Vec<f64>) -> Result<ValueId> {
        let operands = [self.equals(x, marker)?, self.constant(fills)?, x];
        self.graph.push(Op::Where, &operands)
    }

    /// `weights` has a row for each column of `x`.
    pub fn product(&mut self, x: ValueId, weights: Vec<f64>) -> Result<ValueId> {
        let (k, count) = (self.width(x), weights.len());
        if count == 0 || !count.is_multiple_of(k) {
            bail!(Format, "its {count} weights do not fit the {k} columns that it is given");
        }
        self.admit(count / k)?;
        self.parameters += count;
        let inputs = vec![x, self.constant(weights)?];
        Ok(self.push_row(Op::MatMul { m: 1, k, n: count / k }, inputs, count / k))
    }

    /// The entry of `run` values that `position` chooses from `table`.
    pub fn look_up(&mut self, table: Vec<f64>, run: usize, position: ValueId) -> Result<ValueId> {
        let (count, inputs) = (table.len() / run, vec![self.constant(table)?, position]);
        Ok(self.push_row(Op::Take { count, run }, inputs, run))
    }

    fn push_row(&mut self, op: Op, inputs: Vec<ValueId>, width: usize) -> ValueId {
        self.graph.nodes.push(Node { op, inputs, fact: Fact::rows(ElementType::F64, width) });
        self.graph.nodes.len() - 1
    }

    /// `x`, with NaN in the rows that must have no result.
    pub fn guarded(&mut self, x: ValueId) -> Result<ValueId> {
        if self.guards.is_empty() {
            return Ok(x);
        }
        let guards = self.concat(&self.guards.clone())?;
        self.graph.push(Op::NanIfMissing, &[x, guards])
    }

    /// The graph of any of its values, and its inputs. Those that no step reads are left out unless `keeps_unread`.
    pub fn finish(mut self, keeps_unread: bool) -> (impl Fn(ValueId) -> Graph, Vec<InputSpec>) {
        let mut specs = Vec::new();
        for (Input { name, value_type, accepts_missing, .. }, node) in
            self.inputs.into_iter().zip(&mut self.graph.nodes)
        {
            match value_type.or(keeps_unread.then_some(ValueType::F64)) {
                Some(value_type) => specs.push(InputSpec { name, value_type, width: 1, accepts_missing }),
                None => node.op = Op::constant(vec![0.0]),
            }
        }
        let graph = Graph { vocabulary: self.vocabulary.into(), ..self.graph };
        let graph_of = move |output| {
            let mut own = Graph { output, ..graph.clone() };
            own.prune();
            own
        };
        (graph_of, specs)
    }
}

/// A matrix with `rows` rows as one with that many columns.
pub(super) fn transposed(values: &[f64], rows: usize) -> Result<Vec<f64>> {
    if rows == 0 || !values.len().is_multiple_of(rows) {
        bail!(Format, "its {} weights do not make {rows} rows", values.len());
    }
    let columns = values.len() / rows;
    Ok((0..values.len()).map(|index| values[index % rows * columns + index / rows]).collect())
}
