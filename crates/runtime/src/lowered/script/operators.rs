//! A graph as a script. Each operator is written out for every one of its values.

use super::builder::{Builder, Value};
use super::{Opcode, Script};
use crate::ir::{
    Absent, Activation, BinaryOp, ElementType, Graph, InputSpec, Node, Op, Slice, UnaryOp, ValueType,
};
use crate::lowered::{Task, schedule};

/// The values of one node.
#[derive(Clone)]
struct Row {
    element: ElementType,
    values: Vec<Value>,
}

impl Script {
    /// The script that gives the first `outputs` results of `graph`. `None` if an operator has no instructions, or if
    /// the script would be too large.
    pub(crate) fn of(graph: &Graph, inputs: &[InputSpec], outputs: usize) -> Option<Self> {
        if inputs.iter().any(|input| input.value_type == ValueType::Category) {
            return None;
        }
        let (mut builder, features) = Builder::new(inputs);
        let (script, mut features) = (&mut builder, &features[..]);
        let mut given = |node: &Node| match (&node.op, node.constant()) {
            (Op::Input, _) => features.split_off(..node.width()).unwrap_or_default().to_vec(),
            (_, Some(Slice::I64(integers))) => integers.iter().map(|&integer| integer.into()).collect(),
            (_, Some(data)) => data.floats().iter().map(|&number| number.into()).collect(),
            _ => Vec::new(),
        };
        let mut rows = Vec::from_iter(
            graph.nodes.iter().map(|node| Row { element: node.element(), values: given(node) }),
        );
        for (id, task) in schedule(graph).ok()? {
            let node = &graph.nodes[id];
            rows[id].values = match task {
                _ if !script.has_room(node.width()) => return None,
                Task::Operator => {
                    operator(script, node, &Vec::from_iter(node.inputs.iter().map(|&input| &rows[input])))?
                }
                Task::Network { graph, source } if graph.input_width() == rows[source].values.len() => {
                    let inputs = convert(script, &rows[source], ElementType::F32);
                    script.network(graph, &inputs)
                }
                Task::Network { .. } => return None,
            };
        }
        // An integer that f32 cannot hold is an error, which no instruction finds.
        let result = Some(&rows[graph.output])
            .filter(|result| result.element.is_float() || result.element == ElementType::Bool)?;
        let results = convert(script, result, ElementType::F64);
        builder.finish(&results[..outputs], graph)
    }
}

