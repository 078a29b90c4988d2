//! Reads a test file, and writes results into it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use datafusion::common::{config_datafusion_err, config_err};
use datafusion::error::Result;
use sqllogictest::{Control, ResultMode};

use super::Record;

/// Comes between a query and its results.
const DIVIDER: &str = "----";

pub(super) struct Script {
    file: PathBuf,
    /// As they are in the file, with their endings. A completed query changes some, and none moves.
    lines: Vec<String>,
}

impl Script {
    pub fn read(file: &Path) -> Result<Self> {
        let text = fs::read_to_string(file)
            .map_err(|cause| config_datafusion_err!("cannot read {}: {cause}", file.display()))?;
        Ok(Self { file: file.to_owned(), lines: text.split_inclusive('\n').map(str::to_owned).collect() })
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        // The parser would read past the end of a record if that line had a space.
        let text: String = self.lines.iter().map(|line| boundary(line).unwrap_or(line)).collect();
        let name = self.file.display().to_string();
        let records = sqllogictest::parse_with_name(text.trim_start_matches('\u{feff}'), name.as_str())
            .map_err(|cause| config_datafusion_err!("{cause}"))?;
        let mut has_condition = false;
        for record in &records {
            match record {
                Record::Halt { loc } | Record::Include { loc, .. } if has_condition => {
                    return config_err!(
                        "{loc}: skipif and onlyif apply only to a statement, a query or a command"
                    );
                }
                Record::HashThreshold { loc, threshold: 1.. } => {
                    return config_err!("{loc}: remove hash-threshold, because a hash allows no tolerance");
                }
                Record::Control(Control::ResultMode(ResultMode::ValueWise)) => {
                    return config_err!(
                        "{name}: remove 'control resultmode valuewise', and write a row on each line"
                    );
                }
                Record::Comment(_) | Record::Newline | Record::Connection(_) => {}
                _ => has_condition = matches!(record, Record::Condition(_)),
            }
        }
        Ok(records)
    }

    /// Makes `rows` the results of the query that starts on line `start`, counted from 1. It fails, with the reason, if
    /// the old results seem to run into a comment or another record.
    pub fn complete(&mut self, start: usize, rows: &str) -> Result<(), String> {
        let rest = &self.lines[start..];
        let end = start + rest.iter().position(|line| line.trim().is_empty()).unwrap_or(rest.len());
        let divider = (start..end).find(|&at| self.lines[at].trim_end() == DIVIDER);
        let old = divider.map_or(end, |divider| divider + 1)..end;
        let is_no_row = |&at: &usize| {
            let line = self.lines[at].trim_end();
            ["#", "query ", "statement ", "system ", "include ", "halt"]
                .iter()
                .any(|word| line.starts_with(word))
                && rows.lines().all(|row| row != line)
        };
        if let Some(at) = old.clone().find(is_no_row) {
            return Err(format!("line {} reads as a row; put an empty line before it, or remove it", at + 1));
        }
        let ending = if self.lines[start - 1].ends_with("\r\n") { "\r\n" } else { "\n" };
        let last_kept = &mut self.lines[old.start - 1];
        if !last_kept.ends_with('\n') {
            *last_kept += ending;
        }
        let new = divider.is_none().then_some(DIVIDER).into_iter().chain(rows.lines());
        last_kept.extend(new.flat_map(|line| [line, ending]));
        self.lines[old].fill(String::new());
        Ok(())
    }

    /// Replaces the file in one step, and keeps its mode.
    pub fn save(&self) -> io::Result<()> {
        let file = fs::canonicalize(&self.file)?;
        let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
        new.write_all(self.lines.concat().as_bytes())?;
        new.as_file().set_permissions(fs::metadata(&file)?.permissions())?;
        Ok(new.persist(file).map(drop)?)
    }
}

/// The line without its spaces, if it ends a record or its SQL.
fn boundary(line: &str) -> Option<&'static str> {
    match line.trim_end() {
        "" => Some("\n"),
        DIVIDER => Some("----\n"),
        _ => None,
    }
}
