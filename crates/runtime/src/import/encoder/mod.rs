//! Imports a sentence-transformers model, which is a folder of settings, a tokenizer and weights.
//!
//! [`gather`] and [`import`] read the settings with the same code, so the first fetches just what the second uses.

mod added_tokens;
mod architecture;
mod folder;
mod ignored;
mod lower;
mod modules;
mod recipe;
mod settings;
#[cfg(test)]
mod tests;
mod tokenizer;
mod tokenizer_settings;
mod vocabulary;
mod weights;

use std::collections::BTreeMap;

use self::folder::Folder;
use self::recipe::Recipe;
use self::weights::{Summary, Weights};
pub(crate) use self::weights::{check_header, header_end};
use super::Imported;
use crate::base::limits::{MAX_OUTPUTS, MAX_TEXT_TOKENS};
use crate::base::{Options, Result, bail};
use crate::ir::{ElementType, Fact, Graph, InputSpec, Meaning, Op, Pooling, Signature, ValueType};

/// Gives the file with a relative, `/`-separated name, or `None` if there is none.
type Reader<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Vec<u8>>>;

/// Asks once for each file that the model may need, and returns those that exist. A model that its settings show
/// to be unsupported is refused before its weights are asked for.
pub(crate) fn gather(read: Reader) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut folder = Folder::new(BTreeMap::new(), read);
    let recipe = Recipe::read(&mut folder)?;
    vocabulary::find(&mut folder, &recipe)?;
    for path in recipe.later.iter().filter_map(modules::Module::weights_path).chain([&*recipe.path]) {
        weights::find(&mut folder, path)?;
    }
    Ok(folder.into_files())
}

/// Builds the model from what [`gather`] returned.
pub(crate) fn import(files: BTreeMap<String, Vec<u8>>, options: &Options) -> Result<Imported> {
    options.allow_only(&["output"], "a sentence-transformers model")?;
    // An encoder has no link to drop.
    options.drops_link()?;
    let mut nothing_more = |_: &str| Ok(None);
    let mut folder = Folder::new(files, &mut nothing_more);
    let mut recipe = Recipe::read(&mut folder)?;

    let mut weights = Weights::take(&mut folder, &recipe.path, recipe.architecture.family.prefix())?;
    let embeddings = lower::embeddings(&recipe.architecture, &mut weights)?;
    let positions = (embeddings.places.len() / embeddings.width).saturating_sub(embeddings.positions.first());
    // sentence-transformers fails on a text with more tokens than the model has positions.
    let longest = recipe.longest.unwrap_or(usize::MAX).min(positions);
    if longest > MAX_TEXT_TOKENS {
        bail!(Limit, "the model reads {longest} tokens of a text; the limit is {MAX_TEXT_TOKENS}");
    }
    let (tokenizer, prompt_tokens) = tokenizer::build(&mut folder, &mut recipe, longest)?;
    let mut graph = Graph::with_inputs([Fact::rows(ElementType::Text, 1)]);
    graph.then(Op::Tokenize(tokenizer.into()))?;
    graph.then(Op::Embed(embeddings.into()))?;
    lower::layers(&mut graph, &recipe.architecture, &mut weights, longest)?;
    let Summary { mut parameters, has_task_head } = weights.finish()?;

    let skipped = if recipe.pools_prompt { 0 } else { prompt_tokens };
    graph.then(Op::Pool(Pooling { modes: recipe.modes, skipped }))?;
    for module in &recipe.later {
        check_dimension(graph.output_width())?;
        parameters += lower::module(&mut graph, module, &mut folder)?;
    }
    check_dimension(graph.output_width())?;
    if let Some(kept) = recipe.kept_dimension.filter(|&kept| kept < graph.output_width()) {
        graph.then(Op::Select((0..kept as u32).collect()))?;
    }

    let meaning =
        if has_task_head || recipe.has_task_head { Meaning::HeadlessEmbedding } else { Meaning::Embedding };
    let signature =
        Signature::new(vec![InputSpec::new("text", ValueType::Text, 1)], graph.output_width(), meaning, None);
    let margins =
        Err(crate::base::error!(Format, "it embeds text, and has no score to divide among features"));
    Ok(Imported { format: "sentence-transformers", graph, margins, signature, parameters })
}

fn check_dimension(dimension: usize) -> Result<()> {
    if dimension > MAX_OUTPUTS {
        bail!(Limit, "the model's vectors have {dimension} values; the limit is {MAX_OUTPUTS}");
    }
    Ok(())
}
