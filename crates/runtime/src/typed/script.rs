//! A typed program as a script for a GPU. Each step is that of `kernels.rs`, written out for every value.

use super::{Binary, Data, Kind, Node, Op, TypedProgram, Unary};
use crate::graph::{Activation, BinaryOp};
use crate::script::{Builder, Op as Code, Value};

/// The values of one node.
#[derive(Clone)]
struct Row {
    kind: Kind,
    values: Vec<Value>,
}

impl TypedProgram {
    /// `None` if a step has no instruction.
    pub(super) fn write_script<'a>(
        &'a self,
        script: &mut Builder<'a>,
        mut given: &[Value],
    ) -> Option<Vec<Value>> {
        // The first codes, so that they are the vocabulary's own.
        (0..).map_while(|code| self.vocabulary.word(code)).for_each(|word| _ = script.code(word));
        let mut rows: Vec<Row> = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let operands: Vec<&Row> = node.inputs.iter().map(|&input| &rows[input]).collect();
            let values = match &node.op {
                Op::Input(_) => given.split_off(..node.width)?.to_vec(),
                Op::Constant(Data::I64(integers)) => integers.iter().map(|&integer| integer.into()).collect(),
                Op::Constant(data) => data.floats().iter().map(|&number| number.into()).collect(),
                _ if !script.has_room(node.width) => return None,
                Op::Trees(_) => {
                    let features = convert(script, operands[0], Kind::F64);
                    let values = self.forest(id)?.write_script(script, &features);
                    convert(script, &Row { kind: Kind::F64, values }, node.kind)
                }
                _ => step(script, node, &operands)?,
            };
            rows.push(Row { kind: node.kind, values });
        }
        // An integer that f32 cannot hold is an error, which no instruction finds.
        let result = rows.last().filter(|result| result.kind.is_float() || result.kind == Kind::Bool)?;
        Some(convert(script, result, Kind::F64))
    }
}

