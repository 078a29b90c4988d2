//! The process that divides plans into tasks and hands them to executors.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict::Engine;
use datafusion_proto::protobuf::LogicalPlanNode;

use crate::Secret;
use crate::executor::HEARTBEAT_SECONDS;
use crate::network::{MESSAGE_BYTES, advertised, listen};
use crate::sealed::SealingMessage;
use crate::session::{blank_config, environment, from_ballista, physical_codec};

/// A scheduler's settings.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scheduler {
    /// Loads the models that plans name, within its confinement.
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
    /// By default, the one at [`Secret::default_path`].
    pub secret: Option<Secret>,
}

impl Scheduler {
    /// The default settings.
    pub fn new(engine: Engine) -> Self {
        let (bind, executor_timeout) = (Ipv4Addr::LOCALHOST.into(), Duration::from_secs(30));
        Self { engine, tables: None, bind, advertise: None, port: 50050, executor_timeout, secret: None }
    }

    /// Serves until it fails or is dropped.
    pub async fn run(self) -> Result<()> {
        let external_host = advertised(self.bind, self.advertise)?;
        let secret = Secret::or_default(self.secret)?;
        let (connections, address) = listen(self.bind, self.port).await?;
        let (blank, runtime) = (blank_config(&secret), environment(self.tables.as_ref()).build_arc()?);
        let session = move |config| {
            let builder = SessionStateBuilder::new_with_default_features().with_config(config);
            Ok(builder.with_runtime_env(Arc::clone(&runtime)).build())
        };
        let timeout = self.executor_timeout.as_secs().max(3 * HEARTBEAT_SECONDS);
        let config = Arc::new(SchedulerConfig {
            external_host,
            bind_host: address.ip().to_string(),
            bind_port: address.port(),
            // To be given tasks, an executor would have to run a server of Ballista's own, which anyone may call.
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
            override_config_producer: Some(Arc::new(move || blank.clone())),
            override_session_builder: Some(Arc::new(session)),
            override_create_grpc_client_endpoint: Some(secret.for_ballista()),
            override_physical_codec: Some(physical_codec(&self.engine)),
            ..SchedulerConfig::default()
        });
        let cluster = from_ballista(BallistaCluster::new_from_config(&config).await)?;
        let server =
            from_ballista(create_scheduler::<LogicalPlanNode, SealingMessage>(cluster, config).await)?;
        log::info!("scheduler listening on {address}");
        let service = SchedulerGrpcServer::new(server);
        let service =
            service.max_encoding_message_size(MESSAGE_BYTES).max_decoding_message_size(MESSAGE_BYTES);
        from_ballista(secret.server()?.add_service(service).serve_with_incoming(connections).await)
    }
}
