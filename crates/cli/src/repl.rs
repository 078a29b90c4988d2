//! The interactive prompt.

use std::ops::ControlFlow;

use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, CompletionType, Config};

use crate::completion::Completion;
use crate::error::{Error, Result, say};
use crate::format::Format;
use crate::history::HistoryFile;
use crate::script::Source;
use crate::shell::Shell;
use crate::splitter::Splitter;
use crate::text::split_word;

pub type Editor = rustyline::Editor<Completion, rustyline::history::DefaultHistory>;

const HISTORY_ENTRIES: usize = 10_000;

const HELP: &str = r"End a statement with a semicolon. Ctrl-C cancels it, while it is typed or while it runs.
Tab completes keywords, functions, tables, columns and paths.

  \d                   list the tables
  \d NAME              list the columns of a table or a 'file'
  \set NAME VALUE      make $NAME stand for a text; \set lists them, \unset NAME removes one
  \pset format FORMAT  print results as table, csv, json or nd-json
  \pset maxrows ROWS   print at most this many rows of a table, or inf
  \?                   show this help
  \q                   leave; so do quit and Ctrl-D

Try: SELECT predict_value('model.safetensors', features) FROM 'data.parquet' LIMIT 5;";

pub fn run(shell: &mut Shell) -> Result<()> {
    let mut editor = new_editor().map_err(terminal_failed)?;
    editor.set_helper(Some(shell.completion()));
    let history = HistoryFile::load(&mut editor);
    if !shell.options.quiet {
        say(concat!("dfpredict ", env!("CARGO_PKG_VERSION"), r". Type \? for help, \q to leave."));
    }
    loop {
        let entry = match read_entry(&mut editor) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(terminal_failed(error)),
        };
        history.record(&mut editor, &entry);
        match evaluate(shell, &entry) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => return Ok(()),
            Err(error) => error.report(),
        }
    }
}

fn new_editor() -> rustyline::Result<Editor> {
    // `PreferTerm` keeps the prompt on the terminal when results are redirected.
    let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES)?;
    Editor::with_config(config.completion_type(CompletionType::List).build())
}

/// Reads a command, or lines up to the end of a statement. `\q` also works in the middle of one.
fn read_entry(editor: &mut Editor) -> rustyline::Result<String> {
    let mut splitter = Splitter::default();
    let mut entry = String::new();
    loop {
        editor.helper_mut().into_iter().for_each(|completion| completion.earlier.clone_from(&entry));
        let line = editor.readline(if entry.is_empty() { "> " } else { ". " })? + "\n";
        if (entry.is_empty() && as_command(&line).is_some()) || line.trim() == r"\q" {
            return Ok(line);
        }
        splitter.push(&line);
        entry += &line;
        if !splitter.is_pending() {
            return Ok(entry);
        }
    }
}

/// The name and the argument of a command to the shell, or `None` for SQL.
fn as_command(entry: &str) -> Option<(&str, &str)> {
    let entry = entry.trim().trim_end_matches(';');
    match entry.to_ascii_lowercase().as_str() {
        "quit" | "exit" => Some((r"\q", "")),
        "help" => Some((r"\?", "")),
        _ => entry.starts_with('\\').then(|| split_word(entry)),
    }
}

fn evaluate(shell: &mut Shell, entry: &str) -> Result<ControlFlow<()>> {
    match as_command(entry) {
        None | Some((r"\set" | r"\unset", _)) => run_sql(shell, entry.to_owned())?,
        Some((r"\q", _)) => return Ok(ControlFlow::Break(())),
        Some((r"\?", _)) => say(HELP),
        Some((r"\d", "")) => run_sql(shell, "SHOW TABLES".to_owned())?,
        Some((r"\d", table)) => run_sql(shell, format!("DESCRIBE {table}"))?,
        Some((r"\pset", setting)) => set_option(shell, setting).map_err(|e| Error::failed(r"\pset", e))?,
        Some((name, _)) => return Err(Error::Failed(format!(r"unknown command {name}; \? lists them"))),
    }
    Ok(ControlFlow::Continue(()))
}

fn run_sql(shell: &Shell, sql: String) -> Result<()> {
    shell.run(move |runner| runner.run(&Source::Command(sql)))
}

fn set_option(shell: &mut Shell, setting: &str) -> std::result::Result<(), &'static str> {
    match split_word(setting) {
        ("format", name) => {
            let format = Format::from_str(name, true);
            shell.options.format = format.map_err(|_| "expected table, csv, json or nd-json")?;
        }
        ("maxrows", rows) => shell.options.max_rows = rows.parse()?,
        _ => return Err("expected format or maxrows"),
    }
    Ok(())
}

fn terminal_failed(cause: ReadlineError) -> Error {
    Error::failed("cannot read from the terminal", cause)
}
