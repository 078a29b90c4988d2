//! The process that runs tasks.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpcServer;
use ballista_core::serde::protobuf::{ExecutorRegistration, ExecutorStoppedParams, HeartBeatParams};
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::LoggingMetricsCollector;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict::Engine;
use datafusion_proto::protobuf::LogicalPlanNode;
use sysinfo::System;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::configured::ConfiguredMessage;
use crate::control::Running;
use crate::network::{MESSAGE_BYTES, SchedulerClient, advertised, listen};
use crate::session::{blank_config, environment, from_ballista, physical_codec};
use crate::stage::Stages;
use crate::{Address, Secret};

pub(crate) const HEARTBEAT_SECONDS: u64 = 1;
/// Between two polls for work.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// An executor's settings.
#[derive(Debug)]
#[non_exhaustive]
pub struct Executor {
    /// Loads the models, within its confinement, and owns the GPUs.
    pub engine: Engine,
    /// Whose tasks it takes.
    pub scheduler: Address,
    /// The stores that tables are read from; by default, only local files.
    pub tables: Option<Arc<dyn ObjectStoreRegistry>>,
    /// The address to listen on, at a free port; by default, loopback.
    pub bind: IpAddr,
    /// The host that the scheduler, clients and other executors reach it by; by default, `bind`.
    pub advertise: Option<String>,
    /// How many partitions it runs at once; by default, one for each core.
    pub threads: Option<NonZero<usize>>,
    /// The size of its memory pool in bytes; by default, 70% of the machine's memory.
    pub memory_limit: Option<usize>,
    /// By default, the one at [`Secret::default_path`].
    pub secret: Option<Secret>,
}

impl Executor {
    /// The default settings.
    pub fn new(engine: Engine, scheduler: Address) -> Self {
        let bind = Ipv4Addr::LOCALHOST.into();
        Self {
            engine,
            scheduler,
            tables: None,
            bind,
            advertise: None,
            threads: None,
            memory_limit: None,
            secret: None,
        }
    }

    /// Serves until it fails, or the process gets SIGINT or SIGTERM. It needs a multi-threaded runtime.
    ///
    /// What passes between stages is kept in a temporary folder that only this user can read, which it then removes.
    pub async fn run(self) -> Result<()> {
        let external_host = advertised(self.bind, self.advertise)?;
        let secret = Secret::or_default(self.secret)?;
        let mut scheduler = self.scheduler.reach(&secret).await?;
        let folder = private_folder()
            .map_err(|cause| exec_datafusion_err!("cannot make a temporary folder: {cause}"))?;
        let work_dir = folder.path().to_str().map(str::to_owned);
        let work_dir =
            work_dir.ok_or_else(|| config_datafusion_err!("the temporary folder's path is not UTF-8"))?;
        let pool = FairSpillPool::new(self.memory_limit.unwrap_or_else(default_memory_limit));
        let runtime = environment(self.tables.as_ref()).with_temp_file_path(&work_dir);
        let runtime = runtime.with_memory_pool(Arc::new(pool)).build_arc()?;

        let ((connections, address), running) = (listen(self.bind, 0).await?, Running::default());
        let rows = FlightServiceServer::new(BallistaFlightService::new(work_dir.clone()));
        let server = (secret.server()?)
            .add_service(rows.max_encoding_message_size(MESSAGE_BYTES))
            .add_service(ExecutorGrpcServer::new(running.clone()));
        let stopped = stop_signal()?;
        log::info!("executor listening on {address}, for the scheduler at {}", self.scheduler);

        let (blank, threads) =
            (blank_config(&secret), self.threads.map_or_else(std::thread::available_parallelism, Ok)?);
        let ports = ExecutorProcessConfig {
            external_host: Some(external_host),
            port: address.port(),
            grpc_port: address.port(),
            ..ExecutorProcessConfig::default()
        };
        let registration = structure_executor_metadata(&Arc::new(ports), threads.get() as u32);
        let codec = BallistaCodec::<LogicalPlanNode, ConfiguredMessage>::new(
            Arc::new(BallistaLogicalExtensionCodec::default()),
            physical_codec(&self.engine),
        );
        let tasks = ballista_executor::executor::Executor::new(
            registration.clone(),
            &work_dir,
            Arc::new(move |_| Ok(Arc::clone(&runtime))),
            Arc::new(move || blank.clone()),
            // Ballista's own list lacks the functions of arrays and maps.
            Arc::new((&SessionStateBuilder::new_with_default_features().build()).into()),
            Arc::new(LoggingMetricsCollector::default()),
            threads.get(),
            Arc::new(Stages::new(self.engine, running.clone())),
        );
        let (executor_id, poll_now) = (registration.id.clone(), Arc::new(Notify::new()));
        let _heartbeats = SpawnedTask::spawn(send_heartbeats(scheduler.clone(), registration));
        let _pace = SpawnedTask::spawn(pace_polls(running, Arc::clone(&poll_now)));
        // In a task of its own, because decoding a plan blocks while its models load.
        let polls =
            poll_loop(scheduler.clone(), Arc::new(tasks), codec, Some(poll_now), None, Default::default());
        tokio::select! {
            outcome = SpawnedTask::spawn(polls).join_unwind() => from_ballista(from_ballista(outcome)?),
            outcome = server.serve_with_incoming(connections) => from_ballista(outcome),
            () = stopped => {
                let farewell = ExecutorStoppedParams { executor_id, reason: "it was told to stop".to_owned() };
                // Without this, the scheduler finds out after its timeout.
                let _ = timeout(Duration::from_secs(HEARTBEAT_SECONDS), scheduler.executor_stopped(farewell)).await;
                Ok(())
            }
        }
    }
}

/// 70% of the memory of the machine, or of the container.
fn default_memory_limit() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(bytes / 10 * 7).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

/// Takes Ctrl-C and SIGTERM over, and ends at the first of them.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Asks for work often just after a task has ended, when the next stage is about to be ready, and then less often.
async fn pace_polls(running: Running, poll_now: Arc<Notify>) {
    let mut pause = LONGEST_PAUSE;
    loop {
        pause = match timeout(pause, running.next_end()).await {
            Ok(()) => SHORTEST_PAUSE,
            Err(_) => pause.mul_f32(1.25).min(LONGEST_PAUSE),
        };
        poll_now.notify_one();
    }
}

fn private_folder() -> std::io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("dfpredict-executor-").tempdir()
}

/// Polling for work shows that an executor is alive, but it pauses while all threads are busy or a model loads.
async fn send_heartbeats(mut scheduler: SchedulerClient, registration: ExecutorRegistration) {
    loop {
        tokio::time::sleep(Duration::from_secs(HEARTBEAT_SECONDS)).await;
        let (executor_id, metadata) = (registration.id.clone(), Some(registration.clone()));
        // The poll reports a scheduler that is gone.
        let _ = scheduler
            .heart_beat_from_executor(HeartBeatParams { executor_id, metadata, ..Default::default() })
            .await;
    }
}
