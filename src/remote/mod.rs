//! Finds a model's files: on disk, in an object store or on the Hugging Face hub.

mod address;
mod failure;
#[cfg(feature = "stores")]
mod hub;
mod io;
mod object;
mod policy;
#[cfg(feature = "stores")]
mod retry;
#[cfg(feature = "stores")]
mod stores;

use std::sync::{Arc, Weak};

use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict_runtime::source::{Locate, Source};
use datafusion_predict_runtime::{ModelSpec, Result};
use object_store::ObjectStore;
use parking_lot::Mutex;

use self::address::{Address, HUB_SCHEME};
use self::failure::failed;
pub(crate) use self::failure::root_cause;
pub use self::io::Download;
pub(crate) use self::io::{Io, Observer};
use self::object::ObjectSource;
pub(crate) use self::policy::Policy;
#[cfg(feature = "stores")]
pub use self::stores::Stores;

/// What an engine may read, and the means to.
pub(crate) struct Reach {
    policy: Arc<Policy>,
    #[cfg(feature = "stores")]
    stores: Option<Stores>,
    io: Arc<Io>,
    /// Of the contexts that the engine is registered with, oldest first.
    registries: Mutex<Vec<Weak<dyn ObjectStoreRegistry>>>,
}

impl Reach {
    pub fn new(policy: Policy, io: Io) -> Self {
        Self {
            policy: Arc::new(policy),
            #[cfg(feature = "stores")]
            stores: None,
            io: Arc::new(io),
            registries: Mutex::default(),
        }
    }

    #[cfg(feature = "stores")]
    pub fn with_stores(self, stores: Option<Stores>) -> Self {
        Self { stores, ..self }
    }

    /// The same stores, in a registry of their own: what one session registers must not reach another.
    pub fn table_stores(&self) -> Option<Arc<dyn ObjectStoreRegistry>> {
        #[cfg(feature = "stores")]
        if let Some(stores) = &self.stores {
            return Some(Arc::new(stores.separate()));
        }
        None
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
        if let Some(store) = registries.iter().find_map(|registry| registry.get_store(&root).ok()) {
            return Ok(store);
        }
        #[cfg(feature = "stores")]
        if let Some(stores) = &self.reach.stores {
            return stores.open(&root);
        }
        Err(failed(format_args!(
            "no store is registered for {}://{}; the program that runs this query must register one, \
             or switch on the engine's stores",
            address.scheme, address.host
        )))
    }
}

impl Locate for Locator {
    fn locate(&self, spec: &ModelSpec) -> Result<Box<dyn Source>> {
        let Reach { policy, io, .. } = &*self.reach;
        if !spec.is_remote() {
            return policy.files().locate(spec);
        }
        let address = policy.allow(Address::parse(&spec.location)?)?;
        if address.scheme != HUB_SCHEME {
            let store = self.store(&address)?;
            return Ok(Box::new(ObjectSource::new(address, store, Arc::clone(policy), Arc::clone(io))));
        }
        #[cfg(feature = "stores")]
        if let Some(stores) = &self.reach.stores {
            return Ok(Box::new(hub::HubSource::new(address, stores.hub(), Arc::clone(io))?));
        }
        Err(failed(
            "the Hugging Face hub is off; the program that runs this query must switch on the engine's stores",
        ))
    }
}
