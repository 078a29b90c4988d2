//! Rebuilds a PyTorch network from its `state_dict`, which holds names and weights but no structure.
//!
//! Tensors are grouped into layers, the layers are put in order, activations are placed between them, and the
//! sequence is lowered to a graph. Whatever had to be guessed on the way is reported as [`Assumption::Undeclared`].

mod buffers;
mod declared;
mod layer;
mod list;
mod lower;
mod names;
mod order;
mod reading;
mod sequence;
mod shared;
pub(super) mod tensors;

use std::collections::HashSet;

pub(super) use tensors::{header_end, recognises};

use self::buffers::Buffers;
use self::declared::{Declared, Function, Source};
use self::layer::Layer;
use self::reading::Open;
use self::sequence::{Item, Sequence};
use self::tensors::Tensor;
use super::Imported;
use crate::base::limits::MAX_OUTPUTS;
use crate::base::limits::MAX_PARAMETERS;
use crate::base::{Options, Result, bail};
use crate::ir::{Activation, Assumption, InputSpec, Labels, Meaning, Signature, ValueType};

/// Finds every fault that shows in names, shapes and options, for which the header is enough.
pub(super) fn check_header(start: &[u8], file_bytes: u64, options: &Options) -> Result<()> {
    architecture(&read_contents(start, file_bytes, options)?).map(drop)
}

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    let contents = read_contents(bytes, bytes.len() as u64, options)?;
    let (sequence, signature) = architecture(&contents)?;
    // As PyTorch counts them, with a shared tensor once.
    let stored =
        contents.layers.iter().flat_map(Layer::parameters).filter(|tensor| tensor.alias_of.is_none());
    let graph = lower::lower(&sequence, bytes)?;
    Ok(Imported {
        text_model: None,
        format: "safetensors",
        margins: Ok(lower::without_last_function(graph.clone())),
        graph,
        signature,
        parameters: stored.map(Tensor::len).sum(),
    })
}

/// What a file's header holds. Each tensor is in a layer or among the buffers.
struct Contents {
    layers: Vec<Layer>,
    buffers: Buffers,
    declared: Declared,
}

fn read_contents(start: &[u8], file_bytes: u64, options: &Options) -> Result<Contents> {
    let tensors::Header { mut tensors, metadata } = tensors::read_header(start, file_bytes, MAX_PARAMETERS)?;
    let declared = Declared::new(options, &metadata)?;
    tensors.extend(shared::aliases(&tensors, &metadata));
    let buffers = buffers::set_aside(&mut tensors);
    Ok(Contents { layers: layer::group(tensors, &declared)?, buffers, declared })
}

fn architecture(Contents { layers, buffers, declared }: &Contents) -> Result<(Sequence<'_>, Signature)> {
    let mut sequence = sequence::arrange(layers, declared)?;
    if declared.layers.is_none() && !buffers.unclear.is_empty() {
        sequence.open.push(Open::Scalars(buffers.unclear.clone()));
    }
    let unused = [&buffers.counters[..], &buffers.unclear].concat();
    let left_out = (!unused.is_empty()).then_some(Assumption::LeftOut(unused));
    // The reading comes last, so that the text to paste ends the description.
    let assumptions = left_out.into_iter().chain(reading::undeclared(&sequence, declared)).collect();
    let width = sequence.layers().next().map_or(0, |first| first.inputs);
    let outputs = sequence.layers().last().map_or(0, |last| last.outputs);
    if outputs > MAX_OUTPUTS {
        bail!(Limit, "the model has {outputs} outputs; the limit is {MAX_OUTPUTS}");
    }
    let meaning = meaning(&sequence, outputs)?;
    let inputs = vec![InputSpec::new("features", ValueType::F32, width)];
    let signature = Signature::new(inputs, outputs, meaning, labels(declared, meaning, outputs)?);
    Ok((sequence, Signature { feature_names: feature_names(declared, width)?, assumptions, ..signature }))
}

fn feature_names(declared: &Declared, width: usize) -> Result<Vec<String>> {
    let Some(names) = &declared.feature_names else { return Ok(Vec::new()) };
    if names.len() != width {
        bail!(
            Format,
            "feature_names in the file's metadata has {} names, but the model takes {width}",
            names.len()
        );
    }
    let mut seen = HashSet::new();
    match names.iter().find(|&name| !seen.insert(name)) {
        Some(name) => bail!(Format, "feature_names in the file's metadata has '{name}' twice"),
        None => Ok(names.clone()),
    }
}

/// Several raw outputs count as class scores, because PyTorch classifiers are usually trained on logits.
fn meaning(sequence: &Sequence, outputs: usize) -> Result<Meaning> {
    let last = match sequence.items().last() {
        Some(Item::Function(function)) => Some(function),
        _ => None,
    };
    Ok(match (last, outputs) {
        (Some(Function::Softmax { .. }), 1) => {
            bail!(Options, "a softmax over the model's single output is constant; use output=sigmoid")
        }
        (Some(Function::Each(Activation::Sigmoid)), 1) => Meaning::Probabilities,
        (Some(Function::Softmax { log: false }), _) => Meaning::Probabilities,
        (None | Some(Function::Softmax { log: true } | Function::Each(Activation::Sigmoid)), 2..) => {
            Meaning::Scores
        }
        _ => Meaning::Values,
    })
}

fn labels(declared: &Declared, meaning: Meaning, outputs: usize) -> Result<Option<Labels>> {
    let Some(labels) = &declared.labels else { return Ok(None) };
    let source = declared.source("labels");
    match meaning {
        // The file may hold labels for an output function that this call has turned off.
        Meaning::Values if source != Source::Option => Ok(None),
        Meaning::Values => {
            bail!(
                Options,
                "labels= does not apply to a regressor; if the output is a logit, add output=sigmoid"
            )
        }
        _ => Labels::of_outputs(labels, outputs).map(Some).map_err(|error| source.explain(error)),
    }
}
