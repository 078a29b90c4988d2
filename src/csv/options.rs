//! The options of a CSV table.

use std::collections::HashMap;
use std::str::FromStr;

use datafusion::catalog::Session;
use datafusion::common::plan_datafusion_err;
use datafusion::config::{ConfigFileType, CsvOptions};
use datafusion::error::Result;
use regex::Regex;

/// DataFusion's options, and those that this format adds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub stock: CsvOptions,
    /// The number of lines above the header.
    pub skip_rows: usize,
    pub keep_empty_rows: bool,
    /// `None` if the table does not say.
    pub decimal_comma: Option<bool>,
    /// Matches the cells that are NULL in any column.
    pub null_regex: Option<Regex>,
}

impl Options {
    /// Reads a statement's `OPTIONS`. What they leave out comes from the session's settings.
    pub(super) fn parse(session: &dyn Session, given: &HashMap<String, String>) -> Result<Self> {
        let mut given = given.clone();
        let skip_rows = take(&mut given, "skip_rows", "a number of lines")?.unwrap_or(0);
        let keep_empty_rows = take(&mut given, "keep_empty_rows", "true or false")?.unwrap_or(false);
        let decimal_comma = take(&mut given, "decimal_comma", "true or false")?;
        if let Some(delimiter) = given.get_mut("format.delimiter").filter(|text| *text == r"\t") {
            *delimiter = "\t".to_owned();
        }
        let mut defaults = session.default_table_options();
        defaults.set_config_format(ConfigFileType::CSV);
        defaults.alter_with_string_hash_map(&given)?;
        let (mut stock, settings) = (defaults.csv, &session.config_options().catalog);
        stock.has_header.get_or_insert(settings.has_header);
        stock.newlines_in_values.get_or_insert(settings.newlines_in_values);
        let null_regex = stock.null_regex.as_deref().map(Self::compile).transpose()?;
        Ok(Self { stock, skip_rows, keep_empty_rows, decimal_comma, null_regex })
    }

    pub fn compile(null_regex: &str) -> Result<Regex> {
        Regex::new(null_regex).map_err(|cause| plan_datafusion_err!("null_regex is not valid: {cause}"))
    }

    pub(super) fn has_header(&self) -> bool {
        self.stock.has_header.unwrap_or(true)
    }

    pub fn has_decimal_commas(&self) -> bool {
        self.decimal_comma == Some(true)
    }

    pub(super) fn allows_short_rows(&self) -> bool {
        self.stock.truncated_rows == Some(true)
    }
}

fn take<T: FromStr>(given: &mut HashMap<String, String>, name: &str, expected: &str) -> Result<Option<T>> {
    let parse = |value: String| {
        let invalid = |_| plan_datafusion_err!("{name} must be {expected}, not '{value}'");
        value.to_ascii_lowercase().parse().map_err(invalid)
    };
    given.remove(&format!("format.{name}")).map(parse).transpose()
}

/// How an error tells the user to set an option, which a quoted path cannot have.
pub(super) fn how_to_set(option: &str) -> String {
    format!("OPTIONS ({option}) in CREATE EXTERNAL TABLE name STORED AS CSV LOCATION '...'")
}