fn step<'a>(script: &mut Builder<'a>, node: &'a Node, operands: &[&Row]) -> Option<Vec<Value>> {
    let (first, kind) = (operands[0], node.kind);
    let floats = |script: &mut Builder, values| convert(script, &Row { kind: Kind::F64, values }, kind);
    Some(match &node.op {
        Op::Select(columns) => {
            let values = columns.iter().map(|&column| first.values[column as usize]).collect();
            convert(script, &Row { kind: first.kind, values }, kind)
        }
        Op::Concat => operands.iter().flat_map(|part| convert(script, part, kind)).collect(),
        Op::Cast => convert(script, first, kind),
        &Op::Wrap { bits, signed } => {
            let wrap = |script: &mut Builder, integer| {
                let wrapped =
                    script.apply(Code::Wrap, &[integer, i64::from(bits).into(), i64::from(signed).into()]);
                let smallest = Value::from(i64::from(i32::MIN));
                match (bits, signed) {
                    (32, true) => {
                        script.choose(Code::IntEqual, &[integer, i64::MIN.into()], [smallest, wrapped])
                    }
                    _ => wrapped,
                }
            };
            convert(script, first, Kind::Int).into_iter().map(|integer| wrap(script, integer)).collect()
        }
        &Op::Within { low, high } => {
            for pair in
                first.values.iter().flat_map(|&integer| [[integer, low.into()], [high.into(), integer]])
            {
                let is_outside = script.apply(Code::IntLess, &pair);
                script.apply(Code::FailIf, &[is_outside]);
            }
            first.values.clone()
        }
        Op::NanIfMissing if script.has_room(operands[1].values.len()) => {
            // The largest feature is NaN if any is.
            let largest = script.fold(Code::Max, &operands[1].values);
            let keep =
                |&score: &Value| script.choose(Code::Equal, &[largest, largest], [score, f64::NAN.into()]);
            first.values.iter().map(keep).collect()
        }
        Op::Unary(Unary::IsNan) => {
            let numbers = convert(script, first, Kind::F64).into_iter();
            numbers.map(|x| script.choose(Code::Equal, &[x, x], [0.into(), 1.into()])).collect()
        }
        &Op::Unary(function) => {
            let numbers = convert(script, first, Kind::F64).into_iter();
            let values = numbers.map(|x| unary(script, function, x)).collect::<Option<_>>()?;
            floats(script, values)
        }
        &Op::Binary(function) => {
            let is_varying = |row: &&&Row| row.values.iter().any(|value| matches!(value, Value::Step(_)));
            // All the texts that a model does not know have one code on a GPU.
            if first.kind == Kind::Text && operands.iter().filter(is_varying).count() > 1 {
                return None;
            }
            let within = if operands.iter().any(|row| row.kind.is_float()) { Kind::F64 } else { Kind::Int };
            let [a, b] = [first, operands[1]].map(|row| convert(script, row, within).into_iter().cycle());
            let pairs = a.zip(b).take(node.width);
            let values =
                pairs.map(|(a, b)| binary(script, function, within, [a, b])).collect::<Option<_>>()?;
            convert(
                script,
                &Row { kind: if function.compares() { Kind::Bool } else { within }, values },
                kind,
            )
        }
        Op::Where => {
            let tests = convert(script, first, Kind::Int).into_iter().cycle();
            let [yes, no] = [1, 2].map(|side| convert(script, operands[side], kind).into_iter().cycle());
            let all = tests.zip(yes.zip(no)).take(node.width);
            all.map(|(test, (yes, no))| script.apply(Code::Choose, &[test, yes, no])).collect()
        }
        &Op::Reduce { with, run } => {
            let within = if kind.is_float() { Kind::F64 } else { Kind::Int };
            let values = convert(script, first, within);
            let total = |run: &[Value]| {
                run[1..].iter().try_fold(run[0], |a, &b| binary(script, with, within, [a, b]))
            };
            let values = values.chunks_exact(run).map(total).collect::<Option<_>>()?;
            if kind.is_float() { floats(script, values) } else { values }
        }
        &Op::MatMul { m, k, n } if script.has_room(node.width.saturating_mul(2 * k)) => {
            let [left, right] = [first, operands[1]].map(|row| convert(script, row, Kind::F64));
            let pairs = left.chunks_exact(m * k).cycle().zip(right.chunks_exact(k * n).cycle());
            let mut values = Vec::new();
            for (left, right) in pairs.take(node.width / (m * n)) {
                for (factors, column) in left.chunks_exact(k).flat_map(|row| (0..n).map(move |at| (row, at)))
                {
                    let terms = factors.iter().zip(right[column..].iter().step_by(n));
                    let products = Vec::from_iter(terms.map(|(&a, &b)| script.apply(Code::Mul, &[a, b])));
                    values.push(script.fold(Code::Add, &products));
                }
            }
            floats(script, values)
        }
        // Large integers would tie as floats.
        &Op::ArgMax { run } if first.kind != Kind::Int => {
            convert(script, first, Kind::F64).chunks_exact(run).map(|run| arg_max(script, run)).collect()
        }
        &Op::Softmax { log, run } => {
            let scores = convert(script, first, Kind::F64);
            let values = scores.chunks_exact(run).flat_map(|run| script.softmax(run, log)).collect();
            floats(script, values)
        }
        &Op::Take { count, run } => {
            take(script, first, operands[1], [count, run]).filter(|_| first.kind == kind)?
        }
        Op::Find { positions, absent } => {
            let map =
                script.map(positions.pairs().iter().map(|&(key, position)| (key, position as u64)).collect());
            let find = |&value: &Value| {
                let key = if first.kind.is_float() { script.apply(Code::Key, &[value]) } else { value };
                let position = script.apply(Code::Find, &[key, map, absent.unwrap_or(-1).into()]);
                if absent.is_none() {
                    let is_unseen = script.apply(Code::IntLess, &[position, 0.into()]);
                    script.apply(Code::FailIf, &[is_unseen]);
                }
                position
            };
            first.values.iter().map(find).collect()
        }
        &Op::OneHot { count } => {
            let positions = convert(script, first, Kind::Int);
            let flags = positions
                .into_iter()
                .flat_map(|position| (0..count as i64).map(move |at| [position, at.into()]));
            flags.map(|pair| script.choose(Code::IntEqual, &pair, [1.0.into(), 0.0.into()])).collect()
        }
        Op::Network { graph, .. } if graph.input_width() == first.values.len() => {
            let inputs = convert(script, first, Kind::F32);
            script.network(graph, &inputs)
        }
        _ => return None,
    })
}

