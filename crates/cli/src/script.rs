//! Runs SQL that comes from an argument, a file or a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::splitter::{Splitter, Statement};
use crate::variables::Variables;

pub enum Source {
    Command(String),
    File(PathBuf),
    StandardInput,
}

impl Source {
    /// Runs each statement as soon as it has been read, and stops at the first that fails. A query whose output
    /// is closed stops early, and that is no failure.
    pub fn run(&self, variables: &Variables, execute: &dyn Fn(&str) -> Result<()>) -> Result<()> {
        let run = |reader: &mut dyn BufRead, name| run_lines(reader, name, variables, execute);
        match self {
            Self::Command(sql) => run(&mut sql.as_bytes(), None),
            Self::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).map_err(|error| cannot_read(&name, error))?;
                run(&mut BufReader::new(file), Some(name))
            }
            Self::StandardInput => run(&mut io::stdin().lock(), Some("<stdin>".to_owned())),
        }
    }
}

fn run_lines(
    reader: &mut dyn BufRead,
    name: Option<String>,
    variables: &Variables,
    execute: &dyn Fn(&str) -> Result<()>,
) -> Result<()> {
    let placed = |outcome, line| match (outcome, &name) {
        // The reader has seen enough, but a later statement may write a file.
        (Err(Error::OutputClosed), _) => Ok(()),
        (Err(error), Some(name)) => Err(Error::at(error, name, line)),
        (outcome, _) => outcome,
    };
    let execute = |statement: Statement| placed(execute(&statement.sql), statement.line);
    let (mut splitter, mut line) = (Splitter::default(), String::new());
    while reader.read_line(&mut line).map_err(|error| cannot_read(name.as_deref().unwrap_or("-c"), error))?
        > 0
    {
        let mut text = if splitter.next_line() == 1 { without_preamble(&line) } else { &line };
        if !splitter.is_pending()
            && let Some(outcome) = variables.command(text)
        {
            placed(outcome, splitter.next_line())?;
            text = "\n";
        }
        splitter.push(text).into_iter().try_for_each(execute)?;
        line.clear();
    }
    splitter.finish().map_or(Ok(()), execute)
}

/// Drops a byte order mark or a `#!` line from the start of a script.
fn without_preamble(line: &str) -> &str {
    let line = line.trim_start_matches('\u{feff}');
    if line.starts_with("#!") { "\n" } else { line }
}

fn cannot_read(name: &str, cause: io::Error) -> Error {
    Error::failed(format_args!("cannot read {name}"), cause)
}
