//! Imports ONNX files.

mod algebra;
mod attributes;
mod builder;
mod element;
mod inputs;
mod label;
mod layout;
mod margins;
mod meaning;
mod missing;
mod ops;
mod order;
mod patterns;
mod proto;
mod ranking;
mod result;
mod rows;
mod tensor;
mod wire;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::builder::{Builder, Value};
use self::element::{DOUBLE, Element};
use self::ops::{Call, Lower};
use self::proto::{ML_DOMAIN, Model, Node};
use super::{Imported, SideFiles};
use crate::base::limits::MAX_LAYERS;
use crate::base::{ErrorKind, Options, Result, bail, error};
use crate::ir::{Evaluator, Graph, InputSpec, Op, Signature};

/// ONNX has no signature. A file starts with its small version number, and goes on to another field of a model.
pub(super) fn recognises(start: &[u8]) -> bool {
    matches!(start, [0x08, 1..=0x3F, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A | 0x42, ..])
}

/// The files that hold the model's weights, as it names them. A weight past the limits is refused before they are read.
pub(super) fn side_files(bytes: &[u8]) -> Result<BTreeSet<&str>> {
    let mut names = BTreeSet::new();
    for weight in Model::parse(bytes)?.initializers {
        tensor::count(&weight.shape)
            .map_err(|error| error.about(format_args!("weight '{}'", weight.name)))?;
        names.extend(weight.location);
    }
    Ok(names)
}

pub(super) fn import(
    bytes: &[u8],
    files: &SideFiles,
    options: &Options,
    evaluate: Evaluator,
) -> Result<Imported> {
    options.allow_only(&["result", "labels", "output"], "an ONNX model")?;
    let model = Model::parse(bytes)?;
    let steps = operators(order::sorted(&model)?)?;
    let mut builder = Builder::new(&model, bytes.len(), files, evaluate);
    let (mut inputs, mut values) = sources(&mut builder, &model)?;
    let doubles = model.outputs.iter().filter(|port| matches!(port.element(), Ok(Some(DOUBLE))));
    let doubles: HashSet<&str> = doubles.map(|port| port.name).collect();
    for (node, lower) in steps {
        let is_declared_double = node.outputs.first().is_some_and(|name| doubles.contains(name));
        apply(&mut builder, node, lower, is_declared_double, &mut values).map_err(|error| {
            let name = if node.name.is_empty() { node.outputs.first().unwrap_or(&"") } else { node.name };
            let error = error.about(format_args!("{} node '{name}'", node.operator));
            match builder.batch {
                Some(rows @ 2..) if error.kind() == ErrorKind::Format => error!(
                    Format,
                    "{error}; the batch is fixed at {rows} rows, so try exporting with a dynamic batch or one row"
                ),
                _ => error,
            }
        })?;
    }
    let outputs = model.outputs.iter().map(|port| Ok((port.name, value(&values, port.name)?.0)));
    let chosen = result::choose(&builder, &outputs.collect::<Result<Vec<_>>>()?, options)?;
    let output = chosen.whole_row(&mut builder)?;

    let (nodes, vocabulary) = (std::mem::take(&mut builder.nodes), std::mem::take(&mut builder.vocabulary));
    let outputs = nodes[chosen.id].width();
    let mut graph = Graph { nodes, output, vocabulary: vocabulary.into() };
    let margins = margins::of(&builder, &chosen, &graph);
    graph.prune();
    let layers = graph.nodes.iter().filter(|node| matches!(node.op, Op::Linear(_))).count();
    if layers > MAX_LAYERS {
        bail!(Limit, "the model has {layers} linear layers; the limit is {MAX_LAYERS}");
    }
    inputs
        .iter_mut()
        .zip(missing::handled(&graph))
        .for_each(|(input, handled)| input.accepts_missing = handled);
    let signature = Signature {
        gives_class: chosen.class.is_some(),
        ..Signature::new(inputs, outputs, chosen.meaning, chosen.labels)
    };
    Ok(Imported {
        format: "onnx",
        graph,
        margins,
        signature,
        parameters: builder.parameters,
        text_model: None,
    })
}

