//! Joins the models that match a template into one, whose first inputs are the template's columns.

use std::collections::HashMap;

use super::Imported;
use crate::base::source::Template;
use crate::base::{Result, bail, error, excerpt};
use crate::ir::{Branch, Fact, Graph, InputSpec, KeyPart, Node, Op, Signature, Switch, ValueType};

/// `models` has each with its path.
pub(super) fn combine(
    template: &Template,
    mut models: impl Iterator<Item = Result<(String, Imported)>>,
) -> Result<Imported> {
    let (first_path, first) = models.next().ok_or_else(|| error!(Internal, "no model matches"))??;
    let (format, outputs, fact) =
        (first.format, first.signature.clone(), first.graph.nodes[first.graph.output].fact.clone());
    let (mut inputs, key) = key_of(template);
    let features = outputs.named_inputs().into_owned();
    let operands: HashMap<&str, usize> =
        features.iter().map(|input| input.name.as_str()).zip(inputs.len()..).collect();
    if operands.len() < features.len() {
        bail!(Format, "two features of {first_path} have one name");
    }
    inputs.extend_from_slice(&features);

    let (mut branches, mut parameters, mut assumptions) = (Vec::new(), 0, Vec::new());
    for model in [Ok((first_path.clone(), first))].into_iter().chain(models) {
        let (path, Imported { graph, signature, parameters: own, .. }) = model?;
        let misfit = |how| {
            error!(
                Format,
                "{path} and {first_path} {how}; all the models must take the same features and give the same results"
            )
        };
        let gives = |signature: &Signature, fact: &Fact| {
            let Signature { outputs, meaning, labels, gives_class, unsupported_head, .. } = signature.clone();
            (outputs, meaning, labels, gives_class, unsupported_head.is_some(), fact.element)
        };
        if gives(&signature, &graph.nodes[graph.output].fact) != gives(&outputs, &fact) {
            return Err(misfit("differ in the number, the type or the classes of their outputs".to_owned()));
        }
        let named = signature.named_inputs();
        let operand = |input: &InputSpec| {
            let found =
                operands.get(input.name.as_str()).copied().filter(|&operand| inputs[operand] == *input);
            found.ok_or_else(|| misfit(format!("differ in the feature '{}'", excerpt(&input.name))))
        };
        let read = named.iter().map(operand).collect::<Result<Vec<_>>>()?;
        if named.len() != features.len() {
            return Err(misfit(format!("have {} and {} features", named.len(), features.len())));
        }
        let own_inputs = if signature.inputs.len() == 1 {
            vec![read]
        } else {
            read.into_iter().map(|one| vec![one]).collect()
        };
        let (before, after) = (template.fixed[0].len(), template.fixed[key.len()].len());
        branches.push(Branch {
            key: path[before..path.len() - after].to_owned(),
            graph: graph.into(),
            inputs: own_inputs,
        });
        parameters += own;
        for assumption in signature.assumptions {
            if !assumptions.contains(&assumption) {
                assumptions.push(assumption);
            }
        }
    }

    let mut graph =
        Graph::with_inputs(inputs.iter().map(|input| Fact::rows(input.value_type.into(), input.width)));
    graph.output = inputs.len();
    let (op, fact) = (Op::Switch(Switch { key, branches }.into()), Fact::rows(fact.element, fact.width()));
    graph.nodes.push(Node { op, inputs: (0..inputs.len()).collect(), fact });
    let margins = Err(error!(Options, "it chooses a model for each row; explain each model on its own rows"));
    let signature =
        Signature { inputs, feature_names: Vec::new(), assumptions, tasks: Vec::new(), ..outputs };
    Ok(Imported { format, graph, margins, signature, parameters, text_model: None })
}

/// An input for each of the template's columns, and the parts of a key.
fn key_of(template: &Template) -> (Vec<InputSpec>, Vec<KeyPart>) {
    let (mut inputs, mut key) = (Vec::<InputSpec>::new(), Vec::new());
    for (position, column) in template.columns.iter().enumerate() {
        let operand = inputs.iter().position(|input| input.name == *column).unwrap_or(inputs.len());
        if operand == inputs.len() {
            inputs.push(InputSpec::new(column, ValueType::Category, 1));
        }
        let is_last = position + 1 == template.columns.len();
        let separator = if is_last { String::new() } else { template.fixed[position + 1].clone() };
        key.push(KeyPart { operand, column: column.clone(), separator });
    }
    (inputs, key)
}
