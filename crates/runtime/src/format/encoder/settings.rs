//! A JSON object of settings, whose errors name the file and the key. A null is the same as an absent key.

use serde_json::{Map, Value};

use crate::error::{bail, error};
use crate::{Error, Result};

/// The most characters of a value that an error quotes.
const QUOTED: usize = 80;

pub(super) struct Settings {
    file: String,
    values: Map<String, Value>,
}

impl Settings {
    pub fn new(file: &str, value: Value) -> Result<Self> {
        let values = match value {
            Value::Object(values) => values,
            Value::Null => Map::new(),
            other => bail!(Format, "{file} has {:.QUOTED$} where an object should be", other.to_string()),
        };
        Ok(Self { file: file.to_owned(), values })
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter().filter(|(_, value)| !value.is_null())
    }

    /// Lets `others` replace these.
    pub fn overlay(&mut self, others: Self) {
        self.values.extend(others.values);
    }

    pub fn section(&self, key: &str) -> Result<Self> {
        Self::new(&self.file, self.get(key).cloned().unwrap_or_default())
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.read(key, "text", Value::as_str)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", Value::as_bool)
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number that is not negative", |value| {
            value.as_f64().filter(|&number| number >= 0.0)
        })
    }

    /// A whole number from 1 up. It saturates, because files write 1e30 for "no limit".
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        let count =
            |value: &Value| value.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0).map(|n| n as usize);
        self.read(key, "a whole number above 0", count)
    }

    /// A [`count`](Self::count) that must be there.
    pub fn size(&self, key: &str, limit: usize) -> Result<usize> {
        match self.count(key)? {
            Some(size) if size <= limit => Ok(size),
            Some(size) => bail!(Limit, "{}: {key} is {size}; the limit is {limit}", self.file),
            None => Err(self.lacks(key)),
        }
    }

    /// Refuses any value of `key` but `usual`.
    pub fn only(&self, key: &str, usual: impl Into<Value>) -> Result<()> {
        let usual = usual.into();
        match self.get(key) {
            Some(value) if *value != usual => Err(self.unsupported(key, &format!("only {usual} is"))),
            _ => Ok(()),
        }
    }

    pub fn lacks(&self, key: &str) -> Error {
        error!(Format, "{} has no {key}", self.file)
    }

    pub fn unsupported(&self, key: &str, advice: &str) -> Error {
        error!(Format, "{}: {key} is {}, which is not supported; {advice}", self.file, self.quote(key))
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        wanted: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || error!(Format, "{}: {key} is {}, but must be {wanted}", self.file, self.quote(key));
        self.get(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    fn quote(&self, key: &str) -> String {
        format!("{:.QUOTED$}", self.get(key).unwrap_or(&Value::Null).to_string())
    }
}
