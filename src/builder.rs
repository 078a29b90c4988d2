//! The choices that belong to the program, and that SQL cannot change.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use datafusion_predict_runtime::placement::Store;

#[cfg(feature = "stores")]
use crate::Stores;
use crate::remote::{Io, Observer, Policy, Reach};
use crate::{Download, Engine};

const STORE_TIMEOUT: Duration = Duration::from_secs(60);

/// Sets up an [`Engine`].
///
/// ```
/// use datafusion_predict::Engine;
///
/// let engine = Engine::builder().confine_to(["models", "s3://team/models"]).build()?;
/// engine.preload("models/iris.safetensors")?;
/// assert!(engine.preload("Cargo.toml").unwrap_err().to_string().contains("confined"));
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct EngineBuilder {
    profile_path: Option<PathBuf>,
    prefixes: Option<Vec<String>>,
    #[cfg(feature = "stores")]
    stores: Option<Stores>,
    store_timeout: Option<Duration>,
    observer: Option<Observer>,
}

impl EngineBuilder {
    /// Keeps the machine's timings in the file at `path` instead of the user's cache folder.
    pub fn profile_path(self, path: impl Into<PathBuf>) -> Self {
        Self { profile_path: Some(path.into()), ..self }
    }

    /// Reads models only from these folders and URL prefixes, and from those of earlier calls.
    ///
    /// A file counts as where its symbolic links lead, and a path with `..` is refused. Tables are not confined.
    pub fn confine_to(mut self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.prefixes.get_or_insert_default().extend(prefixes.into_iter().map(Into::into));
        self
    }

    /// Switches on the hub, and a store for each URL that has none registered with the context.
    ///
    /// Whoever writes SQL can then make this process send requests to any server, unless models are
    /// [confined](Self::confine_to).
    #[cfg(feature = "stores")]
    pub fn stores(self, stores: Stores) -> Self {
        Self { stores: Some(stores), ..self }
    }

    /// How long an object store may take over an answer, or over the next piece of a download, its own retries
    /// included. The default is a minute.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { store_timeout: Some(timeout), ..self }
    }

    /// Calls `observer` as each piece of a model arrives, on any thread. It must not block.
    pub fn on_download(self, observer: impl Fn(Download) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// The engine, with nothing loaded. It fails if a prefix is neither a URL nor a folder.
    pub fn build(self) -> Result<Engine> {
        let policy = self.prefixes.as_deref().map(Policy::confined_to).transpose();
        let policy = policy
            .map_err(|cause| DataFusionError::Configuration(format!("cannot confine models: {cause}")))?;
        Ok(self.with_policy(policy.unwrap_or_default()))
    }

    pub(crate) fn with_policy(self, policy: Policy) -> Engine {
        let io = Io::new(self.store_timeout.unwrap_or(STORE_TIMEOUT), self.observer);
        let profiles = self.profile_path.map_or_else(Store::in_user_cache, Store::at);
        let reach = Reach::new(policy, io);
        #[cfg(feature = "stores")]
        let reach = reach.with_stores(self.stores);
        Engine::from_parts(Arc::new(reach), profiles)
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder").field("prefixes", &self.prefixes).finish_non_exhaustive()
    }
}
