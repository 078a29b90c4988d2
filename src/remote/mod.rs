//! Finds a model's files: on disk, in an object store, on the Hugging Face hub, on an MLflow server or in memory.

mod address;
#[cfg(feature = "stores")]
mod download;
mod failure;
#[cfg(feature = "stores")]
mod hub;
mod identities;
mod io;
mod locator;
#[cfg(feature = "stores")]
mod mlflow;
mod object;
mod policy;
mod registered;
#[cfg(feature = "stores")]
mod retry;
#[cfg(feature = "stores")]
mod stores;

use std::sync::{Arc, Weak};

use datafusion::execution::object_store::ObjectStoreRegistry;
use parking_lot::Mutex;

pub(crate) use self::failure::root_cause;
use self::identities::Identities;
pub use self::io::Download;
pub(crate) use self::io::{Io, Observer};
pub(crate) use self::locator::{Locator, Reader};
pub(crate) use self::policy::Policy;
pub(crate) use self::registered::{Registered, SCHEME as REGISTERED_SCHEME};
#[cfg(feature = "stores")]
pub use self::stores::Stores;

/// An engine's means of reading models, which all of its contexts share.
pub(crate) struct Reach {
    #[cfg(feature = "stores")]
    stores: Option<Stores>,
    io: Arc<Io>,
    identities: Identities,
    registered: Registered,
    /// Of the contexts that the engine is registered with.
    registries: Mutex<Vec<Weak<dyn ObjectStoreRegistry>>>,
}

impl Reach {
    pub fn new(io: Io) -> Self {
        Self {
            #[cfg(feature = "stores")]
            stores: None,
            io: Arc::new(io),
            identities: Identities::default(),
            registered: Registered::default(),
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

    fn add_registry(&self, registry: &Arc<dyn ObjectStoreRegistry>) {
        let mut known = self.registries.lock();
        known.retain(|other| {
            other.strong_count() > 0 && !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(registry))
        });
        known.push(Arc::downgrade(registry));
    }
}
