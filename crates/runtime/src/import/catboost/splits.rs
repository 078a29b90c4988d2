//! The columns that the trees test, and the questions about them.
//!
//! A tree names a question by its number. The borders of the numeric features come first, then the values of the one-hot
//! features, and then the borders of the counters.

use std::collections::HashMap;

use planus::Vector;

use super::counters::{self, Combination, Counter, Tables};
use super::features::Features;
use super::field;
use super::table::{Kind, Table, damaged};
use crate::base::Result;
use crate::ir::forest::{Test, TreeNode};
use crate::ir::{Absent, BinaryOp, Data, ElementType, Fact, Graph, Op, Positions, ValueId};

const ONE_HOT: Kind = ("a one-hot feature", 3);

pub(super) struct Splits<'a> {
    /// From the model's inputs to the `operands` of its forest.
    pub graph: Graph,
    pub operands: Vec<ValueId>,
    /// The total width of the operands.
    pub columns: usize,
    /// The number of the counters' values.
    pub parameters: usize,
    /// The questions about each column, after the number of the first.
    questions: Vec<(usize, Questions<'a>)>,
    /// The values that are computed once for all the combinations that have them.
    members: HashMap<Member, ValueId>,
}

enum Questions<'a> {
    Above {
        column: usize,
        borders: Vector<'a, f32>,
        nan_is_above: bool,
    },
    /// The column has the position of the row's category among this many.
    Equals {
        column: usize,
        count: usize,
    },
}

impl Questions<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Above { borders, .. } => borders.len(),
            Self::Equals { count, .. } => *count,
        }
    }
}

/// A part of a [`Combination`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Member {
    Hash(u32),
    Above((u32, u32)),
    Equals((u32, u32)),
}

impl<'a> Splits<'a> {
    pub fn read(ensemble: Table<'a>, features: &Features<'a>, tables: &Tables) -> Result<Self> {
        let graph =
            Graph::with_inputs(features.inputs.iter().map(|input| Fact::rows(input.value_type.into(), 1)));
        let (operands, questions, members) = Default::default();
        let mut splits = Self { graph, operands, columns: 0, parameters: 0, questions, members };
        for float in &features.floats {
            let column = splits.add_operand(float.input);
            splits.add(Questions::Above { column, borders: float.borders, nan_is_above: float.nan_is_above });
        }
        let one_hots = ensemble.tables(field::ONE_HOTS, ONE_HOT)?;
        // Features could share one list, and so have more values than the file.
        let mut room = ensemble.document_bytes() / size_of::<i32>();
        for one_hot in one_hots {
            let (hash, values) =
                (splits.member(features, Member::Hash(one_hot.or(0, u32::MAX)?))?, one_hot.list::<i32>(1)?);
            room = room.checked_sub(values.len()).ok_or_else(|| damaged(ONE_HOT.0))?;
            let positions = Positions::new(&Vec::from_iter(values.iter().map(i64::from))).into();
            let found = splits.graph.push_as(
                ElementType::F32,
                Op::Find { positions, absent: Absent::Position(-1) },
                &[hash],
            )?;
            let column = splits.add_operand(found);
            splits.add(Questions::Equals { column, count: values.len() });
        }
        let counters = ensemble.tables(field::COUNTERS, counters::FEATURE)?.into_iter().map(Counter::read);
        splits.add_counters(&counters.collect::<Result<Vec<_>>>()?, features, tables)?;
        // A forest with no split still has a score for each row.
        if splits.operands.is_empty() {
            let zero = splits.graph.push(Op::constant(vec![0.0]), &[])?;
            splits.add_operand(zero);
        }
        Ok(splits)
    }

    fn add_counters(&mut self, counters: &[Counter<'a>], features: &Features, tables: &Tables) -> Result<()> {
        let mut columns = vec![0; counters.len()];
        for (Combination { categorical, borders, equalities }, positions) in Counter::by_combination(counters)
        {
            let members = (categorical.iter().copied().map(Member::Hash))
                .chain(borders.iter().copied().map(Member::Above))
                .chain(equalities.iter().copied().map(Member::Equals));
            let members = members.map(|member| self.member(features, member)).collect::<Result<Vec<_>>>()?;
            let table = tables
                .compute(&Vec::from_iter(positions.iter().map(|&at| &counters[at])), &mut self.parameters)?;
            let values = self.graph.push(Op::Counters(table.into()), &members)?;
            positions.iter().zip(self.add_operand(values)..).for_each(|(&at, column)| columns[at] = column);
        }
        for (counter, column) in counters.iter().zip(columns) {
            self.add(Questions::Above { column, borders: counter.borders, nan_is_above: false });
        }
        Ok(())
    }

    /// Gives its first column.
    fn add_operand(&mut self, value: ValueId) -> usize {
        let first = self.columns;
        self.operands.push(value);
        self.columns += self.graph.nodes[value].width();
        first
    }

    fn add(&mut self, questions: Questions<'a>) {
        let first = self.questions.last().map_or(0, |(first, last)| first + last.len());
        self.questions.push((first, questions));
    }

    fn member(&mut self, features: &Features, member: Member) -> Result<ValueId> {
        if let Some(&known) = self.members.get(&member) {
            return Ok(known);
        }
        let unlisted = || damaged("a combination has a feature that the model lacks");
        let integer =
            |graph: &mut Graph, number| graph.push(Op::Constant(Data::I64(vec![number]).into()), &[]);
        let (compare, operands) = match member {
            Member::Hash(number) => {
                (Op::HashText, vec![*features.categorical.get(&number).ok_or_else(unlisted)?])
            }
            Member::Equals((number, hash)) => {
                let own = self.member(features, Member::Hash(number))?;
                (Op::Binary(BinaryOp::Equal), vec![own, integer(&mut self.graph, (hash as i32).into())?])
            }
            Member::Above((number, bits)) => {
                let float = features.floats[*features.float_positions.get(&number).ok_or_else(unlisted)?];
                let border =
                    self.graph.push(Op::Constant(Data::F32(vec![f32::from_bits(bits)]).into()), &[])?;
                if float.nan_is_above {
                    let is_at_most =
                        self.graph.push(Op::Binary(BinaryOp::LessOrEqual), &[float.input, border])?;
                    (Op::Binary(BinaryOp::Equal), vec![is_at_most, integer(&mut self.graph, 0)?])
                } else {
                    (Op::Binary(BinaryOp::Less), vec![border, float.input])
                }
            }
        };
        let value = self.graph.push(compare, &operands)?;
        self.members.insert(member, value);
        Ok(value)
    }

    /// The split that asks the question with this `number`, and has a child for the answers no and yes.
    pub fn node(&self, number: u32, [if_no, if_yes]: [usize; 2]) -> Result<TreeNode> {
        let earlier = &self.questions[..self.questions.partition_point(|own| own.0 <= number as usize)];
        let node = earlier.last().and_then(|(first, questions)| match (questions, number as usize - first) {
            (&Questions::Above { column: feature, borders, nan_is_above }, at) => {
                let test = Test::AtMost(borders.get(at)?.into());
                Some(TreeNode::Split { feature, test, yes: if_no, no: if_yes, missing_is_yes: !nan_is_above })
            }
            (&Questions::Equals { column: feature, count }, at) => (at < count).then(|| {
                let test = Test::OneOf(vec![at as f64]);
                TreeNode::Split { feature, test, yes: if_yes, no: if_no, missing_is_yes: false }
            }),
        });
        node.ok_or_else(|| damaged("a tree has a split that the model lacks"))
    }
}
