//! Keeps loaded models, within a bound in bytes.
//!
//! The cache hands out `Arc<Model>`, so eviction never takes a version from a query that holds it. Its lock
//! guards only bookkeeping: files are read outside it, by one of the threads that want the same model.

mod read;
mod state;

use std::ffi::OsString;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::read::Contents;
use self::state::State;
use crate::error::bail;
use crate::source::{LocalFiles, Locate, Source, Stamp};
use crate::{Model, ModelSpec, Options, Result, Signature};

/// Loaded models, shared by any number of threads. Clones share them too.
#[derive(Clone)]
pub struct ModelCache {
    state: Arc<Mutex<State>>,
    locator: Arc<dyn Locate>,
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
    place: OsString,
    options: Options,
}

/// A load in progress. Threads that want the same model wait on it and share its result.
type Flight = Arc<OnceLock<Result<Arc<Model>>>>;

impl ModelCache {
    /// An empty cache of local files that holds up to `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self { state: Arc::new(Mutex::new(State::new(capacity))), locator: Arc::new(LocalFiles::default()) }
    }

    /// The same models, found by `locator`. It is asked on every call, also for a model that is loaded.
    pub fn through(&self, locator: Arc<dyn Locate>) -> Self {
        Self { state: Arc::clone(&self.state), locator }
    }

    /// Changes the bound, evicting the least recently used models to meet it.
    pub fn set_capacity(&self, capacity: usize) {
        self.state.lock().set_capacity(capacity);
    }

    /// The version that the file holds now, or the one that `spec` asks for.
    pub fn current(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        self.at(spec, |source, key| {
            self.state.lock().set_checked(key, false);
            self.find(spec, source, key)
        })
    }

    /// The signature of [`current`](Self::current). It outlives eviction, so asking often costs no loads.
    ///
    /// Planning one query asks many times. So a remote model is looked at only once, until `current` is called or
    /// a second has passed.
    pub fn current_signature(&self, spec: &ModelSpec) -> Result<Arc<Signature>> {
        self.at(spec, |source, key| {
            if spec.version.is_some() {
                return Ok(Arc::clone(self.find(spec, source, key)?.signature()));
            }
            if let Some(signature) = self.state.lock().checked_signature(key) {
                return Ok(signature);
            }
            let stamp = self.stamp(source, key)?;
            let known = self.state.lock().signature(key, stamp);
            let signature = match known {
                Some(signature) => signature,
                None => Arc::clone(self.fresh(spec, source, key, stamp)?.signature()),
            };
            self.state.lock().set_checked(key, spec.is_remote());
            Ok(signature)
        })
    }

    /// The version that the first such call loaded, whatever has become of the file. It is exempt from eviction
    /// and stays until it is [unloaded](Self::unload).
    pub fn kept(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        let wanted =
            |model: &Arc<Model>| spec.version.as_deref().is_none_or(|version| version == model.version());
        self.at(spec, |source, key| {
            if let Some(model) = self.state.lock().kept(key).filter(wanted) {
                return Ok(model);
            }
            let model = self.find(spec, source, key)?;
            Ok(Some(self.state.lock().keep(key.clone(), &model)).filter(wanted).unwrap_or(model))
        })
    }

    /// Drops the model that `spec` names; without options, the file under any options. Says if there was one.
    pub fn unload(&self, spec: &ModelSpec) -> Result<bool> {
        let any_options = spec.options == Options::default();
        self.at(spec, |_, key| {
            let matches =
                |other: &Key| other.place == key.place && (any_options || other.options == key.options);
            Ok(self.state.lock().unload(matches))
        })
    }

    /// Whether some version of the model is loaded. Its file is not looked at.
    pub fn holds(&self, spec: &ModelSpec) -> bool {
        self.at(spec, |_, key| Ok(self.state.lock().holds(key))).unwrap_or(false)
    }

    /// What the spellings of one location have in common.
    pub fn place(&self, spec: &ModelSpec) -> Result<OsString> {
        self.at(spec, |_, key| Ok(key.place.clone()))
    }

    /// The models held, by name.
    pub fn models(&self) -> Vec<CachedModel> {
        let mut models = self.state.lock().models();
        models.sort_by(|a, b| a.model.name().cmp(b.model.name()));
        models
    }

    fn at<T>(&self, spec: &ModelSpec, work: impl FnOnce(&dyn Source, &Key) -> Result<T>) -> Result<T> {
        let outcome = self
            .locator
            .locate(spec)
            .and_then(|source| work(&*source, &Key { place: source.key(), options: spec.options.clone() }));
        outcome.map_err(|error| error.about(&spec.location))
    }

    /// The stamp of the files that the model had when it was last read.
    fn stamp(&self, source: &dyn Source, key: &Key) -> Result<Stamp> {
        let members = self.state.lock().members(key);
        // The file at fault may no longer be one of the model's.
        let stamps = source.stamps(&members).inspect_err(|_| self.state.lock().forget_members(key))?;
        Ok(Stamp::of_all(&stamps))
    }

    fn find(&self, spec: &ModelSpec, source: &dyn Source, key: &Key) -> Result<Arc<Model>> {
        if let Some(model) = spec.version.as_ref().and_then(|version| self.state.lock().alive(key, version)) {
            return Ok(model);
        }
        let model = self.fresh(spec, source, key, self.stamp(source, key)?)?;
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

    /// The model of the files that have `stamp`, or of later ones.
    fn fresh(&self, spec: &ModelSpec, source: &dyn Source, key: &Key, stamp: Stamp) -> Result<Arc<Model>> {
        let fresh = self.state.lock().fresh_or_flight(key, stamp);
        fresh.or_else(|flight| {
            let load = || {
                let loaded = self.load(spec, source, key);
                self.state.lock().land(key, &flight);
                loaded
            };
            flight.get_or_init(load).clone()
        })
    }

    fn load(&self, spec: &ModelSpec, source: &dyn Source, key: &Key) -> Result<Arc<Model>> {
        let Contents { files, members, stamp } = read::read(source, &key.options)?;
        let version = files.version();
        let (unchanged, rows_scored) = {
            let mut state = self.state.lock();
            (state.alive(key, &version), state.rows_scored(key))
        };
        let model = match unchanged {
            Some(model) => model,
            None => {
                let model = Model::load(spec, version, files, rows_scored)?;
                log::info!("loaded {}, version {}", model.name(), model.version());
                Arc::new(model)
            }
        };
        self.state.lock().store(key, &model, stamp, members);
        Ok(model)
    }
}

impl std::fmt::Debug for ModelCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelCache").finish_non_exhaustive()
    }
}
