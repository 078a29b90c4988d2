//! Compiles a predicate to the program that the filter kernel interprets.
//!
//! A filter asks only whether the predicate is true. With negations pushed down to the comparisons, unknown
//! can count as false, so the program is a list of tests that each jump to one of two others. It needs no
//! stack at any depth of nesting, and a row stops at the first test that decides it.

use std::slice;

use super::Planner;
use crate::base::{Result, bail};
use crate::cuda::address::{Ptr, Word};
use crate::cuda::kernels::Filter;
use crate::lowered::pipeline::{Comparison, Element, Predicate, Term};

// These mirror `Target`, `Outcome` and `CONSTANT` in selection.cu.
const REJECT: usize = 0;
const ACCEPT: usize = 1;
const FIRST_TEST: usize = 2;
const LESS: usize = 1;
const EQUAL: usize = 2;
const GREATER: usize = 4;
const ABSENT: usize = 8;
const CONSTANT: u64 = 255;

const SIGN: u64 = 1 << 63;

/// The fields of `Term` in selection.cu.
type Side = [Word; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Signed,
    Unsigned,
    Float,
}

/// Where to go when a condition holds, and when it does not.
#[derive(Clone, Copy)]
struct Exits {
    pass: usize,
    fail: usize,
}

/// A list of conditions that is being compiled, from its last to its first.
struct List<'a> {
    rest: &'a [Predicate],
    negated: bool,
    needs_all: bool,
    exits: Exits,
}

#[derive(Default)]
struct CompiledPredicate {
    words: Vec<Word>,
    tests: usize,
}

impl CompiledPredicate {
    /// Adds a test, and returns the target that jumps to it.
    fn push(&mut self, left: Side, right: Side, outcomes: usize, exits: Exits) -> usize {
        self.words.extend(left.into_iter().chain(right));
        self.words.extend([outcomes, exits.pass, exits.fail].map(|field| Word::Value(field as u64)));
        self.tests += 1;
        FIRST_TEST + self.tests - 1
    }
}

impl Planner<'_> {
    pub(super) fn filter(&mut self, predicate: &Predicate) -> Result<()> {
        let (program, entry) = self.compile(predicate)?;
        let (tests, marks) = (self.upload.table(program.words), self.marks());
        self.launch(self.capacity(), Filter { rows: self.rows, tests, entry, marks });
        self.compact(marks, self.capacity());
        Ok(())
    }

    /// Works backwards, so that every jump is to a test that exists. Returns the target to start at.
    fn compile(&mut self, predicate: &Predicate) -> Result<(CompiledPredicate, usize)> {
        let mut program = CompiledPredicate::default();
        let exits = Exits { pass: ACCEPT, fail: REJECT };
        let mut lists =
            vec![List { rest: slice::from_ref(predicate), negated: false, needs_all: true, exits }];
        // Where what has been compiled of the innermost list starts.
        let mut entry = ACCEPT;
        while let Some(list) = lists.last_mut() {
            let Some(condition) = list.rest.split_off_last() else {
                lists.pop();
                continue;
            };
            let negated = list.negated;
            let exits = if list.needs_all {
                Exits { pass: entry, ..list.exits }
            } else {
                Exits { fail: entry, ..list.exits }
            };
            let mut open = |rest, negated, needs_all| {
                lists.push(List { rest, negated, needs_all, exits });
                if needs_all { exits.pass } else { exits.fail }
            };
            entry = match *condition {
                Predicate::Not(ref inner) => open(slice::from_ref(&**inner), !negated, true),
                Predicate::All(ref all) => open(all, negated, !negated),
                Predicate::Any(ref any) => open(any, negated, negated),
                Predicate::Constant(value) if value == Some(!negated) => exits.pass,
                Predicate::Constant(_) => exits.fail,
                Predicate::IsAbsent(id) => {
                    let side = constant(0, self.column(id)?.present);
                    program.push(side, constant(0, Ptr::NULL), if negated { EQUAL } else { ABSENT }, exits)
                }
                Predicate::Compare(left, comparison, right) => {
                    let ((left, family), (right, other)) = (self.side(left)?, self.side(right)?);
                    if family != other {
                        bail!(
                            Input,
                            "a comparison is within one family of types, not {family:?} and {other:?}"
                        );
                    }
                    let flipped = if negated { LESS | EQUAL | GREATER } else { 0 };
                    program.push(left, right, outcomes(comparison) ^ flipped, exits)
                }
            };
        }
        Ok((program, entry))
    }

    /// A constant becomes the key that `comparison_key` in selection.cu would give it.
    fn side(&mut self, term: Term) -> Result<(Side, Family)> {
        let (key, family) = match term {
            Term::Signed(value) => (value as u64 ^ SIGN, Family::Signed),
            Term::Unsigned(value) => (value, Family::Unsigned),
            Term::Float(value) => {
                let bits = if value == 0.0 { 0 } else { value.to_bits() };
                (if bits & SIGN == 0 { bits | SIGN } else { !bits }, Family::Float)
            }
            Term::Column(id) => {
                let column = self.scalar(id)?;
                let side = [column.values.word(), Word::Value(column.element as u64), column.present.word()];
                return Ok((side, family_of(column.element)));
            }
        };
        Ok((constant(key, Ptr::NULL), family))
    }
}

fn constant(key: u64, present: Ptr<u8>) -> Side {
    [Word::Value(key), Word::Value(CONSTANT), present.word()]
}

fn family_of(element: Element) -> Family {
    match element {
        Element::I8 | Element::I16 | Element::I32 | Element::I64 => Family::Signed,
        Element::U8 | Element::U16 | Element::U32 | Element::U64 => Family::Unsigned,
        Element::F32 | Element::F64 => Family::Float,
    }
}

fn outcomes(comparison: Comparison) -> usize {
    match comparison {
        Comparison::Eq => EQUAL,
        Comparison::NotEq => LESS | GREATER,
        Comparison::Lt => LESS,
        Comparison::LtEq => LESS | EQUAL,
        Comparison::Gt => GREATER,
        Comparison::GtEq => GREATER | EQUAL,
    }
}
