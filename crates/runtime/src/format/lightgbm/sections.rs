//! The parts of a model file, which are lines of `key=value`.

use std::borrow::Cow;
use std::str::FromStr;

use crate::Result;
use crate::error::{bail, error};
use crate::format::booster::excerpt;

const TREE: &str = "\nTree=";
const END: &str = "\nend of trees";
const PANDAS: &str = "\npandas_categorical:";

/// `text` with a line feed wherever a line ends. A carriage return before one does no harm.
pub(super) fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\n') { text.into() } else { text.replace('\r', "\n").into() }
}

pub(super) struct File<'a> {
    pub header: Section<'a>,
    trees: &'a str,
    /// The value of the training parameter `categorical_feature`.
    pub declared_categorical: &'a str,
    /// The JSON that the Python package appends.
    pub pandas_categorical: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) struct Section<'a>(&'a str);

impl<'a> File<'a> {
    pub fn split(text: &'a str) -> Result<Self> {
        let cut_short = || error!(Format, "the file is cut short; save or download it again");
        let (model, tail) = text.split_once(END).ok_or_else(cut_short)?;
        let (header, trees) = model.split_at(model.find(TREE).unwrap_or(model.len()));
        if tail.contains(END) {
            bail!(Format, "the file holds more than one model; save each in a file of its own");
        }
        // The categories come last, and the trees mean something else without them.
        let pandas_categorical = tail.rsplit_once(PANDAS).map(|(_, json)| json.trim());
        if pandas_categorical.is_none() {
            let rest = tail.split_once("\nend of parameters").ok_or_else(cut_short)?.1.trim();
            if !rest.is_empty() && !rest.ends_with("end of parser") {
                return Err(cut_short());
            }
        }
        let declared = tail
            .lines()
            .find_map(|line| line.trim_end().strip_prefix("[categorical_feature:")?.strip_suffix(']'));
        Ok(Self {
            header: Section(header),
            trees,
            declared_categorical: declared.unwrap_or(""),
            pandas_categorical,
        })
    }

    pub fn trees(&self) -> impl Iterator<Item = Section<'a>> {
        self.trees.split(TREE).skip(1).map(Section)
    }
}

impl<'a> Section<'a> {
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(str::trim_ascii)
    }

    pub fn has_flag(self, flag: &str) -> bool {
        self.0.lines().any(|line| line.trim_ascii() == flag)
    }

    pub fn required(self, key: &str) -> Result<&'a str> {
        self.get(key).ok_or_else(|| error!(Format, "'{key}' is missing"))
    }

    /// Only a space separates words: a feature's name may hold a tab.
    pub fn words(self, key: &str) -> Result<impl Iterator<Item = &'a str> + Clone> {
        Ok(self.required(key)?.split(' ').filter(|word| !word.is_empty()))
    }

    pub fn one<T: FromStr>(self, key: &str) -> Result<T> {
        parse(key, self.required(key)?)
    }

    /// A list that must have `count` numbers.
    pub fn list<T: FromStr>(self, key: &str, count: usize) -> Result<Vec<T>> {
        let words = self.required(key)?.split_ascii_whitespace();
        let list = words.map(|word| parse(key, word)).collect::<Result<Vec<T>>>()?;
        if list.len() != count {
            bail!(Format, "'{key}' has {} values instead of {count}", list.len());
        }
        Ok(list)
    }
}

fn parse<T: FromStr>(key: &str, word: &str) -> Result<T> {
    word.parse().map_err(|_| error!(Format, "'{key}' has the invalid value '{}'", excerpt(word)))
}