fn operator<'a>(script: &mut Builder<'a>, node: &'a Node, operands: &[&Row]) -> Option<Vec<Value>> {
    let (first, element) = (operands[0], node.element());
    let floats =
        |script: &mut Builder, values| convert(script, &Row { element: ElementType::F64, values }, element);
    Some(match &node.op {
        Op::Select(columns) => {
            let values = columns.iter().map(|&column| first.values[column as usize]).collect();
            convert(script, &Row { element: first.element, values }, element)
        }
        Op::Concat => operands.iter().flat_map(|part| convert(script, part, element)).collect(),
        Op::Cast | Op::Reshape => convert(script, first, element),
        &Op::MissingWithin { low, high } => {
            let mark = |&x: &Value| {
                let is_above = script.apply(Opcode::AtMost, &[low.into(), x]);
                let is_within = script.choose(Opcode::AtMost, &[x, high.into()], [is_above, 0.into()]);
                script.apply(Opcode::Choose, &[is_within, f64::NAN.into(), x])
            };
            first.values.iter().map(mark).collect()
        }
        Op::Trees(forest) => {
            let features =
                Vec::from_iter(operands.iter().flat_map(|part| convert(script, part, ElementType::F64)));
            let scores = script.scores(forest, &features);
            floats(script, scores)
        }
        Op::CumSum if element.is_float() => {
            let mut values = first.values.clone();
            for at in (0..values.len()).filter(|at| at % node.fact.run() > 0) {
                values[at] = script.apply(Opcode::Add, &values[at - 1..=at]);
            }
            floats(script, values)
        }
        &Op::Sort { descending }
            if element.is_float() && script.has_room(node.width().saturating_mul(node.fact.run())) =>
        {
            let mut values = first.values.clone();
            values.chunks_exact_mut(node.fact.run()).for_each(|run| sort(script, run, descending));
            floats(script, values)
        }
        &Op::Activation(function) => {
            let values =
                first.values.iter().map(|&x| activate(script, function, x)).collect::<Option<_>>()?;
            floats(script, values)
        }
        &Op::Wrap { bits, signed } => {
            let wrap = |script: &mut Builder, integer| {
                let wrapped =
                    script.apply(Opcode::Wrap, &[integer, i64::from(bits).into(), i64::from(signed).into()]);
                let smallest = Value::from(i64::from(i32::MIN));
                match (bits, signed) {
                    (32, true) => {
                        script.choose(Opcode::IntEqual, &[integer, i64::MIN.into()], [smallest, wrapped])
                    }
                    _ => wrapped,
                }
            };
            convert(script, first, ElementType::Int)
                .into_iter()
                .map(|integer| wrap(script, integer))
                .collect()
        }
        &Op::Within { low, high } => {
            for pair in
                first.values.iter().flat_map(|&integer| [[integer, low.into()], [high.into(), integer]])
            {
                let is_outside = script.apply(Opcode::IntLess, &pair);
                script.apply(Opcode::FailIf, &[is_outside]);
            }
            first.values.clone()
        }
        Op::NanIfMissing if script.has_room(operands[1].values.len()) => {
            // The largest feature is NaN if any is.
            let largest = script.fold(Opcode::Max, &operands[1].values);
            let keep =
                |&score: &Value| script.choose(Opcode::Equal, &[largest, largest], [score, f64::NAN.into()]);
            first.values.iter().map(keep).collect()
        }
        Op::Unary(UnaryOp::IsNan) => {
            let numbers = convert(script, first, ElementType::F64).into_iter();
            numbers.map(|x| script.choose(Opcode::Equal, &[x, x], [0.into(), 1.into()])).collect()
        }
        &Op::Unary(function) => {
            let numbers = convert(script, first, ElementType::F64).into_iter();
            let values = numbers.map(|x| unary(script, function, x)).collect::<Option<_>>()?;
            floats(script, values)
        }
        &Op::Binary(function) => {
            let is_varying = |row: &&&Row| row.values.iter().any(|value| matches!(value, Value::Result(_)));
            // All the texts that a model does not know have one code on a GPU.
            if first.element == ElementType::Text && operands.iter().filter(is_varying).count() > 1 {
                return None;
            }
            let within = if operands.iter().any(|row| row.element.is_float()) {
                ElementType::F64
            } else {
                ElementType::Int
            };
            let [a, b] = [first, operands[1]].map(|row| convert(script, row, within).into_iter().cycle());
            let pairs = a.zip(b).take(node.width());
            let values =
                pairs.map(|(a, b)| binary(script, function, within, [a, b])).collect::<Option<_>>()?;
            convert(
                script,
                &Row { element: if function.compares() { ElementType::Bool } else { within }, values },
                element,
            )
        }
        Op::Where => {
            let tests = convert(script, first, ElementType::Int).into_iter().cycle();
            let [yes, no] = [1, 2].map(|side| convert(script, operands[side], element).into_iter().cycle());
            let all = tests.zip(yes.zip(no)).take(node.width());
            all.map(|(test, (yes, no))| script.apply(Opcode::Choose, &[test, yes, no])).collect()
        }
        &Op::Reduce { with, run } => {
            let within = if element.is_float() { ElementType::F64 } else { ElementType::Int };
            let values = convert(script, first, within);
            let total = |run: &[Value]| {
                run[1..].iter().try_fold(run[0], |a, &b| binary(script, with, within, [a, b]))
            };
            let values = values.chunks_exact(run).map(total).collect::<Option<_>>()?;
            if element.is_float() { floats(script, values) } else { values }
        }
        &Op::MatMul { m, k, n } if script.has_room(node.width().saturating_mul(2 * k)) => {
            let [left, right] = [first, operands[1]].map(|row| convert(script, row, ElementType::F64));
            let pairs = left.chunks_exact(m * k).cycle().zip(right.chunks_exact(k * n).cycle());
            let mut values = Vec::new();
            for (left, right) in pairs.take(node.width() / (m * n)) {
                for (factors, column) in left.chunks_exact(k).flat_map(|row| (0..n).map(move |at| (row, at)))
                {
                    let terms = factors.iter().zip(right[column..].iter().step_by(n));
                    let products = Vec::from_iter(terms.map(|(&a, &b)| script.apply(Opcode::Mul, &[a, b])));
                    values.push(script.fold(Opcode::Add, &products));
                }
            }
            floats(script, values)
        }
        // Large integers would tie as floats.
        &Op::ArgMax { run } if first.element != ElementType::Int => convert(script, first, ElementType::F64)
            .chunks_exact(run)
            .map(|run| arg_max(script, run))
            .collect(),
        &Op::Softmax { log } => {
            let scores = convert(script, first, ElementType::F64);
            let values =
                scores.chunks_exact(node.fact.run()).flat_map(|run| script.softmax(run, log)).collect();
            floats(script, values)
        }
        &Op::Take { count, run } => {
            take(script, first, operands[1], [count, run]).filter(|_| first.element == element)?
        }
        Op::Find { positions, absent } => {
            let map =
                script.map(positions.pairs().iter().map(|&(key, position)| (key, position as u64)).collect());
            let find = |&value: &Value| {
                let key = if first.element.is_float() { script.apply(Opcode::Key, &[value]) } else { value };
                let otherwise = if let &Absent::Position(position) = absent { position } else { i64::MIN };
                let position = script.apply(Opcode::Find, &[key, map, otherwise.into()]);
                if let Absent::Error(_) = absent {
                    let is_unseen = script.apply(Opcode::IntEqual, &[position, otherwise.into()]);
                    script.apply(Opcode::FailIf, &[is_unseen]);
                }
                if !element.is_float() {
                    return position;
                }
                let number = script.rounded(Opcode::ToFloat, &[position], element == ElementType::F32);
                script.choose(Opcode::IntLess, &[position, 0.into()], [f64::NAN.into(), number])
            };
            first.values.iter().map(find).collect()
        }
        &Op::OneHot { count } => {
            let positions = convert(script, first, ElementType::Int);
            let flags = positions
                .into_iter()
                .flat_map(|position| (0..count as i64).map(move |at| [position, at.into()]));
            flags.map(|pair| script.choose(Opcode::IntEqual, &pair, [1.0.into(), 0.0.into()])).collect()
        }
        _ => return None,
    })
}

