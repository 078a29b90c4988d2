//! What the XGBoost and LightGBM importers share: boosted learners, with the reading of features before them and a
//! link function after them.

mod categories;
mod document;
mod feature;
mod graph;
mod link;

pub(super) use categories::{Categories, Names, Unseen};
pub(super) use document::{Field, Syntax, Value};
pub(super) use feature::{Feature, Reading, check_feature_count};
pub(super) use graph::{Booster, Learners};
pub(super) use link::Link;

use std::fmt::Display;

use super::Imported;
use crate::base::{Error, Result, Unknown, bail, error, excerpt};
use crate::ir::{Labels, Meaning, Signature};

/// The content of a text file, without a byte-order mark or leading space.
pub(super) fn text_start(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes).trim_ascii_start()
}

pub(super) fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Refuses a model with one error that names all its `unsupported` parts.
pub(super) fn check_supported(unsupported: &[String], library: &str) -> Result<()> {
    if !unsupported.is_empty() {
        bail!(Format, "this {library} model uses what is not supported: {}", unsupported.join("; "));
    }
    Ok(())
}

/// The refusal of a field at some `place` in a file.
pub(super) fn unknown_field(name: &str, place: impl Display) -> Error {
    error!(
        Format,
        "the field '{}' in {place} is not known, and could change the predictions; upgrade datafusion-predict, or \
         save the model with an earlier version of its library",
        excerpt(name)
    )
}

impl Booster {
    /// Completes the import, with the names of the classes if they are given.
    pub(super) fn imported(
        mut self,
        format: &'static str,
        meaning: Meaning,
        labels: Option<&[String]>,
        unknown: Option<Unknown>,
    ) -> Result<Imported> {
        if let Some(unknown) = unknown {
            let mut lists = self.features.iter_mut().flat_map(|feature| &mut feature.categories).peekable();
            if lists.peek().is_none() {
                bail!(Options, "unknown= does not apply, because the file lists no categories");
            }
            lists.for_each(|categories| categories.unseen = unknown.into());
        }
        let outputs = self.learners.outputs();
        if labels.is_some() && meaning == Meaning::Values {
            bail!(Options, "labels= does not apply, because the model does not choose among classes");
        }
        let inputs = self.features.iter().map(|feature| feature.input(self.float_type)).collect();
        let labels = labels.map(|labels| Labels::of_outputs(labels, outputs)).transpose()?;
        let (signature, parameters) =
            (Signature::new(inputs, outputs, meaning, labels), self.learners.parameters());
        let [graph, margins] = self.into_graphs()?;
        Ok(Imported { format, signature, parameters, graph, margins: Ok(margins), text_model: None })
    }
}
