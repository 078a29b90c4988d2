//! Writes a booster as a graph: an input for each feature, the readings that its splits need, its scores and the link.

use super::{Feature, Link, Reading};
use crate::base::Result;
use crate::ir::forest::{FloatType, Forest};
use crate::ir::{BinaryOp, ElementType, Fact, Graph, LinearLeaves, Node, Op, UnaryOp, ValueId, Vocabulary};

pub(in crate::import) struct Booster {
    pub features: Vec<Feature>,
    pub float_type: FloatType,
    /// A value of the f32 features, or a category's code, that stands for a missing one.
    pub missing: Option<f32>,
    pub learners: Learners,
    /// What the library calls its raw scores is this multiple of the learners' sum.
    pub margin_scale: f64,
    pub link: Link,
}

/// What boosting has added up. A forest's columns are as [`Reading::column`] numbers them.
pub(in crate::import) enum Learners {
    Trees(Forest),
    /// The forest has an output for each tree, which is the position of a leaf.
    LinearTrees(Forest, LinearLeaves),
    /// A row of `weights` for each feature. A missing value adds nothing.
    Linear {
        weights: Vec<f64>,
        intercepts: Vec<f64>,
    },
}

impl Learners {
    pub(super) fn outputs(&self) -> usize {
        match self {
            Self::Trees(forest) => forest.outputs(),
            Self::LinearTrees(_, leaves) => leaves.outputs,
            Self::Linear { intercepts, .. } => intercepts.len(),
        }
    }

    pub(super) fn parameters(&self) -> usize {
        match self {
            Self::Trees(forest) => forest.parameters(),
            Self::LinearTrees(forest, leaves) => {
                forest.parameters() + leaves.leaves.len() + leaves.terms.len()
            }
            Self::Linear { weights, intercepts } => weights.len() + intercepts.len(),
        }
    }
}

impl Booster {
    /// The graph of its predictions, and that of its raw scores.
    pub(super) fn into_graphs(self) -> Result<[Graph; 2]> {
        let Self { features, float_type, missing, learners, margin_scale, link } = self;
        let element = if float_type == FloatType::F64 { ElementType::F64 } else { ElementType::F32 };
        let inputs = features.iter().map(|feature| Fact::rows(feature.value_type(float_type).into(), 1));
        let (mut graph, mut vocabulary) = (Graph::with_inputs(inputs), Vocabulary::default());
        let mut numbers: Vec<ValueId> = (0..features.len()).collect();
        for (feature, number) in features.iter().zip(&mut numbers) {
            if let Some(categories) = &feature.categories {
                *number =
                    graph.push_as(element, categories.encoder(&feature.name, &mut vocabulary), &[*number])?;
            }
        }
        if let Some(missing) = missing.map(f64::from) {
            for number in &mut numbers {
                *number = graph.push(Op::MissingWithin { low: missing, high: missing }, &[*number])?;
            }
        }
        match learners {
            Learners::Trees(forest) => add_forest(&mut graph, forest, &features, &numbers),
            Learners::LinearTrees(forest, mut leaves) => {
                let mut operands = vec![add_forest(&mut graph, forest, &features, &numbers)?];
                let mut used = Vec::from_iter(leaves.terms.iter().map(|term| term.0));
                used.sort_unstable();
                used.dedup();
                leaves
                    .terms
                    .iter_mut()
                    .for_each(|term| term.0 = used.partition_point(|&own| own < term.0) as u32);
                operands.extend(used.iter().map(|&feature| numbers[feature as usize]));
                graph.push(Op::LinearLeaves(leaves.into()), &operands)
            }
            Learners::Linear { weights, intercepts } => add_linear(&mut graph, weights, intercepts, &numbers),
        }?;
        graph.vocabulary = vocabulary.into();
        let mut margins = graph.clone();
        if margin_scale != 1.0 {
            margins.then_with(BinaryOp::Mul, vec![margin_scale; graph.output_width()])?;
        }
        link.add_to(&mut graph)?;
        // The link is computed in f64, and only its result is rounded.
        Ok([graph, margins].map(|mut graph| {
            graph.nodes[graph.output].fact.element = element;
            graph
        }))
    }
}

/// `numbers` has the value of each of the `features`.
fn add_forest(
    graph: &mut Graph,
    mut forest: Forest,
    features: &[Feature],
    numbers: &[ValueId],
) -> Result<ValueId> {
    let mut kept = forest.used_features();
    for (feature, readings) in features.iter().zip(kept.chunks_mut(Reading::ALL.len())) {
        // An unseen category is refused whether or not a split tests its feature.
        readings[0] |= feature.can_refuse() && !readings.contains(&true);
    }
    // A forest with no split still has a score for each row.
    kept[0] |= !kept.contains(&true);
    let mut columns = Vec::new();
    for column in (0..kept.len()).filter(|&column| kept[column]) {
        let (feature, reading) = (column / Reading::ALL.len(), Reading::ALL[column % Reading::ALL.len()]);
        let op = reading.operator(features[feature].categories.is_some());
        columns.push(op.map_or(Ok(numbers[feature]), |op| graph.push(op, &[numbers[feature]]))?);
    }
    forest.keep_features(&kept);
    graph.push(Op::Trees(forest.into()), &columns)
}

fn add_linear(
    graph: &mut Graph,
    weights: Vec<f64>,
    intercepts: Vec<f64>,
    numbers: &[ValueId],
) -> Result<ValueId> {
    let (k, n) = (numbers.len(), intercepts.len());
    let all = graph.push_as(ElementType::F64, Op::Concat, numbers)?;
    let is_missing = graph.then(Op::Unary(UnaryOp::IsNan))?;
    let zeros = graph.push_as(ElementType::F64, Op::constant(vec![0.0; k]), &[])?;
    let present = graph.push(Op::Where, &[is_missing, zeros, all])?;
    let inputs = vec![present, graph.push_as(ElementType::F64, Op::constant(weights), &[])?];
    graph.output = graph.nodes.len();
    graph.nodes.push(Node { op: Op::MatMul { m: 1, k, n }, inputs, fact: Fact::rows(ElementType::F64, n) });
    graph.then_with(BinaryOp::Add, intercepts)
}