/// Pairs each node with its operator, or names all the operators that there are none for.
fn operators<'m, 'a>(nodes: Vec<&'m Node<'a>>) -> Result<Vec<(&'m Node<'a>, Lower)>> {
    let (mut steps, mut unsupported) = (Vec::new(), BTreeSet::new());
    for node in nodes {
        match (ops::find(node), node.domain) {
            (Some(lower), _) => steps.push((node, lower)),
            (None, "" | ML_DOMAIN) => _ = unsupported.insert(node.operator.to_owned()),
            (None, domain) => _ = unsupported.insert(format!("{domain}.{}", node.operator)),
        }
    }
    if !unsupported.is_empty() {
        bail!(
            Format,
            "the model uses ONNX operators that are not supported: {}",
            Vec::from_iter(unsupported).join(", ")
        );
    }
    Ok(steps)
}

/// The graph's tensors by name, each with its type if that is [narrow](Element::narrow).
type Values<'a> = HashMap<&'a str, (Value, Option<Element>)>;

/// Adds the inputs, which become the first nodes, and the weights. Older files also list weights as inputs.
fn sources<'a>(builder: &mut Builder, model: &Model<'a>) -> Result<(Vec<InputSpec>, Values<'a>)> {
    let weights: HashSet<&str> = model.initializers.iter().map(|tensor| tensor.name).collect();
    let ports: Vec<_> = model.inputs.iter().filter(|port| !weights.contains(port.name)).collect();
    if ports.is_empty() {
        bail!(Format, "the model has no inputs");
    }
    builder.batch = inputs::fixed_batch(&ports);
    let (mut declared, mut specs, mut values) = (Vec::new(), Vec::new(), Values::new());
    for port in &ports {
        let input = inputs::declare(builder, port);
        declared.push(input.map_err(|error| error.about(format_args!("input '{}'", port.name)))?);
    }
    for (port, (spec, value, element)) in ports.iter().zip(declared) {
        specs.push(spec);
        if values.insert(port.name, (builder.admit(&value, element)?, element.narrow())).is_some() {
            bail!(Format, "the model has two inputs named '{}'", port.name);
        }
    }
    for tensor in &model.initializers {
        let weights =
            builder.tensor(tensor).map_err(|error| error.about(format_args!("weight '{}'", tensor.name)));
        if values.insert(tensor.name, (weights?, tensor.element()?.narrow())).is_some() {
            bail!(Format, "the model has two weights named '{}'", tensor.name);
        }
    }
    Ok((specs, values))
}

fn value(values: &Values, name: &str) -> Result<(Value, Option<Element>)> {
    values.get(name).cloned().ok_or_else(|| error!(Format, "nothing computes the value '{name}'"))
}

fn apply<'a>(
    builder: &mut Builder,
    node: &Node<'a>,
    lower: Lower,
    is_declared_double: bool,
    values: &mut Values<'a>,
) -> Result<()> {
    let operands = node.inputs.iter().map(|name| (!name.is_empty()).then(|| value(values, name)).transpose());
    let (operands, types): (Vec<_>, Vec<_>) =
        operands.map(|operand| operand.map(Option::unzip)).collect::<Result<_>>()?;
    let mut call = Call { node, operands, is_declared_double, more: Vec::new() };
    ops::check_opset(node, builder.opset)?;
    let first = lower(builder, &mut call)?;
    let narrow = ops::narrow_result(node, |position| *types.get(position)?.as_ref()?)?;
    node.check_all_read()?;
    let results = node.outputs.iter().zip([first].into_iter().chain(call.more));
    for (position, (&name, mut value)) in results.enumerate().filter(|(_, (name, _))| !name.is_empty()) {
        let is_index = (node.operator, position) == ("TopK", 1);
        let narrow = narrow.filter(|element| element.kind == value.kind && !is_index);
        if let Some(element) = narrow.filter(|_| !ops::only_moves_values(node)) {
            value = builder.narrow(&value, element)?;
        }
        builder.check_rows(&value)?;
        if values.insert(name, (value, narrow)).is_some() {
            bail!(Format, "its result '{name}' has the name of an input or a weight");
        }
    }
    Ok(())
}
