//! Collects a script's steps, drops those that no result needs, and lays out the rest.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::forest::{self, Origin};
use super::{Feature, Opcode, Phase, PhaseKind, Script};
use crate::ir::forest::{Aggregate, Forest};
use crate::ir::{Graph, InputSpec, ValueType};

/// A model of more steps than this stays on the CPU. Each takes a register for every row.
const MAX_STEPS: usize = 1 << 18;
// These mirror `CONSTANT` and `SINGLE` in script.cuh and script.cu.
const CONSTANT: u32 = 1 << 31;
const SINGLE: u32 = 1 << 8;

/// A float or an integer. The steps that read it know which.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Constant(u64),
    Result(usize),
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Constant(number.to_bits())
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Constant(integer as u64)
    }
}

struct Statement<'a> {
    action: Action<'a>,
    operands: Vec<Value>,
}

enum Action<'a> {
    Instruction {
        op: Opcode,
        single: bool,
    },
    /// With the origin of each feature. The operand of one that comes from a source is the number of that source.
    Forest(&'a Forest, Vec<Origin>),
    Network(Arc<Graph>),
    /// A further result of the forest or the network that is its operand.
    Further,
}

pub(super) struct Builder<'a> {
    features: Vec<Feature>,
    words: Vec<u64>,
    steps: Vec<Statement<'a>>,
}

impl<'a> Builder<'a> {
    /// With the value of each feature of `inputs`.
    pub fn new(inputs: &[InputSpec]) -> (Self, Vec<Value>) {
        let feature = |&InputSpec { value_type, accepts_missing, width, .. }| {
            vec![
                Feature { value_type, accepts_missing: accepts_missing && value_type != ValueType::I64 };
                width
            ]
        };
        let features: Vec<Feature> = inputs.iter().flat_map(feature).collect();
        let mut builder = Self { features: features.clone(), words: Vec::new(), steps: Vec::new() };
        let load = |(position, Feature { value_type, .. }): (i64, Feature)| {
            let is_integer = matches!(value_type, ValueType::I64 | ValueType::Text);
            builder.rounded(
                Opcode::Load,
                &[position.into(), i64::from(is_integer).into()],
                value_type == ValueType::F32,
            )
        };
        let values = (0..).zip(features).map(load).collect();
        (builder, values)
    }

    /// Whether `steps` more would still leave it small enough.
    pub fn has_room(&self, steps: usize) -> bool {
        self.steps.len().saturating_add(steps) <= MAX_STEPS
    }

    pub fn apply(&mut self, op: Opcode, operands: &[Value]) -> Value {
        self.rounded(op, operands, false)
    }

    /// With `single`, the result is rounded to f32.
    pub fn rounded(&mut self, op: Opcode, operands: &[Value], single: bool) -> Value {
        self.push(Action::Instruction { op, single }, operands.to_vec(), 1)[0]
    }

    /// What [`Opcode::Read`] reads.
    pub fn table(&mut self, entries: impl IntoIterator<Item = u64>) -> Value {
        let start = self.words.len();
        self.words.extend(entries);
        Value::Constant(start as u64)
    }

    /// What [`Opcode::Find`] searches. No key is there twice.
    pub fn map(&mut self, mut pairs: Vec<(i64, u64)>) -> Value {
        pairs.sort_unstable();
        let count = pairs.len() as u64;
        self.table([count].into_iter().chain(pairs.into_iter().flat_map(|(key, value)| [key as u64, value])))
    }

    /// `a` if `op` holds of `operands`, else `b`.
    pub fn choose(&mut self, op: Opcode, operands: &[Value], [a, b]: [Value; 2]) -> Value {
        let holds = self.apply(op, operands);
        self.apply(Opcode::Choose, &[holds, a, b])
    }

    pub fn fold(&mut self, op: Opcode, values: &[Value]) -> Value {
        values[1..].iter().fold(values[0], |so_far, &value| self.apply(op, &[so_far, value]))
    }

