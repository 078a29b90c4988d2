//! The state that outlives a query.

use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict_runtime::gpu::Gpu;
use datafusion_predict_runtime::placement::{Obtained, Store};
use datafusion_predict_runtime::{ErrorKind, ModelCache, ModelSpec};

use crate::devices::Devices;
use crate::error::{InFunction, Problem, refuse};
use crate::index_cache::IndexCache;
use crate::remote::{Locator, REGISTERED_SCHEME, Reader};
use crate::settings::{FixedSizes, PredictOptions};
use crate::threads::off_thread;

/// Owns the loaded models and indexes, and the memory held on GPUs.
///
/// Clones share one state, so contexts that are registered with the same engine load each model once. A context is
/// served only the models that it could read itself. The state is freed when the last clone, and the last context and
/// plan that use it, are dropped.
#[derive(Clone)]
pub struct Engine {
    /// The models are shared. It finds them by `locator`, which may be that of one context.
    cache: ModelCache,
    locator: Arc<Locator>,
    devices: Arc<Devices>,
    indexes: Arc<IndexCache>,
    sizes: FixedSizes,
}

impl Engine {
    pub(crate) fn from_parts(
        cache: ModelCache,
        locator: Locator,
        profiles: Store,
        sizes: FixedSizes,
    ) -> Self {
        let (locator, devices) = (Arc::new(locator), Arc::new(Devices::new(profiles)));
        Self {
            cache: cache.through(Arc::clone(&locator) as _),
            locator,
            devices,
            indexes: Arc::default(),
            sizes,
        }
    }

    /// The same engine, which reads only those of its models that are under these folders and URL prefixes.
    ///
    /// [Register](Self::register) it with a context to confine that context alone.
    pub fn confined_to(&self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let policy = self.locator.policy.confined_to(&Vec::from_iter(prefixes.into_iter().map(Into::into)));
        let policy = policy
            .map_err(|cause| DataFusionError::Configuration(format!("cannot confine models: {cause}")))?;
        Ok(self.through(Locator { policy: Arc::new(policy), ..Locator::clone(&self.locator) }))
    }