/// As the conversions of [`Data`].
fn convert(script: &mut Builder, row: &Row, to: Kind) -> Vec<Value> {
    let (from, single) = (row.kind, to == Kind::F32);
    let one = |&value: &Value| match (from.is_float(), to) {
        _ if from == to => value,
        (true, Kind::F64) | (false, Kind::Int | Kind::Text) => value,
        (true, Kind::F32) => script.rounded(Code::Copy, &[value], true),
        (false, Kind::F32 | Kind::F64) => script.rounded(Code::ToFloat, &[value], single),
        (true, Kind::Bool) => script.choose(Code::Equal, &[value, 0.0.into()], [0.into(), 1.into()]),
        (false, Kind::Bool) => script.apply(Code::Choose, &[value, 1.into(), 0.into()]),
        (true, Kind::Int | Kind::Text) => script.apply(Code::ToInt, &[value]),
    };
    row.values.iter().map(one).collect()
}

fn unary(script: &mut Builder, function: Unary, x: Value) -> Option<Value> {
    let code = match function {
        Unary::Activation(Activation::Identity) => return Some(x),
        Unary::Activation(Activation::Sigmoid) => return Some(script.sigmoid(x, 1.0)),
        Unary::Activation(Activation::Softplus) => return Some(script.softplus(x)),
        Unary::Activation(Activation::Relu) => {
            return Some(script.choose(Code::Less, &[x, 0.0.into()], [0.0.into(), x]));
        }
        Unary::Activation(Activation::Tanh) => Code::Tanh,
        Unary::Activation(Activation::Exp) => Code::Exp,
        Unary::Activation(Activation::Sqrt) => Code::Sqrt,
        Unary::Abs => Code::Abs,
        Unary::Ceil => Code::Ceil,
        Unary::Erf => Code::Erf,
        Unary::Floor => Code::Floor,
        Unary::Log => Code::Log,
        Unary::Round => Code::Round,
        _ => return None,
    };
    Some(script.apply(code, &[x]))
}

/// Of two floats if `within` is a float, and else of two integers.
fn binary(script: &mut Builder, function: Binary, within: Kind, [a, b]: [Value; 2]) -> Option<Value> {
    let code = match (function, within.is_float()) {
        (Binary::Arithmetic(BinaryOp::Add), true) => Code::Add,
        (Binary::Arithmetic(BinaryOp::Sub), true) => Code::Sub,
        (Binary::Arithmetic(BinaryOp::Mul), true) => Code::Mul,
        (Binary::Arithmetic(BinaryOp::Div), true) => Code::Div,
        (Binary::Min, true) => Code::Min,
        (Binary::Max, true) => Code::Max,
        (Binary::Equal, true) => Code::Equal,
        (Binary::Less, true) => Code::Less,
        (Binary::LessOrEqual, true) => Code::AtMost,
        (Binary::Arithmetic(BinaryOp::Add), false) => Code::IntAdd,
        (Binary::Equal, false) => Code::IntEqual,
        (Binary::Less, false) => Code::IntLess,
        (Binary::Min, false) => return Some(script.choose(Code::IntLess, &[a, b], [a, b])),
        (Binary::Max, false) => return Some(script.choose(Code::IntLess, &[a, b], [b, a])),
        (Binary::LessOrEqual, false) => {
            return Some(script.choose(Code::IntLess, &[b, a], [0.into(), 1.into()]));
        }
        _ => return None,
    };
    Some(script.apply(code, &[a, b]))
}

fn arg_max(script: &mut Builder, run: &[Value]) -> Value {
    let (mut largest, mut position) = (run[0], Value::from(0));
    for (next, &value) in (1..).zip(&run[1..]) {
        let beats = script.apply(Code::Less, &[largest, value]);
        largest = script.apply(Code::Choose, &[beats, value, largest]);
        position = script.apply(Code::Choose, &[beats, Value::from(next as i64), position]);
    }
    position
}

/// From constant tables only.
fn take(script: &mut Builder, tables: &Row, indices: &Row, [count, run]: [usize; 2]) -> Option<Vec<Value>> {
    let bits = |value: &Value| if let &Value::Constant(bits) = value { Some(bits) } else { None };
    let entries: Vec<u64> = tables.values.iter().map(bits).collect::<Option<_>>()?;
    let (indices, mut taken) = (convert(script, indices, Kind::Int), Vec::new());
    for table in entries.chunks_exact(count * run) {
        let columns: Vec<Value> =
            (0..run).map(|at| script.table(table[at..].iter().copied().step_by(run))).collect();
        for &index in &indices {
            taken.extend(
                columns
                    .iter()
                    .map(|&column| script.apply(Code::Read, &[index, column, (count as i64).into()])),
            );
        }
    }
    Some(taken)
}
