//! Writes a booster as a graph: an input for each feature, the readings that its splits need, the forest and the link.

use super::{Feature, Link, Reading};
use crate::base::Result;
use crate::ir::forest::{FloatType, Forest};
use crate::ir::{BinaryOp, ElementType, Fact, Graph, Op, ValueId, Vocabulary};

pub(in crate::import) struct Booster {
    pub features: Vec<Feature>,
    pub float_type: FloatType,
    /// A value of the f32 features, or a category's code, that stands for a missing one.
    pub missing: Option<f32>,
    /// Its columns are as [`Reading::column`] numbers them.
    pub forest: Forest,
    /// What the library calls its raw scores is this multiple of the forest's.
    pub margin_scale: f64,
    pub link: Link,
}

impl Booster {
    /// The graph of its predictions, and that of its raw scores.
    pub(super) fn into_graphs(self) -> Result<[Graph; 2]> {
        let Self { features, float_type, missing, mut forest, margin_scale, link } = self;
        let element = if float_type == FloatType::F64 { ElementType::F64 } else { ElementType::F32 };
        let inputs = features.iter().map(|feature| Fact::rows(feature.value_type(float_type).into(), 1));
        let (mut graph, mut vocabulary) = (Graph::with_inputs(inputs), Vocabulary::default());
        let mut numbers: Vec<ValueId> = (0..features.len()).collect();
        let mut kept = forest.used_features();
        for ((feature, number), readings) in
            features.iter().zip(&mut numbers).zip(kept.chunks_mut(Reading::ALL.len()))
        {
            if let Some(categories) = &feature.categories {
                *number =
                    graph.push_as(element, categories.encoder(&feature.name, &mut vocabulary), &[*number])?;
                // An unseen category is refused whether or not a split tests its feature.
                readings[0] |= feature.can_refuse() && !readings.contains(&true);
            }
        }
        if let Some(missing) = missing.map(f64::from) {
            for number in &mut numbers {
                *number = graph.push(Op::MissingWithin { low: missing, high: missing }, &[*number])?;
            }
        }
        let mut columns = Vec::new();
        for column in (0..kept.len()).filter(|&column| kept[column]) {
            let (feature, reading) = (column / Reading::ALL.len(), Reading::ALL[column % Reading::ALL.len()]);
            let op = reading.operator(features[feature].categories.is_some());
            columns.push(op.map_or(Ok(numbers[feature]), |op| graph.push(op, &[numbers[feature]]))?);
        }
        // A forest with no split still has a score for each row.
        if columns.is_empty() {
            kept[0] = true;
            columns.push(graph.push_as(element, Op::Cast, &[numbers[0]])?);
        }
        forest.keep_features(&kept);
        graph.push(Op::Trees(forest.into()), &columns)?;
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
