//! A location such as `models/{region}.json`, which names a model for each value of some columns.

use std::path::Path;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::base::{ModelSpec, Result, error};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{[^{}/]+\}").expect("it is valid"));

/// The part of a location from the first name that has a placeholder.
#[derive(Clone, Debug)]
pub struct Template {
    text: String,
    /// The column of each placeholder.
    pub(crate) columns: Vec<String>,
    /// What stands before, between and after the placeholders.
    pub(crate) fixed: Vec<String>,
    /// What the name at each depth must match.
    levels: Vec<Regex>,
}

impl Template {
    /// If `spec` has a placeholder, the folder above the first one, and the rest. A file may really have such a name.
    pub(crate) fn of(spec: &ModelSpec) -> Result<Option<(String, Self)>> {
        let (location, is_url) = (&spec.location, spec.is_remote());
        let Some(first) = location.contains('{').then(|| PLACEHOLDER.find(location)).flatten() else {
            return Ok(None);
        };
        if location.starts_with("registered:") || (!is_url && Path::new(location).exists()) {
            return Ok(None);
        }
        let (folder, text) =
            location.split_at(location[..first.start()].rfind('/').map_or(0, |slash| slash + 1));
        let text = text.trim_end_matches('/');
        let plain = |part: &str| {
            if is_url { percent_decode_str(part).decode_utf8_lossy().into_owned() } else { part.to_owned() }
        };
        let level = |name: &str| {
            let fixed = Vec::from_iter(PLACEHOLDER.split(name).map(|part| regex::escape(&plain(part))));
            // Hidden files, such as those that macOS leaves on a share, are not models.
            let pattern = format!("(?s)^{}$", fixed.join(".+"));
            let pattern = if fixed[0].is_empty() { pattern.replacen(".+", "[^.].*", 1) } else { pattern };
            Regex::new(&pattern).map_err(|_| error!(Limit, "the location is too long"))
        };
        let template = Self {
            text: text.to_owned(),
            columns: PLACEHOLDER
                .find_iter(text)
                .map(|own| text[own.start() + 1..own.end() - 1].to_owned())
                .collect(),
            fixed: PLACEHOLDER.split(text).map(plain).collect(),
            levels: text.split('/').map(level).collect::<Result<_>>()?,
        };
        Ok(Some((if folder.is_empty() { "./" } else { folder }.to_owned(), template)))
    }

    /// The number of names in a path that matches.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// Whether a path that matches can have this `name` at a `level`, from 0.
    pub fn admits(&self, level: usize, name: &str) -> bool {
        self.levels[level].is_match(name)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }
}
