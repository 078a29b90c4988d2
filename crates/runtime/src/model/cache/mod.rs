//! Keeps loaded models, within a bound in bytes.
//!
//! The cache hands out `Arc<Model>`, so eviction never takes a version from a query that holds it. Its lock
//! guards only bookkeeping: files are read outside it, by one of the threads that want the same model.

mod read;
mod state;

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::Empty;

use self::read::Contents;
use self::state::State;
use crate::base::source::{LocalFiles, Locate, Source, Stamp, Template};
use crate::base::{ErrorKind, ModelSpec, Options, Result, error};
use crate::ir::Signature;
use crate::model::Model;

/// Loaded models, shared by any number of threads. Clones share them too.
#[derive(Clone)]
pub struct ModelCache {
    state: Arc<Mutex<State>>,
    locator: Arc<dyn Locate>,
    /// How long a remote model that was found current is taken to be so.
    check_interval: Duration,
}

/// What a version of a model takes and gives.
#[derive(Clone, Debug)]
pub struct Outline {
    /// The version.
    pub version: Arc<str>,
    /// Its signature.
    pub signature: Arc<Signature>,
}

impl Outline {
    fn of(model: &Model) -> Self {
        Self { version: model.version().into(), signature: Arc::clone(model.signature()) }
    }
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
    /// How long its last load took, the download included.
    pub load_time: Duration,
    /// How often it has been dropped to make room.
    pub evictions: u64,
}

/// One location in different stores, or read with different options, is different models.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    place: OsString,
    store: u64,
    options: Options,
}

/// One look at a model.
struct Look<'a> {
    spec: &'a ModelSpec,
    /// With a template, that of the folder in which it is matched.
    source: Box<dyn Source>,
    template: Option<Template>,
    key: Key,
    confinement: u64,
}

/// A load in progress. Threads that want the same model wait on it and share its result.
type Flight = Arc<OnceLock<Result<Arc<Model>>>>;

