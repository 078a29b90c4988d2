//! Models that the program has given as bytes, at `registered://name`.

use std::collections::HashMap;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use datafusion_predict_runtime::source::{Locate, Member, Opened, Source, Stamp};
use datafusion_predict_runtime::{Error, ModelSpec, Options, Result};
use parking_lot::Mutex;

use super::address::Address;
use super::failure::not_found;
use super::identities::new_identity;

pub(crate) const SCHEME: &str = "registered";

/// Those of an engine, or of one context.
pub(crate) struct Registered {
    identity: u64,
    models: Mutex<HashMap<String, Registration>>,
}

#[derive(Clone)]
pub(crate) struct Registration {
    url: String,
    store: u64,
    bytes: Arc<[u8]>,
    options: Options,
    stamp: Stamp,
}

impl Default for Registered {
    fn default() -> Self {
        Self { identity: new_identity(), models: Mutex::default() }
    }
}

impl Registered {
    /// A registration that can be loaded, but that no query finds until it is [inserted](Self::insert).
    pub fn prepare(&self, spec: &ModelSpec, bytes: Arc<[u8]>) -> Result<Registration> {
        let (url, options) = (Address::parse(&spec.location)?.to_string(), spec.options.clone());
        Ok(Registration {
            url,
            store: self.identity,
            bytes,
            options,
            stamp: Stamp::new(new_identity(), true),
        })
    }

    pub fn insert(&self, model: Registration) {
        self.models.lock().insert(model.url.clone(), model);
    }

    pub fn remove(&self, url: &str) -> Result<Option<Registration>> {
        Ok(self.models.lock().remove(&Address::parse(url)?.to_string()))
    }

    pub(super) fn get(&self, address: &Address) -> Option<Registration> {
        self.models.lock().get(&address.to_string()).cloned()
    }
}

impl Locate for Registration {
    fn locate(&self, _: &ModelSpec) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }
}

impl Source for Registration {
    fn key(&self) -> std::ffi::OsString {
        self.url.clone().into()
    }

    fn store(&self) -> u64 {
        self.store
    }

    fn options(&self) -> Options {
        self.options.clone()
    }

    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>> {
        Ok(members.iter().map(|member| (*member == Member::Itself).then_some(self.stamp)).collect())
    }

    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>> {
        let opened = || Box::new(Reader(Cursor::new(Arc::clone(&self.bytes)), self.stamp)) as Box<dyn Opened>;
        Ok((*member == Member::Itself).then(opened))
    }

    fn not_found(&self, _: &Member) -> Error {
        not_found("its weights are in another file; to register a model, save it as one file")
    }
}

struct Reader(Cursor<Arc<[u8]>>, Stamp);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Opened for Reader {
    fn size(&self) -> u64 {
        self.0.get_ref().len() as u64
    }

    fn stamp(&self) -> Stamp {
        self.1
    }
}
