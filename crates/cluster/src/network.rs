//! Addresses and ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;

use crate::Secret;

/// How long a scheduler that is still starting is waited for.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// The largest message. A plan lists every file that it reads.
pub(crate) const MESSAGE_BYTES: usize = 256 << 20;

/// Where a scheduler listens, parsed from `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address keeps its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Address {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        let is_host = |host: &str| match host.strip_prefix('[') {
            Some(rest) => rest.ends_with(']'),
            None => !host.is_empty() && !host.contains([':', '/', '@', ' ']),
        };
        let parts =
            text.strip_prefix("df://").unwrap_or(text).rsplit_once(':').filter(|(host, _)| is_host(host));
        let address =
            parts.and_then(|(host, port)| Some(Self { host: host.to_owned(), port: port.parse().ok()? }));
        address.ok_or_else(|| {
            config_datafusion_err!("'{text}' is not a host and a port, such as localhost:50050")
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(crate) type SchedulerClient = SchedulerGrpcClient<Channel>;

impl Address {
    /// Connects to the scheduler there. Ballista's own errors name neither the address nor the cause.
    pub(crate) async fn reach(&self, secret: &Secret) -> Result<SchedulerClient> {
        let (deadline, authority) = (Instant::now() + PATIENCE, self.to_string());
        let unreachable =
            |cause: &dyn fmt::Display| exec_datafusion_err!("cannot reach a scheduler at {self}: {cause}");
        loop {
            match timeout_at(deadline, TcpStream::connect(&authority)).await {
                Ok(Ok(_)) => break,
                Ok(Err(_)) if Instant::now() + 2 * PAUSE < deadline => sleep(PAUSE).await,
                Ok(Err(cause)) => return Err(unreachable(&cause)),
                Err(_) => return Err(unreachable(&"it does not answer")),
            }
        }
        let endpoint = secret.endpoint(&authority).map_err(|cause| unreachable(&cause))?;
        let channel =
            timeout(PATIENCE, endpoint.connect()).await.map_err(|_| unreachable(&"it does not answer"))?;
        let channel = channel.map_err(|_| {
            exec_datafusion_err!(
                "{self} is not a scheduler with the secret in {}; copy the scheduler's secret there, \
                 or name the copy with --secret",
                secret.path().display()
            )
        })?;
        let client = SchedulerGrpcClient::new(channel);
        Ok(client.max_encoding_message_size(MESSAGE_BYTES).max_decoding_message_size(MESSAGE_BYTES))
    }
}

/// As it is written before a port.
fn host_of(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// The host that others reach a process by.
pub(crate) fn advertised(bind: IpAddr, chosen: Option<String>) -> Result<String> {
    chosen.or_else(|| (!bind.is_unspecified()).then(|| host_of(bind))).ok_or_else(|| {
        config_datafusion_err!(
            "other machines cannot connect to {bind}; give this machine's name to advertise"
        )
    })
}

/// The connections to a port, and its address. Port 0 is any free one.
pub(crate) async fn listen(address: IpAddr, port: u16) -> Result<(TcpIncoming, SocketAddr)> {
    let address = SocketAddr::new(address, port);
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|cause| exec_datafusion_err!("cannot listen on {address}: {cause}"))?;
    let address = listener.local_addr()?;
    Ok((TcpIncoming::from(listener).with_nodelay(Some(true)), address))
}