impl ModelCache {
    /// An empty cache of local files that holds up to `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        let (state, locator) = (Arc::new(Mutex::new(State::new(capacity))), Arc::new(LocalFiles::default()));
        Self { state, locator, check_interval: Duration::ZERO }
    }

    /// The same models, found by `locator`. It is asked on every call, also for a model that is loaded.
    pub fn through(&self, locator: Arc<dyn Locate>) -> Self {
        Self { locator, ..self.clone() }
    }

    /// Makes no request about a remote model for this long after finding it current.
    pub fn with_check_interval(self, check_interval: Duration) -> Self {
        Self { check_interval, ..self }
    }

    /// Changes the bound, evicting the least recently used models to meet it.
    pub fn set_capacity(&self, capacity: usize) {
        self.state.lock().set_capacity(capacity);
    }

    /// The version that the file holds now, or the one that `spec` asks for.
    pub fn current(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        self.at(spec, |look| self.find(look))
    }

    /// As [`current`](Self::current), or `None` if that would make a request.
    pub fn without_request(&self, spec: &ModelSpec) -> Result<Option<Arc<Model>>> {
        self.at(spec, |look| {
            if look.source.is_remote() { Ok(self.in_memory(look)) } else { self.find(look).map(Some) }
        })
    }

    /// Whether looking at the model's files takes a request.
    pub fn is_remote(&self, spec: &ModelSpec) -> Result<bool> {
        self.at(spec, |look| Ok(look.source.is_remote()))
    }

    /// The outline of [`current`](Self::current). It outlives eviction, so asking often costs no loads.
    ///
    /// That of a remote model is taken from the last look at it, if that is younger than `age`.
    pub fn outline(&self, spec: &ModelSpec, age: Duration) -> Result<Outline> {
        self.at(spec, |look| {
            if spec.version.is_some() {
                return Ok(Outline::of(&*self.find(look)?));
            }
            let recent = self.state.lock().checked(&look.key, look.confinement, age.max(self.check_interval));
            if let Some(outline) = recent.filter(|_| look.source.is_remote()) {
                return Ok(outline);
            }
            let (began, stamp) = (Instant::now(), self.stamp(look)?);
            let known = self.state.lock().outline(&look.key, stamp);
            let outline =
                known.map_or_else(|| self.fresh(look, stamp).map(|model| Outline::of(&model)), Ok)?;
            self.state.lock().set_checked(&look.key, look.confinement, began);
            Ok(outline)
        })
    }

    /// As [`current`](Self::current), for a caller that asks again for each batch and has nowhere to hold the model.
    /// The version is exempt from eviction until another is kept, or it is [unloaded](Self::unload).
    pub fn kept(&self, spec: &ModelSpec) -> Result<Arc<Model>> {
        self.at(spec, |look| {
            let model = self.find(look)?;
            self.state.lock().keep(&look.key, &model);
            Ok(model)
        })
    }

    /// Drops the model that `spec` names; without options, the file under any options. Says if there was one.
    pub fn unload(&self, spec: &ModelSpec) -> Result<bool> {
        let any_options = spec.options == Options::default();
        self.at(spec, |Look { key, .. }| {
            let matches = |other: &Key| {
                (&other.place, other.store) == (&key.place, key.store)
                    && (any_options || other.options == key.options)
            };
            Ok(self.state.lock().unload(matches))
        })
    }

    /// Whether some version of the model is loaded, and looking at its files would take no request.
    pub fn holds_local(&self, spec: &ModelSpec) -> bool {
        self.at(spec, |look| Ok(!look.source.is_remote() && self.state.lock().holds(&look.key)))
            .unwrap_or(false)
    }

    /// What the spellings of one location have in common.
    pub fn place(&self, spec: &ModelSpec) -> Result<OsString> {
        self.at(spec, |look| Ok(look.key.place.clone()))
    }

    /// The models held that this cache's locator would find, by name.
    pub fn models(&self) -> Vec<CachedModel> {
        let held = self.state.lock().models();
        let is_found = |(key, cached): &(Key, CachedModel)| {
            let Ok(mut spec) = ModelSpec::parse(cached.model.name()) else { return false };
            if !spec.is_remote() {
                // The working folder may have changed.
                spec.location = key.place.to_string_lossy().into_owned();
            }
            self.at(&spec, |look| Ok(look.key.store == key.store)).unwrap_or(false)
        };
        let mut models: Vec<CachedModel> =
            held.into_iter().filter(is_found).map(|(_, cached)| cached).collect();
        models.sort_by(|a, b| a.model.name().cmp(b.model.name()));
        models
    }

    fn at<T>(&self, spec: &ModelSpec, work: impl FnOnce(&Look) -> Result<T>) -> Result<T> {
        let outcome = Template::of(spec).and_then(|found| {
            let (folder, template) = found.unzip();
            let source = match folder {
                Some(folder) => self.locator.locate(&spec.clone().at(folder))?,
                None => self.locator.locate(spec)?,
            };
            let mut place = source.key();
            place.extend(template.iter().flat_map(|own| ["/", own.as_str()]).map(OsStr::new));
            let key = Key { place, store: source.store(), options: spec.options.clone() };
            work(&Look { spec, source, template, key, confinement: self.locator.confinement() })
        });
        outcome.map_err(|error| error.about(&spec.location))
    }

    /// The stamp of the files that the model had when it was last read, and of those that match its template now.
    fn stamp(&self, Look { source, template, key, .. }: &Look) -> Result<Stamp> {
        let members = self.state.lock().members(key);
        // The file at fault may no longer be one of the model's.
        let stamps = source.stamps(&members).inspect_err(|_| self.state.lock().forget_members(key))?;
        let matches = template.as_ref().map(|template| source.list(template)).transpose()?;
        Ok(Stamp::of_all(&stamps).with(matches))
    }

    /// The model, if it is known to be the right one without a look at its files.
    fn in_memory(&self, Look { spec, source, key, confinement, .. }: &Look) -> Option<Arc<Model>> {
        let mut state = self.state.lock();
        match &spec.version {
            Some(version) => state.has_reached(key, *confinement).then(|| state.alive(key, version))?,
            None if source.is_remote() => {
                let version = state.checked(key, *confinement, self.check_interval)?.version;
                state.alive(key, &version)
            }
            None => None,
        }
    }

    fn find(&self, look: &Look) -> Result<Arc<Model>> {
        if let Some(model) = self.in_memory(look) {
            return Ok(model);
        }
        let began = Instant::now();
        let model = self.fresh(look, self.stamp(look)?)?;
        self.state.lock().set_checked(&look.key, look.confinement, began);
        match &look.spec.version {
            Some(version) if version != model.version() => self.in_memory(look).ok_or_else(|| {
                let now = model.version();
                error!(Changed, "version {version} was asked for, but the file now holds version {now}")
            }),
            _ => Ok(model),
        }
    }

    /// The model of the files that have `stamp`, or of later ones.
    fn fresh(&self, look: &Look, stamp: Stamp) -> Result<Arc<Model>> {
        let fresh = self.state.lock().fresh_or_flight(&look.key, look.confinement, stamp);
        fresh.or_else(|flight| {
            let load = || {
                let loaded = self.load(look);
                self.state.lock().land(&look.key, &flight);
                loaded
            };
            match flight.get_or_init(load) {
                // The load that this one joined was for a caller who needs the model's head.
                Err(error) if error.kind() == ErrorKind::Input && !look.spec.needs_head => self.load(look),
                outcome => outcome.clone(),
            }
        })
    }

    fn load(&self, Look { spec, source, template, key, .. }: &Look) -> Result<Arc<Model>> {
        let span =
            tracing::info_span!("load_model", model = spec.name(), version = Empty, bytes = Empty).entered();
        let began = Instant::now();
        let (mut spec, defaults) = (ModelSpec::clone(spec), source.options());
        spec.options = spec.options.or(&defaults);
        let Contents { files, members, stamp } = read::read(&**source, template.as_ref(), &spec)?;
        let version = files.version(&defaults);
        let (unchanged, rows_scored) = {
            let mut state = self.state.lock();
            (state.alive(key, &version), state.rows_scored(key))
        };
        let model = match unchanged {
            Some(model) => model,
            None => {
                let model = Model::load(&spec, source.permanent_location(), version, files, rows_scored)?;
                log::info!("loaded {}, version {}", model.name(), model.version());
                Arc::new(model)
            }
        };
        span.record("version", model.version()).record("bytes", model.bytes());
        self.state.lock().store(key, &model, stamp, members, began.elapsed());
        Ok(model)
    }
}
