//! The `dfpredict` shell, for its own program and for the Python package. This API is internal.

mod activity;
mod args;
mod cancel;
#[cfg(feature = "cluster")]
mod cluster;
mod completion;
mod error;
mod format;
mod history;
mod logger;
mod progress;
mod repl;
mod runner;
mod script;
mod shell;
mod splitter;
mod termination;
mod test_files;
mod text;
mod variables;
mod workers;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

pub use crate::activity::Activity;
use crate::args::{Cli, Tool};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::script::Source;
use crate::shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Does what the command line asks, and returns the exit code. The first argument is the name of the program.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let (cli, sources) = args::parse(arguments);
    let outcome = match &cli.tool {
        Some(Tool::Calibrate) => calibrate(&cli),
        Some(Tool::Test(args)) => test_files::run(&cli, args, &sources),
        #[cfg(feature = "cluster")]
        Some(Tool::Scheduler(args)) => cluster::run_scheduler(&cli, args),
        #[cfg(feature = "cluster")]
        Some(Tool::Executor(args)) => cluster::run_executor(&cli, args),
        None => run_shell(&cli, sources),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            error.report();
            error.exit_code()
        }
    }
}

fn calibrate(cli: &Cli) -> Result<()> {
    logger::install(Arc::new(Progress::new(false)));
    writeln!(io::stdout(), "{}", cli.engine(cli.stores()).build()?.calibrate()?).map_err(Error::from_output)
}

fn run_shell(cli: &Cli, mut sources: Vec<Source>) -> Result<()> {
    let mut shell = Shell::new(cli)?;
    if sources.is_empty() {
        if io::stdin().is_terminal() {
            return repl::run(&mut shell);
        }
        sources.push(Source::StandardInput);
    }
    shell.run(move |runner| sources.iter().try_for_each(|source| runner.run(source)))
}
