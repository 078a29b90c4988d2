//! Imports a model of transformers or sentence-transformers, which is a folder of settings, a tokenizer and weights.
//!
//! [`gather`] and [`import`] read the settings with the same code, so the first fetches just what the second uses.

mod added_tokens;
mod architecture;
mod bert;
mod builder;
mod classifier;
mod folder;
mod heads;
mod ignored;
mod modules;
mod recipe;
mod rotary;
mod rotary_settings;
mod settings;
#[cfg(test)]
mod tests;
mod tokenizer;
mod tokenizer_settings;
mod vocabulary;
mod weights;

use std::collections::BTreeMap;

use self::architecture::Layout;
use self::builder::Builder;
use self::folder::Folder;
use self::recipe::Recipe;
use self::weights::{Summary, Weights};
pub(crate) use self::weights::{check_header, header_end};
use super::Imported;
use crate::base::limits::MAX_TEXT_TOKENS;
use crate::base::{Options, Result, bail, error};
use crate::ir::{Graph, Head, Registers, Signature, TextModel};

/// Gives the file with a relative, `/`-separated name, or `None` if there is none.
type Reader<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Vec<u8>>>;

/// Asks once for each file that the model may need, and returns those that exist. A model that its settings show
/// to be unsupported is refused before its weights are asked for. With `needs_head`, so is one whose head is.
pub(crate) fn gather(read: Reader, needs_head: bool) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut folder = Folder::new(BTreeMap::new(), read);
    let recipe = Recipe::read(&mut folder)?;
    Signature::check_head(recipe.classifier.as_ref().err().map(String::as_str).filter(|_| needs_head))?;
    vocabulary::find(&mut folder, &recipe)?;
    for path in recipe.later.iter().filter_map(modules::Module::weights_path).chain([&*recipe.path]) {
        weights::find(&mut folder, path)?;
    }
    Ok(folder.into_files())
}

/// Builds the model from what [`gather`] returned. Its layers are packed for `registers`.
pub(crate) fn import(
    files: BTreeMap<String, Vec<u8>>,
    options: &Options,
    registers: Registers,
) -> Result<Imported> {
    let mut nothing_more = |_: &str| Ok(None);
    let mut folder = Folder::new(files, &mut nothing_more);
    let mut recipe = Recipe::read(&mut folder)?;
    if matches!(recipe.classifier, Ok(Some(_))) {
        options.allow_only(&["output", "labels"], "a text classifier")?;
    } else {
        options.allow_only(&["output"], "a sentence-transformers model")?;
        // An encoder has no link to drop.
        options.drops_link()?;
    }

    let mut weights = Weights::take(&mut folder, &recipe.path, recipe.architecture.family.prefix())?;
    let (embeddings, positions) = match &recipe.architecture.layout {
        Layout::Bert { positions } => bert::embeddings(&recipe.architecture, *positions, &mut weights)?,
        Layout::Rotary(_) => rotary::embeddings(&recipe.architecture, &mut weights)?,
    };
    // sentence-transformers fails on a text with more tokens than the model has positions.
    let longest = recipe.longest.unwrap_or(usize::MAX).min(positions);
    if longest > MAX_TEXT_TOKENS {
        bail!(
            Limit,
            "the model reads {longest} tokens of a text; the limit is {MAX_TEXT_TOKENS}, \
             so lower model_max_length in tokenizer_config.json"
        );
    }
    let tokenizers = tokenizer::build(&mut folder, &mut recipe, longest)?;
    let architecture = &recipe.architecture;
    let mut builder =
        Builder { graph: Graph::new(architecture.width), weights: &mut weights, registers: Some(registers) };
    match &architecture.layout {
        Layout::Bert { .. } => bert::layers(&mut builder, architecture, longest)?,
        Layout::Rotary(settings) => rotary::layers(&mut builder, architecture, settings)?,
    }
    let layers = builder.graph;

    // A model whose head cannot be run still embeds.
    let (mut heads, mut unsupported_head) = (Vec::new(), recipe.classifier.as_ref().err().cloned());
    if let Ok(Some(classifier)) = &recipe.classifier {
        match heads::logits(classifier, architecture, &mut weights) {
            Ok(logits) => {
                heads = heads::scores(classifier, &logits, &recipe, &tokenizers, &embeddings, options)?
            }
            Err(cause) => {
                unsupported_head = Some(format!("a classifier that is incomplete, because {cause}"))
            }
        }
    }
    let Summary { mut parameters, head_tensor } = weights.finish()?;
    if let Some(name) = head_tensor {
        heads.clear();
        unsupported_head.get_or_insert(format!("the one with the tensor '{name}'"));
    }
    let format = if heads.is_empty() { "sentence-transformers" } else { "transformers" };
    if !recipe.has_chat_template {
        heads.push(heads::vector(&recipe, &tokenizers.single, &mut folder, &mut parameters)?);
    } else if heads.is_empty() {
        Signature::check_head(unsupported_head.as_deref())?;
    }

    let tasks = Vec::from_iter(heads.iter().map(|Head { task, signature, .. }| (*task, signature.clone())));
    let task = heads[0].task;
    let model = TextModel { embeddings: embeddings.into(), layers, heads, prompts: recipe.prompts };
    let (graph, signature) = model.variant(task, None)?;
    Ok(Imported {
        format,
        graph,
        margins: Err(error!(Format, "it reads text, and has no score to divide among features")),
        signature: Signature { tasks, unsupported_head, ..signature },
        parameters,
        text_model: Some(model),
    })
}
