//! Chooses the output that a model returns, and works out what it means.

use super::builder::{Builder, Value};
use crate::error::{bail, error};
use crate::graph::Activation;
use crate::limits::MAX_OUTPUTS;
use crate::typed::{Kind, Node, Op, Unary};
use crate::{Labels, Meaning, Options, Result};

pub(super) struct Chosen {
    /// The step that computes it.
    pub id: usize,
    pub meaning: Meaning,
    pub labels: Option<Labels>,
}

/// An output that names the class with the largest score.
struct Label {
    /// The step that computes the scores.
    scores: usize,
    classes: Option<Labels>,
}

pub(super) fn choose(builder: &Builder, outputs: &[(&str, Value)], options: &Options) -> Result<Chosen> {
    let names = outputs.iter().map(|output| output.0).collect::<Vec<_>>().join(", ");
    let mut found = outputs.iter().filter_map(|output| label(builder, output.1.id));
    let label = found.next().filter(|_| found.next().is_none());
    let mut others = outputs.iter().filter(|output| self::label(builder, output.1.id).is_none());
    let width = |id: usize| builder.nodes[id].width;
    let id = match (&options.result, &label, (others.next(), others.next())) {
        (Some(name), ..) => {
            let output = outputs.iter().find(|output| output.0 == name);
            let unknown = || error!(Options, "the model has no output '{name}'; its outputs are {names}");
            checked(builder, output.ok_or_else(unknown)?)?
        }
        (None, Some(label), (only, None)) if only.is_none_or(|only| only.1.len() != width(label.scores)) => {
            label.scores
        }
        (None, _, (Some(only), None)) => checked(builder, only)?,
        _ => bail!(Options, "the model has the outputs {names}; choose one by adding #result=NAME"),
    };
    if width(id) == 0 || width(id) > MAX_OUTPUTS {
        bail!(Limit, "the model has {} outputs; it needs one, and the limit is {MAX_OUTPUTS}", width(id));
    }
    let nodes = &builder.nodes;
    let label = label.filter(|label| width(label.scores) == width(id) && depends(nodes, id, label.scores));
    let labels = builder.labels.get(&id).cloned().or(label.and_then(|label| label.classes));
    let meaning = match builder.meanings.get(&id) {
        Some(&meaning) if meaning != Meaning::Values || labels.is_none() => meaning,
        _ if builder.labels.contains_key(&id) && !is_linear(nodes, id) => Meaning::Probabilities,
        _ => meaning_of(nodes, id, labels.is_some()),
    };
    let classes = width(id).max(2);
    let labels = match &options.labels {
        None => labels.filter(|_| width(id) > 1),
        Some(_) if meaning == Meaning::Values => bail!(Options, "labels= does not apply to a regressor"),
        Some(given) if given.len() == classes => Some(Labels::new(given.clone())),
        Some(given) => bail!(Options, "labels names {} classes, but the model has {classes}", given.len()),
    };
    Ok(Chosen { id, meaning, labels })
}

fn checked(builder: &Builder, (name, value): &(&str, Value)) -> Result<usize> {
    if value.kind == Kind::Text {
        bail!(
            Options,
            "the output '{name}' is text, but a result is numbers; predict_label gives a classifier's label"
        );
    }
    if builder.batch.is_some_and(|rows| rows > 1) && value.shape.first() != Some(&1) {
        bail!(
            Format,
            "the output '{name}' does not have one row for each input row; export with a dynamic batch"
        );
    }
    Ok(value.id)
}

fn label(builder: &Builder, id: usize) -> Option<Label> {
    let nodes = &builder.nodes;
    let uncast = |mut id: usize| {
        while matches!(nodes[id].op, Op::Cast | Op::Wrap { .. }) && nodes[id].kind == Kind::Int {
            id = nodes[id].inputs[0];
        }
        &nodes[id]
    };
    let (winner, classes) = match uncast(id) {
        Node { op: Op::Take { run: 1, .. }, inputs, .. } => (uncast(inputs[1]), Some(inputs[0])),
        other => (other, None),
    };
    let Node { op: Op::ArgMax { run }, width: 1, inputs, .. } = winner else { return None };
    let classes = match classes {
        Some(table) if nodes[table].width == *run => Some(builder.labels_in(table)?),
        Some(_) => return None,
        None => None,
    };
    Some(Label { scores: inputs[0], classes })
}

/// Whether step `id` is `source` or is computed from it.
fn depends(nodes: &[Node], id: usize, source: usize) -> bool {
    let mut reached = vec![false; nodes.len()];
    reached[source] = true;
    for later in source + 1..=id {
        reached[later] = nodes[later].inputs.iter().any(|&input| reached[input]);
    }
    reached[id]
}

/// Whether step `id` is a matrix product, with or without a bias.
fn is_linear(nodes: &[Node], id: usize) -> bool {
    let is_product = |id: usize| matches!(nodes[id].op, Op::Linear(_) | Op::MatMul { .. });
    is_product(id)
        || matches!(nodes[id].op, Op::Binary(super::algebra::ADD))
            && nodes[id].inputs.iter().any(|&id| is_product(id))
}

/// By the last function, as for a safetensors model.
fn meaning_of(nodes: &[Node], id: usize, has_labels: bool) -> Meaning {
    let width = nodes[id].width;
    match nodes[id].op {
        Op::Unary(Unary::Activation(Activation::Sigmoid)) if width == 1 || has_labels => {
            Meaning::Probabilities
        }
        _ if width == 1 => Meaning::Values,
        Op::Softmax { log: false, run } if run == width => Meaning::Probabilities,
        Op::Softmax { .. } | Op::Unary(Unary::Activation(Activation::Sigmoid)) => Meaning::Scores,
        // A classifier that ends in a division is normalising its scores.
        Op::Binary(super::algebra::DIV) if has_labels => Meaning::Probabilities,
        _ if has_labels || is_linear(nodes, id) => Meaning::Scores,
        _ => Meaning::Values,
    }
}
