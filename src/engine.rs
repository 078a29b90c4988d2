//! The state that outlives a query.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict_runtime::cuda::Gpu;
use datafusion_predict_runtime::placement::{Obtained, Store};
use datafusion_predict_runtime::{ModelCache, ModelSpec};

use crate::EngineBuilder;
use crate::devices::Devices;
use crate::error::InFunction;
use crate::remote::{Policy, Reach};
use crate::settings::{DEFAULT_MODEL_CACHE_BYTES, PredictOptions};
use crate::threads::off_thread;

/// Owns the loaded models and the memory held on GPUs.
///
/// Clones share one state, so contexts that are registered with the same engine load each model once. The state
/// is freed when the last clone, and the last context and plan that use it, are dropped.
#[derive(Clone)]
pub struct Engine {
    /// The models are shared. The stores that find them may be those of one context.
    cache: ModelCache,
    reach: Arc<Reach>,
    devices: Arc<Devices>,
}

impl Engine {
    /// An engine with nothing loaded. It touches no file and no GPU until a query needs one.
    ///
    /// It reads models from any path, and from the object stores that are registered with a context.
    pub fn new() -> Self {
        Self::builder().with_policy(Policy::default())
    }

    /// Sets up an engine that reads models from more places, or from fewer.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    pub(crate) fn from_parts(reach: Arc<Reach>, profiles: Store) -> Self {
        let cache = ModelCache::new(DEFAULT_MODEL_CACHE_BYTES).through(reach.locator(None));
        Self { cache, reach, devices: Arc::new(Devices::new(profiles)) }
    }

    /// Loads a model now, so that the first query does not wait for it. `model` is written as in SQL.
    ///
    /// Returns its version. A call with that `#version=` does not look at the file again while it is loaded.
    /// This blocks while the file is read.
    pub fn preload(&self, model: &str) -> Result<String> {
        let model = ModelSpec::parse(model).and_then(|spec| self.cache.current(&spec));
        Ok(model.executing("preload")?.version().to_owned())
    }

    /// As [`preload`](Self::preload), without blocking the runtime, which a registered store may depend on.
    pub async fn preload_async(&self, model: &str) -> Result<String> {
        let (spec, cache) = (ModelSpec::parse(model), self.cache.clone());
        let model = off_thread(move || cache.current(&spec?)).await;
        Ok(model.executing("preload")?.version().to_owned())
    }

    /// Drops a model from the cache, and says whether it was there. A path without options drops the file under
    /// any options. Queries that are using it keep it until they end.
    pub fn unload(&self, model: &str) -> Result<bool> {
        ModelSpec::parse(model).and_then(|spec| self.cache().unload(&spec)).executing("unload")
    }

    /// Returns the GPU memory that no query is using to the driver: idle buffers and cached weights.
    pub fn release_device_memory(&self) {
        self.devices().opened().iter().for_each(Gpu::release_idle);
    }

    /// Times the CPU and each GPU afresh, saves the profile, and returns a report on it for people to read.
    ///
    /// `predict.device = 'auto'` does this by itself when there is a GPU and no profile that fits the machine.
    /// This blocks for up to two seconds.
    pub fn calibrate(&self) -> Result<String> {
        self.devices().store().check_replaceable().executing("calibrate")?;
        let Obtained { profile, saved, .. } = self.devices().calibrate().executing("calibrate")?;
        let mut report = profile.to_string().trim_end().to_owned();
        if let Err(reason) = self.devices().usable(None) {
            report += &format!("\nNo GPU was measured: {reason}");
        }
        if let Some(path) = self.devices().store().path().filter(|_| saved) {
            report += &format!("\nSaved as {}", path.display());
        }
        Ok(report)
    }

    /// The same engine, which also finds models in these stores.
    pub(crate) fn with_stores(&self, stores: Arc<dyn ObjectStoreRegistry>) -> Self {
        Self { cache: self.cache.through(self.reach.locator(Some(stores))), ..self.clone() }
    }

    /// The stores that the program has switched on, for a session to read its tables from.
    pub(crate) fn table_stores(&self) -> Option<Arc<dyn ObjectStoreRegistry>> {
        self.reach.table_stores()
    }

    pub(crate) fn cache(&self) -> &ModelCache {
        &self.cache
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
        let (slots, limit) = (self.devices().usable(wanted)?, options.gpu_memory_limit.0);
        let slot = Arc::clone(&slots[partition % slots.len()]);
        match slot.if_open() {
            Some(gpu) => {
                gpu.set_memory_limit(limit);
                Ok(gpu)
            }
            None => off_thread(move || slot.open(limit)).await,
        }
    }

    /// Takes on the limits of the session that is about to use this engine.
    pub(crate) fn apply(&self, options: &PredictOptions) {
        self.cache().set_capacity(options.model_cache_size.0.unwrap_or(usize::MAX));
        self.devices().opened().iter().for_each(|gpu| gpu.set_memory_limit(options.gpu_memory_limit.0));
    }

    /// The same for all clones of one engine.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.devices).addr()
    }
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
