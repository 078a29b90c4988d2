//! Addresses and ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};

/// How long a scheduler that is still starting is waited for.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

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

impl Address {
    /// Waits until something listens there. Ballista's own errors name neither the address nor the cause.
    pub(crate) async fn reach(&self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let cause = loop {
            match timeout_at(deadline, TcpStream::connect(self.to_string())).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(_)) if Instant::now() + 2 * PAUSE < deadline => sleep(PAUSE).await,
                Ok(Err(cause)) => break cause.to_string(),
                Err(_) => break "it does not answer".to_owned(),
            }
        };
        Err(exec_datafusion_err!("cannot reach a scheduler at {self}: {cause}"))
    }
}

/// As it is written before a port.
pub(crate) fn host_of(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// The host that others reach a process by.
pub(crate) fn advertised(bind: IpAddr, chosen: Option<String>) -> Result<String> {
    if !bind.is_loopback() {
        log::warn!(
            "listening on {bind} with no authentication: whoever reaches it can read and write this user's files"
        );
    }
    chosen.or_else(|| (!bind.is_unspecified()).then(|| host_of(bind))).ok_or_else(|| {
        config_datafusion_err!(
            "other machines cannot connect to {bind}; give this machine's name to advertise"
        )
    })
}

/// Port 0 is any free one.
pub(crate) async fn listen(address: IpAddr, port: u16) -> Result<TcpListener> {
    let address = SocketAddr::new(address, port);
    TcpListener::bind(address)
        .await
        .map_err(|cause| exec_datafusion_err!("cannot listen on {address}: {cause}"))
}