/// As the conversions of [`Slice`].
fn convert(script: &mut Builder, row: &Row, to: ElementType) -> Vec<Value> {
    let (from, single) = (row.element, to == ElementType::F32);
    let one = |&value: &Value| match (from.is_float(), to) {
        _ if from == to => value,
        (true, ElementType::F64) | (false, ElementType::Int | ElementType::Text) => value,
        (true, ElementType::F32) => script.rounded(Opcode::Copy, &[value], true),
        (false, ElementType::F32 | ElementType::F64) => script.rounded(Opcode::ToFloat, &[value], single),
        (true, ElementType::Bool) => script.choose(Opcode::Equal, &[value, 0.0.into()], [0.into(), 1.into()]),
        (false, ElementType::Bool) => script.apply(Opcode::Choose, &[value, 1.into(), 0.into()]),
        (true, ElementType::Int | ElementType::Text) => script.apply(Opcode::ToInt, &[value]),
    };
    row.values.iter().map(one).collect()
}

fn activate(script: &mut Builder, function: Activation, x: Value) -> Option<Value> {
    Some(match function {
        Activation::Identity => x,
        Activation::Sigmoid => script.sigmoid(x),
        Activation::Softplus => script.softplus(x),
        Activation::Relu => script.choose(Opcode::Less, &[x, 0.0.into()], [0.0.into(), x]),
        Activation::Tanh => script.apply(Opcode::Tanh, &[x]),
        Activation::Exp => script.apply(Opcode::Exp, &[x]),
        Activation::Sqrt => script.apply(Opcode::Sqrt, &[x]),
        _ => return None,
    })
}

