//! The cache's bookkeeping. Nothing here does I/O.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{CachedModel, Flight, Key};
use crate::source::{Member, Stamp};
use crate::{Model, Signature};

/// How many models that are no longer in memory keep their counters and signature.
const MAX_IDLE_RECORDS: usize = 1024;
/// How long a signature that was found current is taken to be so.
const CHECK_LASTS: Duration = Duration::from_secs(1);

pub(super) struct State {
    capacity: usize,
    records: HashMap<Key, Record>,
    clock: u64,
}

#[derive(Default)]
struct Record {
    latest: Option<Latest>,
    /// The latest version, unless it was evicted.
    resident: Option<Arc<Model>>,
    kept: Option<Arc<Model>>,
    /// Every version that something may still hold.
    versions: Vec<Weak<Model>>,
    /// The load in progress, and the stamp of the files that it set out to read.
    flight: Option<(u64, Flight)>,
    loads: u64,
    rows_scored: Arc<AtomicU64>,
    last_used: u64,
}

/// What is remembered of the version that was read last.
struct Latest {
    version: String,
    signature: Arc<Signature>,
    stamp: Stamp,
    members: Vec<Member>,
    checked: Option<Instant>,
}

impl State {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, records: HashMap::new(), clock: 0 }
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        if std::mem::replace(&mut self.capacity, capacity) > capacity {
            self.evict();
        }
    }

    pub fn signature(&self, key: &Key, stamp: Stamp) -> Option<Arc<Signature>> {
        Some(Arc::clone(&self.records.get(key)?.latest_if(stamp)?.signature))
    }

    pub fn checked_signature(&mut self, key: &Key) -> Option<Arc<Signature>> {
        let latest = self.latest(key)?;
        (latest.checked?.elapsed() < CHECK_LASTS).then(|| Arc::clone(&latest.signature))
    }

    pub fn set_checked(&mut self, key: &Key, is_checked: bool) {
        if let Some(latest) = self.latest(key) {
            latest.checked = is_checked.then(Instant::now);
        }
    }

    pub fn members(&mut self, key: &Key) -> Vec<Member> {
        self.latest(key).map_or_else(|| vec![Member::Itself], |latest| latest.members.clone())
    }

    /// The stamp of several files then no longer matches, so they are read again.
    pub fn forget_members(&mut self, key: &Key) {
        if let Some(latest) = self.latest(key) {
            latest.members = vec![Member::Itself];
        }
    }

    pub fn alive(&mut self, key: &Key, version: &str) -> Option<Arc<Model>> {
        self.records.get(key)?.alive(version)
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.records.get(key).is_some_and(|record| record.held().next().is_some())
    }

    pub fn kept(&self, key: &Key) -> Option<Arc<Model>> {
        self.records.get(key)?.kept.clone()
    }

    /// Keeps `model`, unless another thread has just kept one.
    pub fn keep(&mut self, key: Key, model: &Arc<Model>) -> Arc<Model> {
        let kept =
            Arc::clone(self.records.entry(key).or_default().kept.get_or_insert_with(|| Arc::clone(model)));
        self.evict();
        kept
    }

    pub fn rows_scored(&mut self, key: &Key) -> Arc<AtomicU64> {
        Arc::clone(&self.touch(key).rows_scored)
    }

    /// The model if the file is as it was when read; else a load to run or to wait for.
    pub fn fresh_or_flight(&mut self, key: &Key, stamp: Stamp) -> Result<Arc<Model>, Flight> {
        let record = self.touch(key);
        if let Some(model) = record.latest_if(stamp).and_then(|latest| record.alive(&latest.version)) {
            if record.resident.replace(Arc::clone(&model)).is_none() {
                self.evict();
            }
            return Ok(model);
        }
        // A load that began before the file changed would give this caller the old version.
        record.flight.take_if(|(started_on, _)| *started_on != stamp.hash);
        Err(Arc::clone(&record.flight.get_or_insert_with(|| (stamp.hash, Flight::default())).1))
    }

    /// Ends a load, so that the next caller does not see its result, and above all not its failure.
    pub fn land(&mut self, key: &Key, flight: &Flight) {
        self.touch(key).flight.take_if(|(_, current)| Arc::ptr_eq(current, flight));
        self.forget_idle();
    }

    /// Makes `model` the latest version.
    pub fn store(&mut self, key: &Key, model: &Arc<Model>, stamp: Stamp, members: Vec<Member>) {
        let record = self.touch(key);
        record.versions.retain(|version| version.strong_count() > 0);
        if !record.versions.iter().any(|version| version.as_ptr() == Arc::as_ptr(model)) {
            record.versions.push(Arc::downgrade(model));
            record.loads += 1;
        }
        record.resident = Some(Arc::clone(model));
        let latest = Latest {
            version: model.version().to_owned(),
            signature: Arc::clone(model.signature()),
            stamp,
            members,
            checked: None,
        };
        record.latest = Some(latest);
        self.evict();
    }

    pub fn unload(&mut self, matches: impl Fn(&Key) -> bool) -> bool {
        let mut any = false;
        for (_, record) in self.records.iter_mut().filter(|(key, _)| matches(key)) {
            any |= record.held().next().is_some();
            (record.resident, record.kept) = (None, None);
        }
        any
    }

    pub fn models(&self) -> Vec<CachedModel> {
        let held = self.records.values().flat_map(|record| record.held().map(move |model| (record, model)));
        held.map(|(record, model)| CachedModel {
            model: Arc::clone(model),
            loads: record.loads,
            rows_scored: record.rows_scored.load(Ordering::Relaxed),
        })
        .collect()
    }

    fn latest(&mut self, key: &Key) -> Option<&mut Latest> {
        self.records.get_mut(key)?.latest.as_mut()
    }

    fn touch(&mut self, key: &Key) -> &mut Record {
        self.clock += 1;
        let record = self.records.entry(key.clone()).or_default();
        record.last_used = self.clock;
        record
    }

    /// Evicts the least recently used first, except that a model too large to fit displaces no other.
    fn evict(&mut self) {
        let capacity = self.capacity;
        let mut total: usize = self.records.values().map(Record::bytes).sum();
        let mut candidates: Vec<&mut Record> =
            self.records.values_mut().filter(|r| r.resident.is_some()).collect();
        candidates.sort_by_cached_key(|record| (record.bytes() <= capacity, record.last_used));
        for record in candidates {
            if total <= capacity {
                break;
            }
            total -= record.bytes();
            record.resident = None;
            total += record.bytes();
        }
    }

    fn forget_idle(&mut self) {
        let is_idle = |record: &Record| {
            record.flight.is_none() && record.versions.iter().all(|version| version.strong_count() == 0)
        };
        let mut ages: Vec<u64> = self.records.values().filter(|r| is_idle(r)).map(|r| r.last_used).collect();
        if let Some(excess) = ages.len().checked_sub(MAX_IDLE_RECORDS) {
            let oldest_kept = *ages.select_nth_unstable(excess).1;
            self.records.retain(|_, record| !is_idle(record) || record.last_used >= oldest_kept);
        }
    }
}

impl Record {
    fn latest_if(&self, stamp: Stamp) -> Option<&Latest> {
        self.latest.as_ref().filter(|latest| latest.stamp.is_reliable && latest.stamp.hash == stamp.hash)
    }

    fn alive(&self, version: &str) -> Option<Arc<Model>> {
        self.versions.iter().filter_map(Weak::upgrade).find(|model| model.version() == version)
    }

    /// The one or two versions that the cache itself holds.
    fn held(&self) -> impl Iterator<Item = &Arc<Model>> {
        let is_kept = |model: &Arc<Model>| self.kept.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, model));
        self.kept.iter().chain(self.resident.as_ref().filter(|model| !is_kept(model)))
    }

    fn bytes(&self) -> usize {
        self.held().map(|model| model.bytes()).sum()
    }
}
