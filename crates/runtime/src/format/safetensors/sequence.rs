//! Puts layers and activations into the sequence in which they run.

use super::declared::{Declared, Function, Source};
use super::layer::{LAYER_NORM_MARK, Layer};
use super::order;
use crate::error::{bail, error};
use crate::graph::Activation;
use crate::limits::{MAX_LAYERS, MAX_PARAMETERS};
use crate::{Assumption, Result};

#[derive(Clone, Copy)]
pub(super) enum Item<'l> {
    Layer(&'l Layer),
    Function(Function),
}

/// The whole network, its output function included, and what had to be assumed.
pub(super) fn arrange<'l>(
    layers: &'l [Layer],
    declared: &Declared,
) -> Result<(Vec<Item<'l>>, Vec<Assumption>)> {
    let (mut items, order_assumed) = match &declared.layers {
        Some(entries) => {
            (listed(entries, layers).map_err(|error| declared.sources.layers.explain(error))?, false)
        }
        None => order::infer(layers)
            .map(|(order, assumed)| (order.into_iter().map(Item::Layer).collect(), assumed))?,
    };
    let order: Vec<&Layer> = items.iter().filter_map(Item::layer).collect();
    order::check_composes(&order)?;

    let mut assumptions = Vec::new();
    if items.len() > order.len() {
        if declared.sources.activations == Source::Option {
            bail!(Options, "activation= does not apply when layers= lists the activations too");
        }
    } else {
        let linear_layers = order.iter().filter(|layer| layer.is_linear()).count();
        if declared.activations.is_none() && linear_layers > 1 {
            assumptions.push(Assumption::Relu { no_output: declared.output.is_none() });
        }
        let side_assumed;
        (items, side_assumed) = interleave(&order, activations(declared, linear_layers)?);
        if order_assumed || side_assumed {
            assumptions.push(Assumption::Order(items.iter().map(Item::name).collect::<Vec<_>>().join(",")));
        }
    }

    items.retain(|item| !matches!(item, Item::Function(function) if *function == Function::NONE));
    if let Some(output) = declared.output.filter(|&output| output != Function::NONE) {
        if let Some(Item::Function(last)) = items.last() {
            bail!(
                Options,
                "the last layer is followed by both {last} and output={output}; give only one of them"
            );
        }
        items.push(Item::Function(output));
    }
    Ok((items, assumptions))
}

/// Reads `layers=`: every layer by name, and perhaps activations between them.
fn listed<'l>(entries: &[String], layers: &'l [Layer]) -> Result<Vec<Item<'l>>> {
    let names = || layers.iter().map(|layer| layer.name.as_str()).collect::<Vec<_>>().join(", ");
    if entries.len() > 2 * MAX_LAYERS {
        bail!(Limit, "layers= has {} entries; the limit is {}", entries.len(), 2 * MAX_LAYERS);
    }
    let mut items = Vec::new();
    for entry in entries {
        let name = entry.strip_suffix(LAYER_NORM_MARK).unwrap_or(entry);
        items.push(match (layers.iter().find(|layer| layer.name.as_str() == name), Function::parse(entry)) {
            (Some(layer), _) => Item::Layer(layer),
            (None, Some(function)) => Item::Function(function),
            (None, None) => bail!(Options, "layers= names '{entry}', but the file's layers are {}", names()),
        });
    }
    let used: Vec<&Layer> = items.iter().filter_map(Item::layer).collect();
    if let Some(left_out) = layers.iter().find(|&layer| !used.iter().any(|&other| std::ptr::eq(other, layer)))
    {
        bail!(Options, "layers= leaves out '{}'; it must list every layer: {}", left_out.name, names());
    }
    // A layer that runs several times is copied each time.
    let parameters: usize = used.iter().map(|layer| layer.parameters()).sum();
    if parameters > MAX_PARAMETERS {
        bail!(Limit, "layers= makes a model of {parameters} parameters; the limit is {MAX_PARAMETERS}");
    }
    Ok(items)
}

/// The function after each linear layer. The last layer has one only if it is listed.
fn activations(declared: &Declared, linear_layers: usize) -> Result<Vec<Function>> {
    let hidden = linear_layers - 1;
    Ok(match declared.activations.as_deref() {
        None => vec![Function::Each(Activation::Relu); hidden],
        Some(&[function])
            if hidden == 0
                && declared.sources.activations == Source::Option
                && function != Function::NONE =>
        {
            bail!(
                Options,
                "activation= does not apply to a model of one layer; use output={function} to follow it"
            )
        }
        Some(&[function]) => vec![function; hidden],
        Some(functions) if functions.len() == hidden || functions.len() == linear_layers => {
            functions.to_vec()
        }
        Some(functions) => {
            return Err(declared.sources.activations.explain(error!(
                Options,
                "activation lists {} functions, but the model has {linear_layers} linear layers; \
             give one for all, or one for each of the {hidden} before the last",
                functions.len()
            )));
        }
    })
}

/// Places each linear layer's function among the norms that follow it. Also says if any place was a guess.
fn interleave<'l>(order: &[&'l Layer], functions: Vec<Function>) -> (Vec<Item<'l>>, bool) {
    let mut functions = functions.into_iter();
    let (mut items, mut assumed, mut end) = (Vec::new(), false, 0);
    for group in order.chunk_by(|_, next| !next.is_linear()) {
        let start = items.len();
        items.extend(group.iter().copied().map(Item::Layer));
        end += group.len();
        if !group[0].is_linear() {
            continue;
        }
        let gaps: Vec<Option<bool>> = (end - group.len()..end)
            .map(|position| {
                order.get(position + 1).and_then(|next| order[position].name.gap_before(&next.name))
            })
            .collect();
        match functions.next() {
            Some(Function::NONE) => {}
            Some(function) => {
                let (slot, certain) = choose_slot(&gaps);
                items.insert(start + slot + 1, Item::Function(function));
                assumed |= !certain;
            }
            // Something ran between the last linear layer and a norm, and it is taken to be Dropout.
            None => assumed |= gaps.contains(&Some(true)),
        }
    }
    (items, assumed)
}

/// Of the places between a linear layer and the next, the first with a gap in the numbering (a later gap is
/// usually Dropout), else the last that could hide one, else the last.
fn choose_slot(gaps: &[Option<bool>]) -> (usize, bool) {
    let count = |gap| gaps.iter().filter(|&&other| other == gap).count();
    match gaps.iter().position(|&gap| gap == Some(true)) {
        Some(slot) => (slot, count(Some(true)) == 1),
        None => {
            let slot = gaps.iter().rposition(Option::is_none).unwrap_or(gaps.len() - 1);
            (slot, gaps.len() == 1 || count(None) == 1)
        }
    }
}

impl<'l> Item<'l> {
    pub fn layer(&self) -> Option<&'l Layer> {
        match *self {
            Self::Layer(layer) => Some(layer),
            Self::Function(_) => None,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Layer(layer) => layer.name.to_string(),
            Self::Function(function) => function.to_string(),
        }
    }
}