    /// Makes the content of a model file the model `registered://name`, in place of any other.
    ///
    /// Every context sees it, unless this engine is from [`for_context`](Self::for_context). This blocks while the model
    /// is loaded, and changes nothing if that fails.
    ///
    /// Options after the name, as in `churn#labels=stays,leaves`, apply to each query that does not give its own.
    pub fn register_model(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<()> {
        let register = || {
            let (mut spec, registered) = (registered_spec(name)?, self.locator.registered());
            let model = registered.prepare(&spec, bytes.into().into())?;
            let has_options = spec.name() != spec.location;
            spec = ModelSpec::parse(&spec.location)?;
            match self.cache.through(Arc::new(model.clone())).current(&spec) {
                // A query may give the options that it lacks.
                Err(error) if has_options || error.kind() != ErrorKind::Options => {
                    return Err(Problem::from(error));
                }
                _ => registered.insert(model),
            }
            Ok(())
        };
        register().in_function("register_model")
    }

    /// Forgets a model from [`register_model`](Self::register_model), and says whether it was there.
    pub fn unregister_model(&self, name: &str) -> Result<bool> {
        let forget = || {
            let spec = ModelSpec::parse(&registered_spec(name)?.location)?;
            let Some(model) = self.locator.registered().remove(&spec.location)? else { return Ok(false) };
            self.cache.through(Arc::new(model)).unload(&spec)?;
            Ok::<_, Problem>(true)
        };
        forget().in_function("unregister_model")
    }

    /// Loads a model now, so that the first query does not wait for it. `model` is written as in SQL.
    ///
    /// Returns its version. A call with that `#version=` does not look at the file again while it is loaded.
    /// This blocks while the file is read.
    pub fn preload(&self, model: &str) -> Result<String> {
        let model = ModelSpec::parse(model).and_then(|spec| self.cache.current(&spec));
        Ok(model.in_function("preload")?.version().to_owned())
    }

    /// As [`preload`](Self::preload), without blocking the runtime, which a registered store may depend on.
    pub async fn preload_async(&self, model: &str) -> Result<String> {
        let (spec, cache) = (ModelSpec::parse(model), self.cache.clone());
        let model = off_thread(move || cache.current(&spec?)).await;
        Ok(model.in_function("preload")?.version().to_owned())
    }

    /// Drops a model from the cache, and says whether it was there. A path without options drops the file under
    /// any options. Queries that are using it keep it until they end.
    pub fn unload(&self, model: &str) -> Result<bool> {
        ModelSpec::parse(model).and_then(|spec| self.cache().unload(&spec)).in_function("unload")
    }

    /// Returns the GPU memory that no query is using to the driver: idle buffers, and cached weights and tables.
    pub fn release_device_memory(&self) {
        self.devices().opened().iter().for_each(Gpu::release_idle);
    }

    /// Times the CPU and each GPU afresh, saves the profile, and returns a report on it for people to read.
    ///
    /// `predict.device = 'auto'` does this by itself when there is a GPU and no profile that fits the machine.
    /// This blocks for up to two seconds.
    pub fn calibrate(&self) -> Result<String> {
        self.devices().store().check_replaceable().in_function("calibrate")?;
        let Obtained { profile, saved, .. } = self.devices().calibrate().in_function("calibrate")?;
        let mut report = profile.to_string().trim_end().to_owned();
        if let Err(reason) = self.devices().usable(None) {
            report += &format!("\nNo GPU was measured: {reason}");
        }
        if let Some(path) = self.devices().store().path().filter(|_| saved) {
            report += &format!("\nSaved as {}", path.display());
        }
        Ok(report)
    }

    /// The engine for a new context that has these stores.
    pub(crate) fn in_new_context(&self, stores: Arc<dyn ObjectStoreRegistry>) -> Self {
        self.through(self.locator.in_context(stores))
    }

    /// The engine for a bare function, which must not reach the stores of a context that it was not given.
    pub(crate) fn in_bare_function(&self) -> Self {
        match self.locator.reader {
            Reader::Program => {
                self.through(Locator { reader: Reader::Function, ..Locator::clone(&self.locator) })
            }
            _ => self.clone(),
        }
    }

    pub(crate) fn shares_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.devices, &other.devices)
    }

    fn through(&self, locator: Locator) -> Self {
        let locator = Arc::new(locator);
        Self { cache: self.cache.through(Arc::clone(&locator) as _), locator, ..self.clone() }
    }

    pub(crate) fn sizes(&self) -> FixedSizes {
        self.sizes
    }

    /// The most memory to take on each GPU.
    pub(crate) fn gpu_memory_limit(&self, options: &PredictOptions) -> Option<usize> {
        self.sizes.gpu_memory.or(options.gpu_memory_limit.0)
    }

    /// The stores that the program has switched on, for a session to read its tables from.
    pub(crate) fn table_stores(&self) -> Option<Arc<dyn ObjectStoreRegistry>> {
        self.locator.reach.table_stores()
    }

    pub(crate) fn cache(&self) -> &ModelCache {
        &self.cache
    }

    pub(crate) fn indexes(&self) -> &Arc<IndexCache> {
        &self.indexes
    }

    pub(crate) fn devices(&self) -> &Devices {
        &self.devices
    }

    /// The GPU for one partition: the one that is wanted, or else each in turn.
    pub(crate) async fn open_gpu(
        &self,
        wanted: Option<usize>,
        partition: usize,
        options: &PredictOptions,
    ) -> datafusion_predict_runtime::Result<Gpu> {
        let (slots, limit) = (self.devices().usable(wanted)?, self.gpu_memory_limit(options));
        let slot = Arc::clone(&slots[partition % slots.len()]);
        match slot.if_open() {
            Some(gpu) => {
                gpu.set_memory_limit(limit);
                Ok(gpu)
            }
            None => off_thread(move || slot.open(limit)).await,
        }
    }

    /// Takes on the limits of the session that is about to use this engine, unless the program has fixed them.
    pub(crate) fn apply(&self, options: &PredictOptions) {
        self.cache()
            .set_capacity(self.sizes.model_cache.or(options.model_cache_size.0).unwrap_or(usize::MAX));
        self.devices().opened().iter().for_each(|gpu| gpu.set_memory_limit(self.gpu_memory_limit(options)));
    }

    /// The same for clones that find the same models.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.locator).addr()
    }
}

fn registered_spec(written: &str) -> Result<ModelSpec, Problem> {
    let name = written.split_once('#').map_or(written, |(name, _)| name);
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./".contains(letter);
    if !name.split('/').all(|part| part.starts_with(char::is_alphanumeric)) || !name.chars().all(is_plain) {
        refuse!(
            Options,
            "'{name}' is not a name; use letters, digits and - _ . /, with a letter or a digit first and after each /"
        );
    }
    let spec = ModelSpec::parse(&format!("{REGISTERED_SCHEME}://{written}"))?;
    if spec.to_string() != spec.name() {
        refuse!(
            Options,
            "device, precision, task, prompt and version belong to a query, and not to the registered model"
        );
    }
    Ok(spec)
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
