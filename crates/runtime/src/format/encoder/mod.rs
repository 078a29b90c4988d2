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
use std::sync::Arc;

use self::folder::Folder;
use self::recipe::Recipe;
use self::weights::{Summary, Weights};
pub(crate) use self::weights::{check_header, header_end};
use super::{Body, Imported};
use crate::cpu::Cpu;
use crate::encoder::{Encoder, Finish, Pooling};
use crate::error::bail;
use crate::limits::{MAX_OUTPUTS, MAX_TEXT_TOKENS};
use crate::{InputSpec, Layout, Meaning, Options, Result, Signature, ValueType};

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
    options.allow_only(&[], "a sentence-transformers model")?;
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
    let graph = lower::layers(&recipe.architecture, &mut weights, longest)?.optimize();
    let Summary { mut parameters, has_task_head } = weights.finish()?;

    let skipped = if recipe.pools_prompt { 0 } else { prompt_tokens };
    let mut dimension = recipe.modes.len().saturating_mul(embeddings.width);
    let mut finish = Vec::new();
    for module in &recipe.later {
        check_dimension(dimension)?;
        finish.push(lower::finish(module, &mut folder, &mut dimension, &mut parameters)?);
    }
    check_dimension(dimension)?;
    if let Some(kept) = recipe.kept_dimension.filter(|&kept| kept < dimension) {
        finish.push(Finish::Truncate(kept));
        dimension = kept;
    }

    let encoder = Encoder {
        tokenizer,
        embeddings,
        network: Cpu::detect().prepare_sequences(&graph, longest)?,
        architecture: recipe.architecture.to_string(),
        graph: Arc::new(graph),
        pooling: Pooling { modes: recipe.modes, skipped },
        finish,
        dimension,
    };
    let (name, value_type) = ("text".to_owned(), ValueType::Text);
    let signature = Signature {
        feature_names: Vec::new(),
        inputs: vec![InputSpec { name, value_type, width: 1, layout: Layout::Rows, accepts_missing: false }],
        outputs: dimension,
        meaning: if has_task_head || recipe.has_task_head {
            Meaning::HeadlessEmbedding
        } else {
            Meaning::Embedding
        },
        labels: None,
        gives_class: false,
        assumptions: Vec::new(),
    };
    Ok(Imported {
        format: "sentence-transformers",
        body: Body::Program(Box::new(encoder)),
        signature,
        parameters,
    })
}

fn check_dimension(dimension: usize) -> Result<()> {
    if dimension > MAX_OUTPUTS {
        bail!(Limit, "the model's vectors have {dimension} values; the limit is {MAX_OUTPUTS}");
    }
    Ok(())
}
