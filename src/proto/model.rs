//! A model on the wire: where it is, its version, and what the query has cut from it.

use std::path::{self, Path};
use std::sync::Arc;

use datafusion_predict_runtime::{Domain, Model, ModelSpec, Usage};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::messages;
use crate::Engine;
use crate::error::{Problem, refuse};

pub(super) fn encode(model: &Model) -> messages::Model {
    messages::Model {
        name: from_anywhere(&model.permanent_name()),
        version: model.version().to_owned(),
        usages: model.usages().iter().map(encode_usage).collect(),
        specialized_to: model.specialized_to().map(str::to_owned),
    }
}

/// Makes a path absolute, as DataFusion does a table's, because the reader has a working directory of its own.
fn from_anywhere(name: &str) -> String {
    let is_relative = !ModelSpec::is_url(name) && !name.contains("://") && Path::new(name).is_relative();
    let folder = is_relative.then(|| path::absolute(".").ok()).flatten();
    match folder.as_deref().and_then(Path::to_str) {
        Some(folder) => Path::new(&folder.replace('#', "%23")).join(name).to_string_lossy().into_owned(),
        None => name.to_owned(),
    }
}

pub(super) fn decode(engine: &Engine, message: &messages::Model) -> Result<Arc<Model>, Problem> {
    let mut spec = ModelSpec::parse(&message.name)?;
    spec.version = Some(message.version.clone());
    let mut model =
        blocking(|| engine.cache().current(&spec)?.at_precision(spec.precision.unwrap_or_default()))?;
    model = blocking(|| model.for_texts(spec.task, spec.prompt.as_deref()))?;
    if let Some(class) = &spec.explain {
        model = blocking(|| model.explained(class))?;
    }
    for usage in &message.usages {
        model = model.specialize(decode_usage(usage))?.map_or(model, |less| less.model);
    }
    if model.specialized_to() != message.specialized_to.as_deref() {
        refuse!(
            "{} is specialised differently here than in the plan; run the same release everywhere",
            spec.name()
        );
    }
    Ok(model)
}

/// A codec is synchronous, and is called on the threads that also answer a cluster's heartbeats.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

fn encode_usage(usage: &Usage) -> messages::Usage {
    let feature = |(domain, &droppable): (&Domain, &bool)| messages::Feature {
        low: domain.low.to_bits(),
        high: domain.high.to_bits(),
        has_texts: domain.texts.is_some(),
        texts: domain.texts.iter().flatten().cloned().collect(),
        missing: domain.missing,
        droppable,
    };
    messages::Usage {
        features: usage.domains.iter().zip(&usage.droppable).map(feature).collect(),
        outputs: usage.outputs.iter().flatten().map(|&output| output as u32).collect(),
    }
}

fn decode_usage(message: &messages::Usage) -> Usage {
    let domain = |feature: &messages::Feature| Domain {
        low: f64::from_bits(feature.low),
        high: f64::from_bits(feature.high),
        texts: feature.has_texts.then(|| feature.texts.iter().cloned().collect()),
        missing: feature.missing,
    };
    let outputs: Vec<usize> = message.outputs.iter().map(|&output| output as usize).collect();
    Usage {
        domains: message.features.iter().map(domain).collect(),
        droppable: message.features.iter().map(|feature| feature.droppable).collect(),
        outputs: (!outputs.is_empty()).then_some(outputs),
    }
}
