//! Finds a model's files: on disk, in an object store or on the Hugging Face hub.

mod address;
mod failure;
mod hub;
mod io;
mod object;
mod policy;
mod stores;

use std::sync::{Arc, Weak};

use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict_runtime::source::{Locate, Source};
use datafusion_predict_runtime::{ModelSpec, Result};
use object_store::ObjectStore;
use parking_lot::Mutex;

use self::address::Address;
use self::failure::failed;
use self::hub::HubSource;
pub use self::io::Download;
pub(crate) use self::io::{Io, Observer};
use self::object::ObjectSource;
pub(crate) use self::policy::Policy;
pub use self::stores::Stores;

/// What an engine may read, and the means to.
pub(crate) struct Reach {
    policy: Policy,
    stores: Option<Stores>,
    io: Arc<Io>,
    /// Of the contexts that the engine is registered with, oldest first.
    registries: Mutex<Vec<Weak<dyn ObjectStoreRegistry>>>,
}

impl Reach {
    pub fn new(policy: Policy, stores: Option<Stores>, io: Io) -> Arc<Self> {
        Arc::new(Self { policy, stores, io: Arc::new(io), registries: Mutex::default() })
    }

    /// Finds models for one context, or with `None` for the program itself, which may use any context's stores.
    pub fn locator(self: &Arc<Self>, registry: Option<Arc<dyn ObjectStoreRegistry>>) -> Arc<dyn Locate> {
        if let Some(registry) = &registry {
            let mut known = self.registries.lock();
            known.retain(|other| other.upgrade().is_some_and(|other| !Arc::ptr_eq(&other, registry)));
            known.push(Arc::downgrade(registry));
        }
        Arc::new(Locator { reach: Arc::clone(self), registry })
    }
}

struct Locator {
    reach: Arc<Reach>,
    registry: Option<Arc<dyn ObjectStoreRegistry>>,
}

impl Locator {
    fn store(&self, address: &Address) -> Result<Arc<dyn ObjectStore>> {
        let root = address.root()?;
        let registries = match &self.registry {
            Some(registry) => vec![Arc::clone(registry)],
            None => self.reach.registries.lock().iter().rev().filter_map(Weak::upgrade).collect(),
        };
        match (registries.iter().find_map(|registry| registry.get_store(&root).ok()), &self.reach.stores) {
            (Some(store), _) => Ok(store),
            (None, Some(stores)) => stores.open(&root),
            (None, None) => Err(failed(format_args!(
                "no store is registered for {}://{}; the program that runs this query must register one, \
                 or switch on the engine's stores",
                address.scheme, address.host
            ))),
        }
    }
}

impl Locate for Locator {
    fn locate(&self, spec: &ModelSpec) -> Result<Box<dyn Source>> {
        let Reach { policy, stores, io, .. } = &*self.reach;
        if !spec.is_remote() {
            return policy.files().locate(spec);
        }
        let address = policy.allow(Address::parse(&spec.location)?)?;
        if address.scheme != hub::SCHEME {
            let store = self.store(&address)?;
            return Ok(Box::new(ObjectSource::new(address, store, Arc::clone(io))));
        }
        let off = || {
            failed(
                "the Hugging Face hub is off; the program that runs this query must switch on the engine's stores",
            )
        };
        Ok(Box::new(HubSource::new(address, stores.as_ref().ok_or_else(off)?.hub(), Arc::clone(io))?))
    }
}
