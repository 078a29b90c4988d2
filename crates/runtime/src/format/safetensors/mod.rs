//! Rebuilds a PyTorch network from its `state_dict`, which holds names and weights but no structure.
//!
//! Tensors are grouped into layers, the layers are put in order, activations are placed between them, and the
//! sequence is lowered to a graph.

mod declared;
mod layer;
mod lower;
mod names;
mod order;
mod sequence;
mod tensors;

pub(super) use tensors::{check_header_length, recognises};

use self::declared::{Declared, Function};
use self::sequence::Item;
use super::Imported;
use crate::error::bail;
use crate::graph::Activation;
use crate::limits::MAX_OUTPUTS;
use crate::{Assumption, InputSpec, Labels, Layout, Meaning, Options, Result, Signature, ValueType};

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    let file = tensors::read(bytes)?;
    let declared = Declared::new(options, &file.metadata)?;
    let layers = layer::group(file.tensors, &declared)?;
    let (items, mut assumptions) = sequence::arrange(&layers, &declared)?;
    if declared.epsilon.is_none() && layers.iter().any(|layer| !layer.is_linear()) {
        assumptions.push(Assumption::Epsilon);
    }
    let graph = lower::lower(&items, declared.epsilon)?;

    let outputs = graph.output_width();
    if outputs > MAX_OUTPUTS {
        bail!(Limit, "the model has {outputs} outputs; the limit is {MAX_OUTPUTS}");
    }
    let meaning = meaning(&items, outputs)?;
    let input = InputSpec {
        name: "features".to_owned(),
        value_type: ValueType::F32,
        width: graph.input_width(),
        layout: Layout::Rows,
        accepts_missing: false,
    };
    let labels = labels(declared.labels, options.labels.is_some(), meaning, outputs)?;
    Ok(Imported {
        format: "safetensors",
        graph,
        signature: Signature { inputs: vec![input], outputs, meaning, labels, assumptions },
        parameters: layers.iter().map(|layer| layer.parameters()).sum(),
    })
}

/// Several raw outputs count as class scores, because PyTorch classifiers are usually trained on logits.
fn meaning(items: &[Item], outputs: usize) -> Result<Meaning> {
    let last = match items.last() {
        Some(Item::Function(function)) => Some(*function),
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

fn labels(
    labels: Option<Vec<String>>,
    from_option: bool,
    meaning: Meaning,
    outputs: usize,
) -> Result<Option<Labels>> {
    let Some(labels) = labels else { return Ok(None) };
    match meaning {
        // The file may hold labels for an output function that this call has turned off.
        Meaning::Values if !from_option => Ok(None),
        Meaning::Values => {
            bail!(
                Options,
                "labels= does not apply to a regressor; if the output is a logit, add output=sigmoid"
            )
        }
        _ if labels.len() != outputs.max(2) => {
            bail!(Options, "labels names {} classes, but the model has {}", labels.len(), outputs.max(2))
        }
        _ => Ok(Some(Labels::new(labels))),
    }
}
