//! The stores that a program can switch on: S3, Google Cloud Storage, Azure, HTTPS, the hub and MLflow.

mod clouds;
mod connector;
mod redirects;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use url::Url;

pub(super) use self::clouds::is_true;
pub(super) use self::connector::SILENCE;
use super::hub::Hub;
use super::mlflow::Client as Mlflow;

/// Opens `s3://`, `gs://`, `az://`, `https://` and `hf://` URLs, and MLflow's `models:/` and `runs:/`, as they are first used.
///
/// Give it to [`EngineBuilder::stores`](crate::EngineBuilder::stores) for models. It is also an
/// [`ObjectStoreRegistry`], so a context can read tables from the same stores:
///
/// ```
/// use std::sync::Arc;
///
/// use datafusion::execution::runtime_env::RuntimeEnvBuilder;
/// use datafusion::prelude::{SessionConfig, SessionContext};
/// use datafusion_predict::{Engine, Stores};
///
/// let stores = Stores::from_env();
/// let tables = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(stores.clone()));
/// let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), tables.build_arc()?);
/// Engine::builder().stores(stores).build()?.register(&ctx)?;
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Clone)]
pub struct Stores {
    variables: Arc<Variables>,
    instance_credentials: bool,
    registered: Arc<DefaultObjectStoreRegistry>,
    /// Those that the variables describe. Every session of an engine has the same, and so shares its models.
    opened: Arc<DefaultObjectStoreRegistry>,
    hub: Arc<Hub>,
    mlflow: Arc<Mlflow>,
}

/// None is empty: shells and CI systems often set a variable to nothing instead of removing it.
pub(super) type Variables = BTreeMap<String, String>;

impl Stores {
    /// Takes credentials, endpoints and the hub's cache from the process's environment.
    pub fn from_env() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::from_variables(std::env::vars_os().filter_map(text))
    }

    /// Takes them from `variables`, named as in the environment: `AWS_ACCESS_KEY_ID`, `HF_HOME` and so on.
    pub fn from_variables(
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let mut variables: Variables =
            variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        variables.retain(|_, value| !value.is_empty());
        let (hub, mlflow) = (Arc::new(Hub::new(&variables)), Arc::new(Mlflow::new(&variables)));
        let (registered, opened) = Default::default();
        Self { variables: Arc::new(variables), instance_credentials: false, registered, opened, hub, mlflow }
    }

    /// Whether a cloud with no credentials in the variables asks the machine's or the container's metadata service
    /// for them. By default it does not, and its requests go unsigned.
    #[must_use]
    pub fn with_instance_credentials(self, instance_credentials: bool) -> Self {
        Self { instance_credentials, opened: Arc::default(), ..self }
    }

    /// With the same settings and hub, and no store registered.
    pub(super) fn separate(&self) -> Self {
        Self { registered: Arc::default(), ..self.clone() }
    }

    pub(super) fn hub(&self) -> Arc<Hub> {
        Arc::clone(&self.hub)
    }

    pub(super) fn mlflow(&self) -> Arc<Mlflow> {
        Arc::clone(&self.mlflow)
    }

    pub(super) fn open(&self, url: &Url) -> datafusion_predict_runtime::Result<Arc<dyn ObjectStore>> {
        if let Ok(store) = self.registered.get_store(url).or_else(|_| self.opened.get_store(url)) {
            return Ok(store);
        }
        let store = clouds::open(url, &self.variables, self.instance_credentials)?;
        self.opened.register_store(url, Arc::clone(&store));
        Ok(store)
    }
}

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.registered.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.registered.deregister_store(url).or_else(|_| self.opened.deregister_store(url))
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let root = || format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default());
        self.open(url).map_err(|cause| DataFusionError::Plan(format!("{}: {cause}", root())))
    }
}

/// Without the variables, which hold secrets.
impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}