    pub fn sigmoid(&mut self, x: Value) -> Value {
        let exponent = self.apply(Opcode::Mul, &[x, (-1.0).into()]);
        let power = self.apply(Opcode::Exp, &[exponent]);
        let sum = self.apply(Opcode::Add, &[power, 1.0.into()]);
        self.apply(Opcode::Div, &[1.0.into(), sum])
    }

    pub fn softplus(&mut self, x: Value) -> Value {
        let size = self.apply(Opcode::Abs, &[x]);
        let exponent = self.apply(Opcode::Mul, &[size, (-1.0).into()]);
        let power = self.apply(Opcode::Exp, &[exponent]);
        let parts = [self.apply(Opcode::Max, &[x, 0.0.into()]), self.apply(Opcode::Log1p, &[power])];
        self.apply(Opcode::Add, &parts)
    }

    pub fn softmax(&mut self, scores: &[Value], log: bool) -> Vec<Value> {
        let largest = self.fold(Opcode::Max, scores);
        let shifted: Vec<Value> =
            scores.iter().map(|&score| self.apply(Opcode::Sub, &[score, largest])).collect();
        let weights: Vec<Value> = shifted.iter().map(|&score| self.apply(Opcode::Exp, &[score])).collect();
        let total = self.fold(Opcode::Add, &weights);
        let (op, values, by) = if log {
            (Opcode::Sub, shifted, self.apply(Opcode::Log, &[total]))
        } else {
            (Opcode::Div, weights, total)
        };
        values.into_iter().map(|value| self.apply(op, &[value, by])).collect()
    }

    /// The scores of a forest, given the value of each feature.
    pub fn scores(&mut self, forest: &'a Forest, features: &[Value]) -> Vec<Value> {
        let used = |(&value, is_used)| self.origin_of(if is_used { value } else { Value::Constant(0) });
        let (origins, features) = features.iter().zip(forest.used_features()).map(used).unzip();
        let leaves = self.push(Action::Forest(forest, origins), features, forest.outputs());
        let finish = |(score, &base): (Value, &f64)| {
            let score = match forest.shape.aggregate {
                Aggregate::Sum => score,
                Aggregate::Average => self.apply(Opcode::Div, &[score, (forest.count.max(1) as f64).into()]),
                Aggregate::Min | Aggregate::Max => {
                    self.choose(Opcode::Equal, &[score, score], [score, 0.0.into()])
                }
            };
            self.apply(Opcode::Add, &[score, base.into()])
        };
        leaves.into_iter().zip(&forest.base).map(finish).collect()
    }

    /// A forest reads a feature of the model from its column, so that no instruction has to load it.
    fn origin_of(&self, value: Value) -> (Origin, Value) {
        if let Value::Result(step) = value
            && let Statement { action: Action::Instruction { op: Opcode::Load, single }, operands } =
                &self.steps[step]
        {
            return (if *single { Origin::SourceAsF32 } else { Origin::Source }, operands[0]);
        }
        (Origin::Operand, value)
    }

    pub fn network(&mut self, graph: Arc<Graph>, inputs: &[Value]) -> Vec<Value> {
        let width = graph.output_width();
        self.push(Action::Network(graph), inputs.to_vec(), width)
    }

    fn push(&mut self, action: Action<'a>, operands: Vec<Value>, results: usize) -> Vec<Value> {
        let first = self.steps.len();
        self.steps.push(Statement { action, operands });
        self.steps.extend(
            (1..results).map(|_| Statement { action: Action::Further, operands: vec![Value::Result(first)] }),
        );
        (first..first + results).map(Value::Result).collect()
    }

