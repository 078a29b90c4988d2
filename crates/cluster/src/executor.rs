//! The process that runs tasks.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZero;
use std::sync::Arc;

use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict::Engine;

use crate::Address;
use crate::network::{advertised, host_of, listen};
use crate::session::{blank_config, environment, from_ballista, logical_codec, physical_codec};
use crate::stage::Stages;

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
    /// The address to listen on, at two free ports; by default, loopback.
    pub bind: IpAddr,
    /// The host that the scheduler, clients and other executors reach it by; by default, `bind`.
    pub advertise: Option<String>,
    /// How many partitions it runs at once; by default, one for each core.
    pub threads: Option<NonZero<usize>>,
    /// The size of its memory pool in bytes; by default, 70% of the machine's memory.
    pub memory_limit: Option<usize>,
}

impl Executor {
    /// The default settings.
    pub fn new(engine: Engine, scheduler: Address) -> Self {
        let bind = Ipv4Addr::LOCALHOST.into();
        Self { engine, scheduler, tables: None, bind, advertise: None, threads: None, memory_limit: None }
    }

    /// Serves until it fails, or the process gets SIGINT or SIGTERM. It needs a multi-threaded runtime.
    ///
    /// What passes between stages is kept in a temporary folder, which it then removes.
    pub async fn run(self) -> Result<()> {
        let external_host = advertised(self.bind, self.advertise)?;
        self.scheduler.reach().await?;
        let folder = tempfile::Builder::new().prefix("dfpredict-executor-").tempdir();
        let folder =
            folder.map_err(|cause| exec_datafusion_err!("cannot make a temporary folder: {cause}"))?;
        let work_dir = folder.path().to_str().map(str::to_owned);
        let work_dir =
            work_dir.ok_or_else(|| config_datafusion_err!("the temporary folder's path is not UTF-8"))?;
        let runtime = environment(self.tables.as_ref()).with_temp_file_path(&work_dir).build_arc()?;

        // Ballista takes numbers, and binds them itself.
        let ports = [listen(self.bind, 0).await?, listen(self.bind, 0).await?];
        let [data, control] = ports.map(|listener| listener.local_addr());
        let (data, control) = (data?, control?);
        log::info!("executor listening on {data} and {control}, for the scheduler at {}", self.scheduler);
        let config = ExecutorProcessConfig {
            bind_host: host_of(self.bind),
            external_host: Some(external_host),
            port: data.port(),
            grpc_port: control.port(),
            scheduler_host: self.scheduler.host,
            scheduler_port: self.scheduler.port,
            vcores: self.threads.map_or(0, NonZero::get),
            memory_pool_size: self.memory_limit.map(|bytes| bytes as u64),
            work_dir: Some(work_dir),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            // Its own list lacks the functions of arrays and maps.
            override_function_registry: Some(Arc::new((&default_session_builder(blank_config())?).into())),
            override_config_producer: Some(Arc::new(blank_config)),
            override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
            override_logical_codec: Some(logical_codec(&self.engine)),
            override_physical_codec: Some(physical_codec(&self.engine)),
            override_execution_engine: Some(Arc::new(Stages::new(self.engine))),
            ..ExecutorProcessConfig::default()
        };
        from_ballista(start_executor_process(Arc::new(config)).await)
    }
}
