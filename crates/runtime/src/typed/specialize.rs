//! Carries what is known of the features forward to the forests, and what the forests use back to the features.

use std::collections::HashMap;

use super::{Binary, Data, Kind, Node, Op, Operand, TypedProgram, Unary, Words, evaluate};
use crate::Domain;
use crate::domain::Possible;
use crate::graph::BinaryOp;
use crate::trees::Forest;

impl TypedProgram {
    /// The forests that have branches which no row within `domains` can take, without them.
    pub(super) fn cut_forests(&self, mut domains: &[Domain]) -> HashMap<usize, Forest> {
        let last = self.nodes.iter().rposition(|node| matches!(node.op, Op::Trees(_))).unwrap_or(0);
        let mut words = Words::new(&self.vocabulary);
        // For each node: its value if that is the same in every row, and what each of its columns can hold.
        let (mut constants, mut columns) = (Vec::<Option<Data>>::new(), Vec::<Vec<Possible>>::new());
        let mut forests = HashMap::new();
        for (id, node) in self.nodes[..=last].iter().enumerate() {
            let (constant, possible) = match &node.op {
                Op::Input(_) => {
                    let own = domains.split_off(..node.width).unwrap_or_default();
                    (
                        constant_input(node.kind, own, &mut words),
                        Some(own.iter().map(Possible::within).collect()),
                    )
                }
                Op::Constant(data) => (Some(data.clone()), None),
                Op::Trees(forest) => {
                    forests.extend(forest.cut(&columns[node.inputs[0]], None).map(|forest| (id, forest)));
                    (None, None)
                }
                _ => (self.fold(node, &constants, &words), self.possible(node, &columns)),
            };
            let exact = constant.as_ref().filter(|_| node.kind != Kind::Text);
            let exact =
                exact.map(|data| data.floats().iter().map(|&value| Possible::one_of(&[value])).collect());
            let known = exact.or(possible.filter(|_| node.kind.is_float()));
            let known = known.filter(|known: &Vec<Possible>| known.len() == node.width);
            columns.push(known.unwrap_or_else(|| vec![Possible::any(); node.width]));
            constants.push(constant);
        }
        forests
    }

    fn fold(&self, node: &Node, constants: &[Option<Data>], words: &Words) -> Option<Data> {
        let operand = |&id: &usize| {
            Some(Operand {
                data: constants[id].as_ref()?,
                kind: self.nodes[id].kind,
                width: self.nodes[id].width,
            })
        };
        evaluate(node, &node.inputs.iter().map(operand).collect::<Option<Vec<_>>>()?, 1, words).ok()
    }

    /// For the steps of scalers and imputers, and those that only move floats.
    fn possible(&self, node: &Node, columns: &[Vec<Possible>]) -> Option<Vec<Possible>> {
        let round = |value: f64| if node.kind == Kind::F32 { f64::from(value as f32) } else { value };
        let has_shape = |id: usize| (self.nodes[id].kind, self.nodes[id].width) == (node.kind, node.width);
        let has_kind = node.inputs.iter().all(|&id| self.nodes[id].kind == node.kind);
        Some(match (&node.op, &node.inputs[..]) {
            (Op::Select(chosen), &[id]) if has_kind => {
                chosen.iter().map(|&at| columns[id][at as usize].clone()).collect()
            }
            (Op::Concat, parts) if has_kind => parts.iter().flat_map(|&id| columns[id].clone()).collect(),
            (Op::Cast, &[id]) if self.nodes[id].kind != Kind::Int => {
                columns[id].iter().map(|column| column.through(round)).collect()
            }
            (&Op::Binary(function @ Binary::Arithmetic(op)), &[id, constant])
                if has_shape(id) && has_kind =>
            {
                let constants = self.nodes[constant].constant().filter(|_| has_shape(constant))?.floats();
                let scales = matches!(op, BinaryOp::Mul | BinaryOp::Div);
                let apply = |(column, &constant): (&Possible, &f64)| match constant {
                    _ if !constant.is_finite() || (scales && constant == 0.0) => Possible::any(),
                    _ => column.through(|value| round(function.of_floats(value, constant))),
                };
                columns[id].iter().zip(constants.iter()).map(apply).collect()
            }
            (Op::Where, &[test, fill, id]) if has_shape(fill) && has_shape(id) => {
                let test = &self.nodes[test];
                let imputes = matches!(test.op, Op::Unary(Unary::IsNan)) && test.inputs == [id];
                let either = |(fill, column): (&Possible, &Possible)| match imputes && !column.missing {
                    true => column.clone(),
                    false => Possible {
                        spans: [&fill.spans[..], &column.spans].concat(),
                        missing: fill.missing || (column.missing && !imputes),
                    },
                };
                let columns: Vec<Possible> = columns[fill].iter().zip(&columns[id]).map(either).collect();
                // Each such step could double the spans.
                columns.iter().all(|column| column.spans.len() <= 16).then_some(columns)?
            }
            _ => return None,
        })
    }

    /// For each feature, whether the result, or an error, can depend on it.
    pub(super) fn live_features(&self) -> Vec<bool> {
        let mut live: Vec<Vec<bool>> = self.nodes.iter().map(|node| vec![false; node.width]).collect();
        live[self.nodes.len() - 1].fill(true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            let (earlier, [own, ..]) = live.split_at_mut(id) else { break };
            let mut start = 0;
            for &input in &node.inputs {
                let (operand, is_float) = (&mut earlier[input], self.nodes[input].kind.is_float());
                let by_column = operand.len() == own.len();
                let mut mark = |used: &dyn Fn(usize) -> bool| {
                    (0..).zip(&mut *operand).for_each(|(at, live)| *live |= used(at))
                };
                match (&node.op, self.forest(id)) {
                    (_, Some(forest)) => mark(&|at| forest.uses(at)),
                    (Op::Select(chosen), _) => {
                        chosen.iter().zip(&*own).for_each(|(&at, used)| operand[at as usize] |= used);
                    }
                    // A feature that can be NaN here does not accept missing values, so it is never dropped.
                    (Op::NanIfMissing, _) if start > 0 => {}
                    (Op::Concat, _) => mark(&|at| own[start + at]),
                    (Op::Where, _) if by_column => mark(&|at| own[at]),
                    // None of these can fail on floats.
                    (Op::Cast | Op::Unary(_) | Op::Binary(_), _) if by_column && is_float => {
                        mark(&|at| own[at])
                    }
                    _ => operand.fill(true),
                }
                start += self.nodes[input].width;
            }
        }
        live[..self.inputs].concat()
    }
}

/// The one row of an input whose features each have one value. Not zero, whose sign is not known.
fn constant_input<'a>(kind: Kind, domains: &'a [Domain], words: &mut Words<'a>) -> Option<Data> {
    if domains.iter().any(|domain| domain.missing) {
        return None;
    }
    if kind == Kind::Text {
        let only = |domain: &'a Domain| domain.texts.as_ref().filter(|texts| texts.len() == 1)?.first();
        return domains
            .iter()
            .map(|domain| Some(words.code(Some(only(domain)?))))
            .collect::<Option<_>>()
            .map(Data::I64);
    }
    let only = |domain: &Domain| (domain.low == domain.high && domain.low != 0.0).then_some(domain.low);
    domains.iter().map(only).collect::<Option<_>>().map(|values| Data::of_floats(kind, values))
}
