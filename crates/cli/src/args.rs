//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use datafusion_predict::{Engine, EngineBuilder, Session, SessionBuilder, Stores};

use crate::format::{Format, MaxRows};
use crate::script::Source;
use crate::variables::{Variables, parse_assignment};

#[derive(Parser)]
#[command(version, about)]
#[command(after_help = "With neither -c nor -f, SQL is read from standard input: at a prompt, or piped.")]
pub struct Cli {
    #[command(subcommand)]
    pub tool: Option<Tool>,

    #[command(flatten)]
    pub shell: ShellArgs,

    /// Make $NAME stand for this text, as one string literal; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment, global = true)]
    set: Vec<(String, String)>,

    /// Keep the timings that place work on the CPU or a GPU in this file, not in the user's cache folder
    #[arg(long, value_name = "FILE", global = true)]
    profile: Option<PathBuf>,

    /// Read models only from this folder or URL prefix; may be repeated
    #[arg(long, value_name = "PREFIX", global = true)]
    models_from: Vec<String>,

    /// Ask the machine's metadata service for cloud credentials that the environment lacks
    #[arg(long, global = true)]
    instance_credentials: bool,

    /// The file with the cluster's secret, which is made if it does not exist [default: in the user's configuration folder]
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "FILE", global = true)]
    secret: Option<PathBuf>,
}

/// What the program can do instead of running SQL.
#[derive(Subcommand)]
pub enum Tool {
    /// Time the CPU and each GPU afresh, save the profile and print it
    Calibrate,
    /// Run sqllogictest files, and exit with 1 if a result differs
    Test(crate::test_files::TestArgs),
    /// Hand the tasks of a cluster's queries to its executors
    #[cfg(feature = "cluster")]
    Scheduler(crate::cluster::SchedulerArgs),
    /// Run the tasks of a cluster
    #[cfg(feature = "cluster")]
    Executor(crate::cluster::ExecutorArgs),
}

impl Cli {
    pub fn variables(&self) -> Variables {
        Variables::new(&self.set)
    }

    pub fn stores(&self) -> Stores {
        Stores::from_env().with_instance_credentials(self.instance_credentials)
    }

    #[cfg(feature = "cluster")]
    pub fn secret(&self) -> datafusion::error::Result<datafusion_predict_cluster::Secret> {
        use datafusion_predict_cluster::Secret;
        Secret::open(self.secret.clone().map_or_else(Secret::default_path, Ok)?)
    }

    pub fn session(&self) -> SessionBuilder {
        self.shell.memory_limit.into_iter().fold(Session::builder(), SessionBuilder::memory_limit)
    }

    pub fn engine(&self, stores: Stores) -> EngineBuilder {
        let engine = self.profile.iter().fold(Engine::builder().stores(stores), EngineBuilder::profile_path);
        if self.models_from.is_empty() { engine } else { engine.confine_to(&self.models_from) }
    }
}

/// The options of the shell itself. None is positional, which leaves bare words to subcommands.
#[derive(Args)]
pub struct ShellArgs {
    /// Run these statements and exit, or with `test`, before each file; may be repeated, and mixed with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true, global = true)]
    command: Vec<String>,

    /// Run this script and exit, or with `test`, before each file; may be repeated, and mixed with -c
    #[arg(short, long, value_name = "FILE", global = true)]
    file: Vec<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,

    /// The most rows that the table format prints, or `inf`
    #[arg(long, value_name = "ROWS", default_value = "40")]
    pub maxrows: MaxRows,

    /// Print no timings, progress or greeting
    #[arg(short, long, global = true)]
    pub quiet: bool,

    /// Limit the memory pool of sorts, joins and aggregations, e.g. 512M or 4G
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size, global = true)]
    pub memory_limit: Option<usize>,

    /// Run queries over files on the cluster of this scheduler
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster: Option<datafusion_predict_cluster::Address>,
}

/// Parses the command line. The sources are in the order in which they were given.
pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> (Cli, Vec<Source>) {
    let matches = Cli::command().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let sources = sources(&cli.shell, &matches);
    // Not left to clap, which would also refuse `--profile` before the subcommand.
    if cli.tool.as_ref().is_some_and(|tool| !matches!(tool, Tool::Test(_))) && !sources.is_empty() {
        Cli::command()
            .error(ErrorKind::ArgumentConflict, "-c and -f cannot be used with this subcommand")
            .exit();
    }
    (cli, sources)
}

fn sources(args: &ShellArgs, matches: &ArgMatches) -> Vec<Source> {
    let positions = |id| matches.indices_of(id).into_iter().flatten();
    let commands = positions("command").zip(args.command.iter().cloned().map(Source::Command));
    let files = positions("file").zip(args.file.iter().cloned().map(Source::File));
    let mut sources: Vec<_> = commands.chain(files).collect();
    sources.sort_by_key(|(position, _)| *position);
    sources.into_iter().map(|(_, source)| source).collect()
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    datafusion_predict::parse_size(text)
        .ok_or("expected a positive size such as 512M, 1.5G or a number of bytes")
}
