//! The model that gives another's contributions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Model;
use crate::base::{Explained, ModelSpec, Precision, Result, bail, excerpt};
use crate::cpu::Cpu;
use crate::ir::{Graph, Labels, Meaning, Signature};
use crate::passes;

/// The most classes that an error lists.
const LISTED: usize = 50;

pub(super) struct Explanations {
    /// The graph of the model's raw scores, or why they cannot be explained.
    margins: Result<Graph>,
    made: Mutex<HashMap<Explained, Arc<Model>>>,
}

impl Explanations {
    /// Drops a network's `margins` at once, because the passes would have to copy weights that are shared.
    pub fn new(margins: Result<Graph>) -> Self {
        let margins = margins.and_then(|graph| passes::check_explainable(&graph).map(|()| graph));
        Self { margins, made: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        self.made.lock().values().map(|model| model.needs.bytes).sum()
    }
}

impl Model {
    /// The same version of the model, whose outputs are each feature's contribution to the margin of a class, and then the
    /// baseline. Its kernels are prepared the first time.
    pub fn explained(&self, class: &Explained) -> Result<Arc<Self>> {
        if let Some(known) = self.explanations.made.lock().get(class) {
            return Ok(Arc::clone(known));
        }
        let make = || {
            let margins = self.explanations.margins.as_ref().map_err(Clone::clone)?;
            let (output, guard) = passes::unguarded(margins);
            let margins = &Graph {
                nodes: margins.nodes[..=output.max(guard.unwrap_or(0))].to_vec(),
                output,
                ..margins.clone()
            };
            let odds = (self.signature.meaning == Meaning::Probabilities).then(|| passes::log_odds(margins));
            let odds = odds.transpose()?.flatten();
            let margins = odds.as_ref().unwrap_or(margins);
            let (output, sign) = self.margin_of(class, margins.output_width())?;
            let graph = Arc::new(passes::contributions(margins, guard, output, sign)?);
            let signature = Signature {
                outputs: graph.output_width(),
                meaning: Meaning::Contributions,
                labels: None,
                gives_class: false,
                ..Signature::clone(&self.signature)
            };
            let (name, executable) = (
                ModelSpec::with_option(&self.name, &format!("explain={class}")),
                Cpu::detect().compile(&graph)?,
            );
            Ok(Self { name, signature: signature.into(), ..self.running(graph, executable, Precision::F32) })
        };
        let model = make()
            .map_err(|error: crate::Error| error.about(format_args!("{} cannot be explained", self.name)))?;
        Ok(Arc::clone(self.explanations.made.lock().entry(class.clone()).or_insert(model.into())))
    }

    /// The position of the margin of `class`, which is `None` for each row's largest, and its sign.
    fn margin_of(&self, class: &Explained, margins: usize) -> Result<(Option<usize>, f64)> {
        let Signature { meaning, labels, gives_class, .. } = &*self.signature;
        let classifies = *meaning != Meaning::Values || *gives_class;
        let count = if classifies { margins.max(2) } else { margins };
        let names = || match labels {
            Some(Labels::Text(names)) => names.clone(),
            Some(Labels::Integers(numbers)) => numbers.iter().map(i64::to_string).collect(),
            _ => (0..count).map(|position| position.to_string()).collect(),
        };
        let listed = || {
            let first = Vec::from_iter(names().iter().take(LISTED).map(|name| excerpt(name))).join(", ");
            first + if count > LISTED { ", ..." } else { "" }
        };
        let position = match class {
            Explained::Default if count <= if classifies { 2 } else { 1 } => count - 1,
            Explained::Default if classifies => return Ok((None, 1.0)),
            Explained::Default => bail!(
                Options,
                "it has {count} outputs; choose one with the option explain=, from {}",
                listed()
            ),
            Explained::Named(_) if *labels == Some(Labels::Unrecorded) => {
                bail!(
                    Options,
                    "it does not record its classes; list them with the option labels=, in the order of classes_"
                )
            }
            Explained::Named(name) => match names().iter().position(|own| own == name) {
                Some(position) => position,
                None => {
                    let kind = if classifies { "classes" } else { "outputs" };
                    bail!(
                        Options,
                        "explain={} is not among its {kind}, which are {}",
                        excerpt(name),
                        listed()
                    )
                }
            },
        };
        // A single margin is that of the second of two classes.
        Ok(if margins < count {
            (Some(0), if position == 0 { -1.0 } else { 1.0 })
        } else {
            (Some(position), 1.0)
        })
    }
}
