//! The values of `$name`, from `--set` and `\set`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{ScalarValue, plan_err};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_predict::Session;
use parking_lot::Mutex;

use crate::error::{Error, Result, say};
use crate::text::{shown, split_word};

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Variables(Arc<Mutex<BTreeMap<String, String>>>);

impl Variables {
    pub fn new(values: &[(String, String)]) -> Self {
        Self(Arc::new(Mutex::new(values.iter().cloned().collect())))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Runs a line that starts with `\set` or `\unset`. Returns `None` for any other line.
    pub fn command(&self, line: &str) -> Option<Result<()>> {
        let (command, argument) = split_word(line.trim().trim_end_matches(';').trim_end());
        let (name, value) = split_word(argument);
        let outcome = match command {
            r"\set" if name.is_empty() => {
                self.0.lock().iter().for_each(|(name, value)| say(shown(&format!("{name} = {value}"))));
                Ok(())
            }
            r"\set" => check_name(name).and_then(|()| unquoted(value)).map(|value| {
                self.0.lock().insert(name.to_owned(), value);
            }),
            r"\unset" => check_name(argument).map(|()| drop(self.0.lock().remove(name))),
            _ => return None,
        };
        Some(outcome.map_err(|cause| Error::failed(command, cause)))
    }

    /// Runs `sql` with each `$name` as one string literal.
    pub async fn sql(&self, session: &Session, sql: &str) -> datafusion::error::Result<DataFrame> {
        let values = self.0.lock().clone();
        if let Some(name) = used_in(sql).into_iter().find(|name| !values.contains_key(name)) {
            return plan_err!(
                r"${name} has no value; give it one with --set {name}=VALUE or \set {name} VALUE"
            );
        }
        session.sql_with(sql, values.into_iter().map(|(name, value)| (name, ScalarValue::from(value)))).await
    }
}

/// Parses the argument of `--set`.
pub fn parse_assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    check_name(name).map(|()| (name.to_owned(), value.to_owned()))
}

/// `$1` belongs to prepared statements.
fn check_name(name: &str) -> std::result::Result<(), &'static str> {
    let is_name = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    is_name.then_some(()).ok_or("a name has letters, digits and _, and does not start with a digit")
}

/// A value is taken as written, unless it is in single quotes.
fn unquoted(value: &str) -> std::result::Result<String, &'static str> {
    if !value.starts_with('\'') {
        return if value.is_empty() {
            Err("expected a name and a value; an empty one is ''")
        } else {
            Ok(value.to_owned())
        };
    }
    match Tokenizer::new(&GenericDialect, value).tokenize().as_deref() {
        Ok([Token::SingleQuotedString(text)]) => Ok(text.clone()),
        _ => Err("a value that starts with a quote must be one quoted string"),
    }
}

/// The variables that `sql` needs. A prepared statement's parameters get their values later.
fn used_in(sql: &str) -> Vec<String> {
    let tokens = sql.contains('$').then(|| Tokenizer::new(&GenericDialect, sql).tokenize().ok()).flatten();
    let is_prepare = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::PREPARE);
    let tokens = tokens.into_iter().flatten().take_while(|token| !is_prepare(token));
    let name = |token| match token {
        Token::Placeholder(text) => {
            text.strip_prefix('$').filter(|name| check_name(name).is_ok()).map(str::to_owned)
        }
        _ => None,
    };
    tokens.filter_map(name).collect()
}