    /// The register of each step that is needed. The results of one forest or network are needed together.
    fn registers(&self, outputs: &[Value]) -> Vec<Option<u32>> {
        let mut needed = vec![false; self.steps.len()];
        let mark = |needed: &mut [bool], values: &[Value]| {
            for value in values {
                if let &Value::Result(step) = value {
                    needed[step] = true;
                }
            }
        };
        mark(&mut needed, outputs);
        for (index, step) in self.steps.iter().enumerate().rev() {
            needed[index] |= matches!(step.action, Action::Instruction { op, .. } if op.can_fail());
            if needed[index] {
                mark(&mut needed, &step.operands);
            }
        }
        for (index, step) in self.steps.iter().enumerate() {
            needed[index] |= matches!(step.action, Action::Further) && needed[index - 1];
        }
        let mut numbers = 0..;
        needed.into_iter().map(|needed| needed.then(|| numbers.next()).flatten()).collect()
    }

    /// `None` if it is too large for the kernels.
    pub fn finish(self, outputs: &[Value], graph: &Graph) -> Option<Script> {
        if !self.has_room(0) {
            return None;
        }
        let registers = self.registers(outputs);
        let mut layout = Layout { words: self.words, constants: HashMap::new(), registers };
        let (mut phases, mut instructions) = (Vec::new(), Vec::new());
        let mut count = 0;
        for (index, step) in self.steps.iter().enumerate() {
            if layout.registers[index].is_none() {
                continue;
            }
            let mut operands = layout.operands(&step.operands);
            match &step.action {
                &Action::Instruction { op, single } => {
                    operands.resize(3, layout.operands(&[Value::Constant(0)])[0]);
                    let code = op as u32 | if single { SINGLE } else { 0 };
                    instructions.extend([pair(code, operands[0]), pair(operands[1], operands[2])]);
                }
                Action::Further => {}
                Action::Forest(trees, origins) => {
                    phases.extend(layout.instructions(&mut instructions, count));
                    let input = |((&origin, &value), operand)| match value {
                        Value::Constant(source) if origin != Origin::Operand => (origin, source as u32),
                        _ => (origin, operand),
                    };
                    let inputs = Vec::from_iter(origins.iter().zip(&step.operands).zip(operands).map(input));
                    let walk = forest::lay_out(trees, &inputs, &mut layout.words)?;
                    phases.push(Phase { first: count, kind: PhaseKind::Forest(walk) });
                }
                Action::Network(graph) => {
                    phases.extend(layout.instructions(&mut instructions, count));
                    let kind =
                        PhaseKind::Network { graph: Arc::clone(graph), operands: layout.list(operands) };
                    phases.push(Phase { first: count, kind });
                }
            }
            count += 1;
        }
        phases.extend(layout.instructions(&mut instructions, count));
        let outputs = layout.operands(outputs);
        let outputs = layout.list(outputs);
        let (features, vocabulary, words) = (self.features, Arc::clone(&graph.vocabulary), layout.words);
        (words.len() < CONSTANT as usize).then_some(Script {
            features,
            vocabulary,
            words,
            phases,
            registers: count,
            outputs,
            gives_f64: graph.gives_f64(),
        })
    }
}

/// Two u32 fields of a struct on the device.
pub(super) fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

struct Layout {
    words: Vec<u64>,
    constants: HashMap<u64, u32>,
    registers: Vec<Option<u32>>,
}

impl Layout {
    fn operands(&mut self, values: &[Value]) -> Vec<u32> {
        let operand = |value: &Value| match *value {
            Value::Result(step) => self.registers[step].unwrap_or_default(),
            Value::Constant(bits) => *self.constants.entry(bits).or_insert_with(|| {
                self.words.push(bits);
                (self.words.len() - 1) as u32 | CONSTANT
            }),
        };
        values.iter().map(operand).collect()
    }

    fn list(&mut self, operands: Vec<u32>) -> Range<usize> {
        let start = self.words.len();
        self.words.extend(operands.into_iter().map(u64::from));
        start..self.words.len()
    }

    /// Makes a phase of the pending instructions, of which the last writes the register before `end`.
    fn instructions(&mut self, pending: &mut Vec<u64>, end: usize) -> Option<Phase> {
        let (start, count) = (self.words.len(), pending.len() / 2);
        self.words.append(pending);
        (count > 0).then_some(Phase { first: end - count, kind: PhaseKind::Instructions { start, count } })
    }
}
