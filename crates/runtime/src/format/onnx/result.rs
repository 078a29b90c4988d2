//! Chooses the output that a model returns, and finds the names of its classes.

use super::builder::{Builder, Value};
use super::meaning;
use crate::error::{bail, error};
use crate::limits::MAX_OUTPUTS;
use crate::typed::{Kind, Node, Op};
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
    /// The step that lists the classes.
    classes: Option<usize>,
}

pub(super) fn choose(builder: &Builder, outputs: &[(&str, Value)], options: &Options) -> Result<Chosen> {
    let names = outputs.iter().map(|output| output.0).collect::<Vec<_>>().join(", ");
    let mut found = outputs.iter().filter_map(|output| label(builder, output.1.id));
    let label = found.next().filter(|_| found.next().is_none());
    let is_result = |value: &Value| builder.data(value).is_none() && self::label(builder, value.id).is_none();
    let mut others = outputs.iter().filter(|output| is_result(&output.1));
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
    let labels = builder.labels.get(&id).cloned().or_else(|| builder.labels_in(label?.classes?));
    let meaning = meaning::of(builder, id, labels.is_some());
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
    if builder.has_fixed_rows() && value.row_axis != Some(0) {
        bail!(
            Format,
            "the output '{name}' does not have one row for each input row; export with a dynamic batch"
        );
    }
    Ok(value.id)
}

fn label(builder: &Builder, id: usize) -> Option<Label> {
    let nodes = &builder.nodes;
    if nodes[id].kind.is_float() {
        return None;
    }
    let uncast = |mut id: usize| {
        while matches!(nodes[id].op, Op::Cast | Op::Wrap { .. }) && nodes[id].kind != Kind::Bool {
            id = nodes[id].inputs[0];
        }
        &nodes[id]
    };
    let (winner, classes) = match uncast(id) {
        Node { op: Op::Take { run: 1, .. }, inputs, .. } => (uncast(inputs[1]), Some(inputs[0])),
        other => (other, None),
    };
    let Node { op: Op::ArgMax { run }, width: 1, inputs, .. } = winner else { return None };
    let lists_classes =
        |table: &Node| table.width == *run && table.constant().is_some() && !table.kind.is_float();
    classes.is_none_or(|table| lists_classes(&nodes[table])).then_some(Label { scores: inputs[0], classes })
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