/// An insertion sort as a sorting network.
fn sort(script: &mut Builder, run: &mut [Value], descending: bool) {
    let [earlier, later] = if descending { [Opcode::Max, Opcode::Min] } else { [Opcode::Min, Opcode::Max] };
    for upper in (1..run.len()).flat_map(|inserted| (1..=inserted).rev()) {
        let pair = [run[upper - 1], run[upper]];
        (run[upper - 1], run[upper]) = (script.apply(earlier, &pair), script.apply(later, &pair));
    }
}

fn unary(script: &mut Builder, function: UnaryOp, x: Value) -> Option<Value> {
    let code = match function {
        UnaryOp::Trunc => Opcode::Trunc,
        UnaryOp::Abs => Opcode::Abs,
        UnaryOp::Ceil => Opcode::Ceil,
        UnaryOp::Erf => Opcode::Erf,
        UnaryOp::Floor => Opcode::Floor,
        UnaryOp::Log => Opcode::Log,
        UnaryOp::Round => Opcode::Round,
        _ => return None,
    };
    Some(script.apply(code, &[x]))
}

/// Of two floats if `within` is a float, and else of two integers.
fn binary(
    script: &mut Builder,
    function: BinaryOp,
    within: ElementType,
    [a, b]: [Value; 2],
) -> Option<Value> {
    let code = match (function, within.is_float()) {
        (BinaryOp::Add, true) => Opcode::Add,
        (BinaryOp::Sub, true) => Opcode::Sub,
        (BinaryOp::Mul, true) => Opcode::Mul,
        (BinaryOp::Div, true) => Opcode::Div,
        (BinaryOp::Min, true) => Opcode::Min,
        (BinaryOp::Max, true) => Opcode::Max,
        (BinaryOp::Equal, true) => Opcode::Equal,
        (BinaryOp::Less, true) => Opcode::Less,
        (BinaryOp::LessOrEqual, true) => Opcode::AtMost,
        (BinaryOp::Add, false) => Opcode::IntAdd,
        (BinaryOp::Equal, false) => Opcode::IntEqual,
        (BinaryOp::Less, false) => Opcode::IntLess,
        (BinaryOp::Min, false) => return Some(script.choose(Opcode::IntLess, &[a, b], [a, b])),
        (BinaryOp::Max, false) => return Some(script.choose(Opcode::IntLess, &[a, b], [b, a])),
        (BinaryOp::LessOrEqual, false) => {
            return Some(script.choose(Opcode::IntLess, &[b, a], [0.into(), 1.into()]));
        }
        _ => return None,
    };
    Some(script.apply(code, &[a, b]))
}

fn arg_max(script: &mut Builder, run: &[Value]) -> Value {
    let (mut largest, mut position) = (run[0], Value::from(0));
    for (next, &value) in (1..).zip(&run[1..]) {
        let beats = script.apply(Opcode::Less, &[largest, value]);
        largest = script.apply(Opcode::Choose, &[beats, value, largest]);
        position = script.apply(Opcode::Choose, &[beats, Value::from(next as i64), position]);
    }
    position
}

/// From constant tables only.
fn take(script: &mut Builder, tables: &Row, indices: &Row, [count, run]: [usize; 2]) -> Option<Vec<Value>> {
    let bits = |value: &Value| if let &Value::Constant(bits) = value { Some(bits) } else { None };
    let entries: Vec<u64> = tables.values.iter().map(bits).collect::<Option<_>>()?;
    let (indices, mut taken) = (convert(script, indices, ElementType::Int), Vec::new());
    for table in entries.chunks_exact(count * run) {
        let columns: Vec<Value> =
            (0..run).map(|at| script.table(table[at..].iter().copied().step_by(run))).collect();
        for &index in &indices {
            taken.extend(
                columns
                    .iter()
                    .map(|&column| script.apply(Opcode::Read, &[index, column, (count as i64).into()])),
            );
        }
    }
    Some(taken)
}
