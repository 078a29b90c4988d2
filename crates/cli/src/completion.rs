//! What Tab completes at the prompt.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_predict::Session;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::{Context, Helper, highlight, hint, validate};
use tokio::runtime::Handle;

use crate::splitter::Splitter;
use crate::variables::Variables;

/// The parser knows a thousand keywords, most of them from other dialects.
const KEYWORDS: &str = "ALL ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COPY CREATE CROSS CSV DATE DEALLOCATE \
    DECIMAL DELETE DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXCLUDE EXECUTE EXISTS EXPLAIN EXTERNAL FALSE FILTER \
    FIRST FLOAT FROM FULL FUNCTION GROUP HAVING ILIKE IN INNER INSERT INT INTERSECT INTERVAL INTO IS JOIN JSON LANGUAGE LAST \
    LATERAL LEFT LIKE LIMIT LOCATION NOT NULL NULLS OFFSET ON OPTIONS OR ORDER OUTER OVER PARQUET PARTITION PARTITIONED \
    PREPARE QUALIFY RECURSIVE REPLACE RESET RIGHT SELECT SET SHOW STORED TABLE TABLES THEN TIMESTAMP TO TRUE TRY_CAST UNION \
    UNNEST UPDATE USING VALUES VARCHAR VIEW WHEN WHERE WINDOW WITH";
/// These are planned as relations, and so are in none of the session's lists of functions.
const RELATIONS: [&str; 2] = ["explain_table", "predict_table"];
/// How long to wait for the columns of the files that a statement names.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Completion {
    pub session: Session,
    pub variables: Variables,
    pub runtime: Handle,
    /// The lines of the statement before the one that is being edited.
    pub earlier: String,
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (before, mut splitter) = (&line[..cursor], Splitter::default());
        splitter.push(&format!("{}{before}", self.earlier));
        let start = match splitter.open_quote() {
            Some('\'') => {
                let quote = before.rfind('\'').unwrap_or(0);
                let (start, paths) =
                    FilenameCompleter::new().complete_path(&before[quote..], cursor - quote)?;
                return Ok((quote + start, paths));
            }
            Some(quote) => before.rfind(quote).unwrap_or(0),
            None => before
                .trim_end_matches(|letter: char| letter.is_alphanumeric() || "_$".contains(letter))
                .len(),
        };
        let (typed, statement) =
            (&before[start..], format!("{}{} {}", self.earlier, &line[..start], &line[cursor..]));
        let words = match typed.starts_with('$') {
            true => self.variables.names().iter().map(|name| format!("${name}")).collect(),
            false => self.words(&statement, typed, before[..start].ends_with('.')),
        };
        let bare = |word: &str| word.trim_start_matches('"').to_lowercase();
        // A name with a line break or an escape in it would command the terminal.
        let fits = |word: &String| bare(word).starts_with(&bare(typed)) && !word.contains(char::is_control);
        Ok((
            start,
            words
                .into_iter()
                .filter(fits)
                .map(|word| Pair { display: word.clone(), replacement: word })
                .collect(),
        ))
    }
}

impl Completion {
    /// All the words that could stand in `statement`. Keywords take the case of what has been `typed`.
    fn words(&self, statement: &str, typed: &str, follows_dot: bool) -> BTreeSet<String> {
        let (state, context) = (self.session.context().state(), self.session.context());
        let defaults = &state.config_options().catalog;
        let schema =
            context.catalog(&defaults.default_catalog).and_then(|own| own.schema(&defaults.default_schema));
        let tables = Vec::from_iter(
            schema
                .iter()
                .flat_map(|schema| schema.table_names())
                .map(|name| quote_identifier(&name).into_owned()),
        );
        let columns = self.columns(statement, &tables).into_iter();
        let mut words = BTreeSet::from_iter(columns.map(|name| match typed.starts_with('"') {
            true => format!("\"{}\"", name.replace('"', "\"\"")),
            false => quote_identifier(&name).into_owned(),
        }));
        if follows_dot || typed.starts_with('"') {
            return words;
        }
        let functions = (state.scalar_functions().keys().chain(state.aggregate_functions().keys()))
            .chain(state.window_functions().keys().chain(state.table_functions().keys()));
        words.extend(functions.cloned().chain(RELATIONS.map(str::to_owned)).chain(tables));
        let is_lower = typed.contains(char::is_lowercase);
        words.extend(
            KEYWORDS.split(' ').map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() }),
        );
        words
    }

    /// The columns of the tables and files that `statement` names, or if it names none yet, of all `tables`.
    fn columns(&self, statement: &str, tables: &[String]) -> Vec<String> {
        let mut tokens = Vec::new();
        // The tokens before an error are still of use.
        let _ = Tokenizer::new(&GenericDialect, statement).tokenize_with_location_into_buf(&mut tokens);
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let (mut named, mut is_after_from) = (BTreeSet::new(), false);
        for token in tokens {
            match token.token {
                Token::SingleQuotedString(path) if is_after_from => {
                    named.insert(format!("'{}'", path.replace('\'', "''")));
                }
                Token::Word(word) => {
                    let text =
                        if word.quote_style.is_some() { word.value } else { word.value.to_lowercase() };
                    if ["from", "join", "where"].contains(&text.as_str()) {
                        is_after_from = text != "where";
                    }
                    named.extend(tables.iter().find(|table| **table == quote_identifier(&text)).cloned());
                }
                _ => {}
            }
        }
        let named = if named.is_empty() { tables.to_vec() } else { Vec::from_iter(named) };
        let mut columns = Vec::new();
        let read = async {
            for table in named {
                if let Ok(frame) = self.session.sql(&format!("SELECT * FROM {table}")).await {
                    columns.extend(frame.schema().fields().iter().map(|field| field.name().clone()));
                }
            }
        };
        let _ = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, read).await });
        columns
    }
}

impl hint::Hinter for Completion {
    type Hint = String;
}

impl highlight::Highlighter for Completion {}

impl validate::Validator for Completion {}

impl Helper for Completion {}
