//! The process that runs tasks.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpcServer;
use ballista_core::serde::protobuf::{ExecutorRegistration, HeartBeatParams};
use ballista_executor::executor_process::{
    ExecutorProcessConfig, start_executor_process, structure_executor_metadata,
};
use ballista_executor::flight_service::BallistaFlightService;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict::Engine;
use tempfile::TempDir;

use crate::control::Running;
use crate::network::{MESSAGE_BYTES, SchedulerClient, advertised, host_of, listen};
use crate::session::{blank_config, environment, from_ballista, physical_codec};
use crate::stage::Stages;
use crate::{Address, Secret};

pub(crate) const HEARTBEAT_SECONDS: u64 = 1;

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
        let scheduler = self.scheduler.reach(&secret).await?;
        let folder = private_folder()
            .map_err(|cause| exec_datafusion_err!("cannot make a temporary folder: {cause}"))?;
        let work_dir = folder.path().to_str().map(str::to_owned);
        let work_dir =
            work_dir.ok_or_else(|| config_datafusion_err!("the temporary folder's path is not UTF-8"))?;
        let runtime = environment(self.tables.as_ref()).with_temp_file_path(&work_dir).build_arc()?;

        let ((connections, address), running) = (listen(self.bind, 0).await?, Running::default());
        let rows = FlightServiceServer::new(BallistaFlightService::new(work_dir.clone()));
        let server = (secret.server()?)
            .add_service(rows.max_encoding_message_size(MESSAGE_BYTES))
            .add_service(ExecutorGrpcServer::new(running.clone()));
        log::info!("executor listening on {address}, for the scheduler at {}", self.scheduler);

        let (blank, threads) =
            (blank_config(&secret), self.threads.map_or_else(std::thread::available_parallelism, Ok)?);
        let config = Arc::new(ExecutorProcessConfig {
            bind_host: host_of(self.bind),
            external_host: Some(external_host),
            port: address.port(),
            grpc_port: address.port(),
            scheduler_host: self.scheduler.host,
            scheduler_port: self.scheduler.port,
            task_scheduling_policy: TaskSchedulingPolicy::PullStaged,
            vcores: threads.get(),
            memory_pool_size: self.memory_limit.map(|bytes| bytes as u64),
            work_dir: Some(work_dir),
            grpc_max_decoding_message_size: MESSAGE_BYTES as u32,
            // Its own list lacks the functions of arrays and maps.
            override_function_registry: Some(Arc::new(
                (&SessionStateBuilder::new_with_default_features().build()).into(),
            )),
            override_config_producer: Some(Arc::new(move || blank.clone())),
            override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
            override_physical_codec: Some(physical_codec(&self.engine)),
            override_execution_engine: Some(Arc::new(Stages::new(self.engine, running))),
            override_create_grpc_client_endpoint: Some(secret.for_ballista()),
            // The server above takes the place of Ballista's, which would let anyone in.
            override_arrow_flight_service: Some(Arc::new(|_, _, _, _| tokio::spawn(async { Ok(()) }))),
            ..ExecutorProcessConfig::default()
        });
        let registration = structure_executor_metadata(&config, threads.get() as u32);
        let _heartbeats = SpawnedTask::spawn(send_heartbeats(scheduler, registration));
        tokio::select! {
            outcome = start_executor_process(config) => from_ballista(outcome),
            outcome = server.serve_with_incoming(connections) => from_ballista(outcome),
        }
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
