//! The subcommands that run a cluster's processes.

use std::net::IpAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use datafusion_predict::{Engine, Stores};
use datafusion_predict_cluster::{Address, Executor, Scheduler, Secret};

use crate::args::Cli;
use crate::error::Result;
use crate::logger;
use crate::workers::Workers;

#[derive(Args)]
pub struct Listening {
    /// Listen on this address
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,

    /// The host name that others reach this process by, if it is not the address of --bind
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
}

#[derive(Args)]
pub struct SchedulerArgs {
    /// The port to listen on; 0 for any free one
    #[arg(long, default_value_t = 50050)]
    port: u16,

    #[command(flatten)]
    listening: Listening,

    /// Give an executor's tasks to others when it has been silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..))]
    executor_timeout: u64,
}

#[derive(Args)]
pub struct ExecutorArgs {
    /// The scheduler to take tasks from
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:50050")]
    scheduler: Address,

    #[command(flatten)]
    listening: Listening,

    /// How many partitions to run at once [default: one for each core]
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZero<usize>>,
}

pub fn run_scheduler(cli: &Cli, args: &SchedulerArgs) -> Result<()> {
    serve(cli, |engine, stores, secret| {
        let mut scheduler = Scheduler::new(engine);
        scheduler.secret = Some(secret);
        scheduler.tables = Some(Arc::new(stores));
        (scheduler.bind, scheduler.advertise) = (args.listening.bind, args.listening.advertise.clone());
        (scheduler.port, scheduler.executor_timeout) =
            (args.port, Duration::from_secs(args.executor_timeout));
        scheduler.run()
    })
}

pub fn run_executor(cli: &Cli, args: &ExecutorArgs) -> Result<()> {
    serve(cli, |engine, stores, secret| {
        let mut executor = Executor::new(engine, args.scheduler.clone());
        executor.secret = Some(secret);
        executor.tables = Some(Arc::new(stores));
        (executor.bind, executor.advertise) = (args.listening.bind, args.listening.advertise.clone());
        (executor.threads, executor.memory_limit) = (args.threads, cli.shell.memory_limit);
        executor.run()
    })
}

fn serve<F>(cli: &Cli, server: impl FnOnce(Engine, Stores, Secret) -> F) -> Result<()>
where
    F: Future<Output = datafusion::error::Result<()>>,
{
    logger::install_for_server(cli.shell.quiet);
    let (workers, stores) = (Workers::start()?, cli.stores());
    let engine = cli.engine(stores.clone()).build()?;
    Ok(workers.handle.block_on(server(engine, stores, cli.secret()?))?)
}
