//! The process that plans queries and hands their tasks to executors.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::BALLISTA_ADAPTIVE_PLANNER_ENABLED;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::prelude::SessionConfig;
use datafusion_predict::Engine;
use datafusion_predict::proto::install_unplaced;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use crate::executor::HEARTBEAT_SECONDS;
use crate::network::{advertised, listen};
use crate::session::{blank_config, environment, from_ballista, logical_codec, physical_codec};

/// A scheduler's settings.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scheduler {
    /// Loads the models that queries are planned with.
    pub engine: Engine,
    /// The stores that tables are read from; by default, only local files.
    pub tables: Option<Arc<dyn ObjectStoreRegistry>>,
    /// The address to listen on; by default, loopback.
    pub bind: IpAddr,
    /// The host that executors reach it by; by default, `bind`.
    pub advertise: Option<String>,
    /// 50050 by default. 0 is any free port, which is logged.
    pub port: u16,
    /// How long an executor may be silent before its tasks go to others; by default, 30 seconds.
    pub executor_timeout: Duration,
}

impl Scheduler {
    /// The default settings.
    pub fn new(engine: Engine) -> Self {
        let (bind, executor_timeout) = (Ipv4Addr::LOCALHOST.into(), Duration::from_secs(30));
        Self { engine, tables: None, bind, advertise: None, port: 50050, executor_timeout }
    }

    /// Serves until it fails or is dropped.
    pub async fn run(self) -> Result<()> {
        let external_host = advertised(self.bind, self.advertise)?;
        let listener = listen(self.bind, self.port).await?;
        let address = listener.local_addr()?;
        let (engine, runtime) = (self.engine.clone(), environment(self.tables.as_ref()).build_arc()?);
        let session = move |config: SessionConfig| {
            // The adaptive planner has physical rules of its own, and would drop ours.
            let config = config.set_bool(BALLISTA_ADAPTIVE_PLANNER_ENABLED, false);
            let builder = SessionStateBuilder::new_from_existing(default_session_builder(config)?);
            Ok(install_unplaced(&engine, builder.with_runtime_env(Arc::clone(&runtime))).build())
        };
        let timeout = self.executor_timeout.as_secs().max(3 * HEARTBEAT_SECONDS);
        let config = Arc::new(SchedulerConfig {
            external_host,
            bind_host: address.ip().to_string(),
            bind_port: address.port(),
            task_distribution: TaskDistributionPolicy::RoundRobin,
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
            override_config_producer: Some(Arc::new(blank_config)),
            override_session_builder: Some(Arc::new(session)),
            override_logical_codec: Some(logical_codec(&self.engine)),
            override_physical_codec: Some(physical_codec(&self.engine)),
            ..SchedulerConfig::default()
        });
        let cluster = from_ballista(BallistaCluster::new_from_config(&config).await)?;
        let server =
            from_ballista(create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config).await)?;
        log::info!("scheduler listening on {address}");
        from_ballista(start_grpc_service_with_listener(listener, server).await)
    }
}
