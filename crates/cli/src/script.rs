//! Runs SQL that comes from an argument, a file or a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::runner::Runner;
use crate::splitter::{Splitter, Statement};

pub enum Source {
    Command(String),
    File(PathBuf),
    StandardInput,
}

impl Source {
    /// Runs each statement as soon as it has been read, and stops at the first that fails. A query whose output
    /// is closed stops early, and that is no failure.
    pub fn run(&self, runner: &Runner) -> Result<()> {
        match self {
            Self::Command(sql) => run_lines(runner, sql.as_bytes(), None),
            Self::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).map_err(|error| cannot_read(&name, error))?;
                run_lines(runner, BufReader::new(file), Some(&name))
            }
            Self::StandardInput => run_lines(runner, io::stdin().lock(), Some("<stdin>")),
        }
    }
}

fn run_lines(runner: &Runner, mut reader: impl BufRead, name: Option<&str>) -> Result<()> {
    let execute = |statement: Statement| {
        match (runner.execute(&statement.sql), name) {
            // The reader has seen enough, but a later statement may write a file.
            (Err(Error::OutputClosed), _) => Ok(()),
            (Err(error), Some(name)) => Err(error.at(name, statement.line)),
            (outcome, _) => outcome,
        }
    };
    let mut splitter = Splitter::default();
    let mut line = String::new();
    let mut first = true;
    while reader.read_line(&mut line).map_err(|error| cannot_read(name.unwrap_or("-c"), error))? > 0 {
        let text = if first { without_preamble(&line) } else { &line };
        splitter.push(text).into_iter().try_for_each(execute)?;
        line.clear();
        first = false;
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
