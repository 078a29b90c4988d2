//! The key that a cluster's processes share.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::extension::EndpointOverrideFn;
use ballista_core::utils::{GrpcServerConfig, create_grpc_server};
use datafusion::common::{config_datafusion_err, exec_datafusion_err};
use datafusion::error::Result;
use tempfile::NamedTempFile;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

/// The first line of the file, which has its format's version. A private key and its certificate follow, as PEM.
const HEADING: &str = "datafusion-predict cluster secret, version 1";
/// The name in the certificate. Every process presents the same certificate, and trusts no other.
const NAME: &str = "cluster.datafusion-predict.invalid";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// A cluster's private key, which every process of the cluster must hold. It is never sent.
#[derive(Clone)]
pub struct Secret {
    path: PathBuf,
    pem: Arc<str>,
}

impl Secret {
    /// `datafusion-predict/cluster-secret` in the user's configuration folder.
    pub fn default_path() -> Result<PathBuf> {
        let folder = dirs::config_dir().map(|folder| folder.join("datafusion-predict"));
        let folder = folder
            .ok_or_else(|| config_datafusion_err!("this user has no home folder; name the secret's file"))?;
        Ok(folder.join("cluster-secret"))
    }

    /// Reads the file. If there is none, it first makes one with a new key, which only its owner can read.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let unusable =
            |cause| config_datafusion_err!("cannot use {} as the cluster's secret: {cause}", path.display());
        let pem = match read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => create(&path).and_then(|()| read(&path)),
            outcome => outcome,
        };
        let secret =
            Self { path: path.clone(), pem: pem.map_err(|cause| unusable(cause.to_string()))?.into() };
        secret.server().map_err(|_| unusable("its key or its certificate is damaged".to_owned()))?;
        Ok(secret)
    }

    /// `chosen`, or else the secret at the default path.
    pub(crate) fn or_default(chosen: Option<Self>) -> Result<Self> {
        chosen.map_or_else(|| Self::open(Self::default_path()?), Ok)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A server that accepts only holders of the secret.
    pub(crate) fn server(&self) -> Result<Server> {
        let tls = ServerTlsConfig::new()
            .identity(self.identity())
            .client_ca_root(Certificate::from_pem(&*self.pem));
        let server =
            create_grpc_server(&GrpcServerConfig::default()).tls_config(tls.timeout(CONNECT_TIMEOUT));
        server.map_err(|cause| exec_datafusion_err!("cannot set up encryption: {cause}"))
    }

    /// The way to `authority`, a host and a port, which accepts only a holder of the secret there.
    pub(crate) fn endpoint(&self, authority: &str) -> Result<Endpoint, tonic::transport::Error> {
        let tls = ClientTlsConfig::new().domain_name(NAME).identity(self.identity());
        Endpoint::from_shared(format!("https://{authority}"))?
            .tls_config(tls.ca_certificate(Certificate::from_pem(&*self.pem)))
            .map(|endpoint| {
                let endpoint =
                    endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEP_ALIVE);
                endpoint.http2_adaptive_window(true)
            })
    }

    /// Replaces each endpoint that Ballista makes. It writes most as `http://`, and an endpoint's scheme is fixed.
    pub(crate) fn for_ballista(&self) -> EndpointOverrideFn {
        let secret = self.clone();
        Arc::new(move |plain: Endpoint| {
            Ok(secret.endpoint(plain.uri().authority().map_or("", |at| at.as_str()))?)
        })
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&*self.pem, &*self.pem)
    }
}

fn read(path: &Path) -> io::Result<String> {
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&found) & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "other users have access to it; run: chmod 600 '{}'",
            path.display()
        )));
    }
    let text = io::read_to_string(File::open(path)?)?;
    match text.lines().next() {
        Some(HEADING) => Ok(text),
        _ => Err(io::Error::other(format!(
            "it does not start with '{HEADING}'; name a file that does not exist to make one"
        ))),
    }
}

/// Of processes that start together, the first one's file stays.
fn create(path: &Path) -> io::Result<()> {
    let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(io::Error::other)?;
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    // Made with mode 0600.
    let mut file = NamedTempFile::new_in(folder)?;
    write!(file, "{HEADING}\n{}{}", made.signing_key.serialize_pem(), made.cert.pem())?;
    match file.persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// Without the key.
impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("path", &self.path).finish_non_exhaustive()
    }
}
