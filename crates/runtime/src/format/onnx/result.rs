//! Chooses the output that a model returns, and finds the names of its classes.

use super::builder::{Builder, Value};
use super::label::{self, Label, Relation};
use super::meaning;
use crate::error::{bail, error};
use crate::limits::MAX_OUTPUTS;
use crate::typed::Kind;
use crate::{Labels, Meaning, Options, Result};

pub(super) struct Chosen {
    /// The step that computes it.
    pub id: usize,
    pub meaning: Meaning,
    pub labels: Option<Labels>,
}

pub(super) fn choose(builder: &Builder, outputs: &[(&str, Value)], options: &Options) -> Result<Chosen> {
    let names = outputs.iter().map(|output| output.0).collect::<Vec<_>>().join(", ");
    let mut found = outputs.iter().filter_map(|output| label::find(builder, output.1.id));
    let label = found.next().filter(|_| found.next().is_none());
    let is_result = |value: &Value| builder.data(value).is_none() && label::find(builder, value.id).is_none();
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
    let (id, meaning, labels) = match label.filter(|label| width(label.scores) == width(id) && width(id) > 1)
    {
        Some(label) => beside_label(builder, id, &label, options.result.is_some()),
        None => alone(builder, id),
    };
    let labels = match &options.labels {
        None => labels.filter(|_| width(id) > 1),
        Some(_) if meaning == Meaning::Values => bail!(Options, "labels= does not apply to a regressor"),
        Some(given) => Some(Labels::of_outputs(given, width(id))?),
    };
    Ok(Chosen { id, meaning, labels })
}

fn alone(builder: &Builder, id: usize) -> (usize, Meaning, Option<Labels>) {
    let labels = builder.labels.get(&id).cloned();
    (id, meaning::of(builder, id, labels.is_some()), labels)
}

/// A class is read from a result as its largest value. So a result has classes only if that gives the file's label.
fn beside_label(
    builder: &Builder,
    id: usize,
    label: &Label,
    is_named: bool,
) -> (usize, Meaning, Option<Labels>) {
    match label.relation(builder, id) {
        Relation::Agrees => {
            let labels = builder.labels.get(&id).cloned().or_else(|| builder.labels_in(label.classes?));
            match meaning::of(builder, id, labels.is_some()) {
                Meaning::Values => (id, Meaning::Scores, labels),
                meaning => (id, meaning, labels),
            }
        }
        Relation::Garbled if !is_named => beside_label(builder, label.scores, label, true),
        // It may be a second head.
        Relation::Unknown if is_named || builder.labels.contains_key(&id) => alone(builder, id),
        _ => (id, Meaning::Values, None),
    }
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
