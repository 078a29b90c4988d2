//! `dfpredict`, a SQL shell for DataFusion with the functions of `datafusion-predict`.

mod args;
mod cancel;
mod error;
mod format;
mod history;
mod logger;
mod progress;
mod repl;
mod script;
mod session;
mod shell;
mod splitter;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use crate::args::ShellArgs;
use crate::error::Result;
use crate::script::Source;
use crate::shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (args, sources) = args::parse();
    match run_shell(&args, sources) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error.report();
            error.exit_code()
        }
    }
}

fn run_shell(args: &ShellArgs, mut sources: Vec<Source>) -> Result<()> {
    let mut shell = Shell::new(args)?;
    if sources.is_empty() {
        if io::stdin().is_terminal() {
            return repl::run(&mut shell);
        }
        sources.push(Source::StandardInput);
    }
    shell.run(move |session| sources.iter().try_for_each(|source| source.run(session)))
}
