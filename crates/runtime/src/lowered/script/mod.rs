//! A model that is not one network, in the form that a GPU runs: instructions on single values, and its forests and
//! networks between them.
//!
//! Every width in such a model is fixed, so its steps can be written out for each value. One kernel then runs them all,
//! and steps that only move values cost nothing. Strings do not reach the device: the host turns them into codes.

mod builder;
mod forest;
mod op;
mod operators;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::op::Opcode;
use crate::ir::forest::Aggregate;
use crate::ir::{Graph, NO_TEXT, ValueType, Vocabulary};
use crate::lowered::Work;

/// The code of every text that the model does not know.
const UNKNOWN_TEXT: i64 = -2;

/// A model that is not one network, in the form that a GPU runs.
#[derive(Debug)]
pub struct Script {
    features: Vec<Feature>,
    vocabulary: Arc<Vocabulary>,
    /// What the device keeps. All positions below are among these.
    pub(crate) words: Vec<u64>,
    pub(crate) phases: Vec<Phase>,
    pub(crate) registers: usize,
    /// The operands that are its results.
    pub(crate) outputs: Range<usize>,
    /// Whether its results stay f64. Otherwise they are rounded to f32.
    pub(crate) gives_f64: bool,
}

/// What a script takes as one feature. A text comes as its [code](Script::code), an I64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    /// The type that the model converts it to.
    pub value_type: ValueType,
    /// Whether it may be missing.
    pub accepts_missing: bool,
}

/// One kernel's share of a script. It writes the registers from `first` on.
#[derive(Debug)]
pub(crate) struct Phase {
    pub first: usize,
    pub kind: PhaseKind,
}

#[derive(Debug)]
pub(crate) enum PhaseKind {
    /// Two words each.
    Instructions {
        start: usize,
        count: usize,
    },
    Forest(Walk),
    Network {
        graph: Arc<Graph>,
        operands: Range<usize>,
    },
}

#[derive(Debug)]
pub(crate) struct Walk {
    /// Where the features that it tests are listed.
    pub features: usize,
    pub feature_count: usize,
    /// The bits of a node that number its feature.
    pub feature_bits: usize,
    /// The list of its trees.
    pub trees: Range<usize>,
    pub outputs: usize,
    pub in_f32: bool,
    pub aggregate: Aggregate,
    pub work: [Work; 2],
}

impl Script {
    /// One for each of the model's features.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// The integer that stands for a text, or for a missing one.
    pub fn code(&self, text: Option<&str>) -> i64 {
        text.map_or(NO_TEXT, |text| self.vocabulary.code(text).unwrap_or(UNKNOWN_TEXT))
    }

    /// What it does to each row.
    pub(crate) fn works(&self) -> Vec<Work> {
        let of = |phase: &Phase| match &phase.kind {
            &PhaseKind::Instructions { count, .. } => vec![Work::ElementWise { width: count }],
            PhaseKind::Forest(walk) => walk.work.to_vec(),
            PhaseKind::Network { graph, .. } => Work::of_graph(graph),
        };
        self.phases.iter().flat_map(of).collect()
    }

    /// The most device memory that its registers and a forest's codes take for each row.
    pub(crate) fn row_bytes(&self) -> usize {
        let codes = self.phases.iter().map(|phase| match &phase.kind {
            PhaseKind::Forest(walk) => walk.feature_count,
            _ => 0,
        });
        self.registers * size_of::<u64>() + codes.max().unwrap_or(0) * size_of::<u32>()
    }

    /// The networks within it, whose weights a device holds beside its own.
    pub(crate) fn networks(&self) -> impl Iterator<Item = &Arc<Graph>> {
        self.phases.iter().filter_map(|phase| match &phase.kind {
            PhaseKind::Network { graph, .. } => Some(graph),
            _ => None,
        })
    }
}
