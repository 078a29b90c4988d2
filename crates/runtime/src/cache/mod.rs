//! Keeps loaded models, within a bound in bytes.
//!
//! The cache hands out `Arc<Model>`, so eviction never takes a version from a query that holds it. Its lock
//! guards only bookkeeping: files are read outside it, by one of the threads that want the same model.

mod file;
mod side;
mod state;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::file::Stamp;
use self::state::State;
use crate::error::{bail, error};
use crate::{Model, ModelSpec, Options, Result, Signature};

/// Loaded models, shared by any number of threads.
pub struct ModelCache {
    state: Mutex<State>,
}

/// One model that the cache holds.
#[derive(Clone, Debug)]
pub struct CachedModel {
    /// The loaded version.
    pub model: Arc<Model>,
    /// How often a version of it has been loaded.
    pub loads: u64,
    /// The rows that all its versions have scored.
    pub rows_scored: u64,
}

/// One file read with different options is different models.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    path: PathBuf,
    options: Options,
}

/// A load in progress. Threads that want the same model wait on it and share its result.
type Flight = Arc<OnceLock<Result<Arc<Model>>>>;

impl ModelCache {
    /// An empty cache that holds up to `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self { state: Mutex::new(State::new(capacity)) }
    }

    /// Changes the bound, evicting the least recently used models to meet it.
    pub fn set_capacity(&self, capacity: usize) {
        self.state.lock().set_capacity(capacity);
    }

    /// The version that the file holds now, or the one that `spec` asks for.
    pub fn current(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        self.find(spec).map_err(|error| error.about(&spec.location))
    }

    /// The signature of [`current`](Self::current). It outlives eviction, so asking often costs no loads.
    pub fn current_signature(&self, spec: &ModelSpec) -> Result<Arc<Signature>> {
        let known = Key::of(spec).ok().filter(|_| spec.version.is_none()).and_then(|key| {
            let stamp = self.stamp(&key).ok()?;
            self.state.lock().signature(&key, stamp)
        });
        known.map_or_else(|| Ok(Arc::clone(self.current(spec)?.signature())), Ok)
    }

    /// The version that the first such call loaded, whatever has become of the file. It is exempt from eviction
    /// and stays until it is [unloaded](Self::unload).
    pub fn kept(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        let key = Key::of(spec)?;
        let wanted =
            |model: &Arc<Model>| spec.version.as_deref().is_none_or(|version| version == model.version());
        if let Some(model) = self.state.lock().kept(&key).filter(wanted) {
            return Ok(model);
        }
        let model = self.current(spec)?;
        Ok(Some(self.state.lock().keep(key, &model)).filter(wanted).unwrap_or(model))
    }

    /// Drops the model that `spec` names; without options, the file under any options. Says if there was one.
    pub fn unload(&self, spec: &ModelSpec) -> Result<bool> {
        let key = Key::of(spec)?;
        let any_options = key.options == Options::default();
        Ok(self
            .state
            .lock()
            .unload(|other| other.path == key.path && (any_options || other.options == key.options)))
    }

    /// The models held, by name.
    pub fn models(&self) -> Vec<CachedModel> {
        let mut models = self.state.lock().models();
        models.sort_by(|a, b| a.model.name().cmp(b.model.name()));
        models
    }

    /// The stamp of the file, and of the side files that it had when it was last read.
    fn stamp(&self, key: &Key) -> Result<Stamp> {
        let side_paths = self.state.lock().side_paths(key);
        Stamp::of(&key.path, &side_paths)
    }

    fn find(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        let key = Key::of(spec)?;
        if let Some(model) = spec.version.as_ref().and_then(|version| self.state.lock().alive(&key, version))
        {
            return Ok(model);
        }
        let stamp = self.stamp(&key)?;
        let fresh = self.state.lock().fresh_or_flight(&key, stamp);
        let model = match fresh {
            Ok(model) => model,
            Err(flight) => {
                let load = || {
                    let loaded = self.load(spec, &key);
                    self.state.lock().land(&key, &flight);
                    loaded
                };
                flight.get_or_init(load).clone()?
            }
        };
        match &spec.version {
            Some(version) if version != model.version() => {
                bail!(
                    Io,
                    "version {version} was asked for, but the file now holds version {}",
                    model.version()
                )
            }
            _ => Ok(model),
        }
    }

    fn load(&self, spec: &ModelSpec, key: &Key) -> Result<Arc<Model>> {
        let file::Contents { bytes, side_files, side_paths, version, stamp } =
            file::read(&key.path, &key.options)?;
        let (unchanged, rows_scored) = {
            let mut state = self.state.lock();
            (state.alive(key, &version), state.rows_scored(key))
        };
        let model = match unchanged {
            Some(model) => model,
            None => Arc::new(Model::load(spec, version, bytes, side_files, rows_scored)?),
        };
        let is_new_version = self.state.lock().store(key, &model, stamp, side_paths);
        if is_new_version {
            for assumption in
                model.signature().assumptions.iter().filter(|assumption| assumption.is_warning())
            {
                log::warn!("{}: {assumption}", spec.location);
            }
        }
        Ok(model)
    }
}

impl Key {
    fn of(spec: &ModelSpec) -> Result<Self> {
        let path =
            std::path::absolute(&spec.location).map_err(|cause| error!(Io, "unusable path: {cause}"))?;
        Ok(Self { path, options: spec.options.clone() })
    }
}

impl std::fmt::Debug for ModelCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelCache").finish_non_exhaustive()
    }
}
