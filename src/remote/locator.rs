//! Decides which source a location means to one reader, if that reader may have it.

use std::sync::{Arc, Weak};

use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion_predict_runtime::source::{Locate, Source};
use datafusion_predict_runtime::{ModelSpec, Result};
use object_store::ObjectStore;
use url::Url;

use super::address::{Address, HUB_SCHEME};
use super::failure::{invalid, not_found};
use super::object::ObjectSource;
use super::{Policy, REGISTERED_SCHEME, Reach, Registered};

/// Who asks for a model. Each also has the engine's own stores and registered models.
#[derive(Clone)]
pub(crate) enum Reader {
    /// The program, which may use a store of any of its contexts, unless they have different ones for the URL.
    Program,
    /// A bare function, which does not know its context.
    Function,
    Context(Arc<dyn ObjectStoreRegistry>, Arc<Registered>),
}

#[derive(Clone)]
pub(crate) struct Locator {
    pub reach: Arc<Reach>,
    pub policy: Arc<Policy>,
    pub reader: Reader,
}

type Store = (Arc<dyn ObjectStore>, u64);

impl Locator {
    /// For a new context that has these stores.
    pub fn in_context(&self, stores: Arc<dyn ObjectStoreRegistry>) -> Self {
        self.reach.add_registry(&stores);
        Self { reader: Reader::Context(stores, Arc::default()), ..self.clone() }
    }

    /// Where this reader's `register_model` puts a model.
    pub fn registered(&self) -> &Registered {
        match &self.reader {
            Reader::Context(_, own) => own,
            Reader::Program | Reader::Function => &self.reach.registered,
        }
    }

    fn store(&self, address: &Address) -> Result<Store> {
        let (root, name) = (address.root()?, format!("{}://{}", address.scheme, address.host));
        let registries = match &self.reader {
            Reader::Context(registry, _) => vec![Arc::clone(registry)],
            Reader::Program => self.reach.registries.lock().iter().filter_map(Weak::upgrade).collect(),
            Reader::Function => Vec::new(),
        };
        let mut found = registries.iter().filter_map(|registry| self.store_in(registry, &root));
        if let Some(store) = found.next() {
            return match found.all(|(_, other)| other == store.1) {
                true => Ok(store),
                false => Err(invalid(format_args!(
                    "the engine's contexts have different stores for {name}; choose one with engine.for_context(&ctx)"
                ))),
            };
        }
        #[cfg(feature = "stores")]
        if let Some(stores) = &self.reach.stores {
            return stores.open(&root).map(|store| (Arc::clone(&store), self.reach.identities.of(&store)));
        }
        Err(invalid(format_args!(
            "no store is registered for {name}; the program that runs this query must register one, \
             or switch on the engine's stores"
        )))
    }

    fn store_in(&self, registry: &Arc<dyn ObjectStoreRegistry>, root: &Url) -> Option<Store> {
        let (store, identities) = (registry.get_store(root).ok()?, &self.reach.identities);
        // A registry that makes a new store for each call holds no reference to it, and stands for all of them.
        let identity =
            if Arc::strong_count(&store) > 1 { identities.of(&store) } else { identities.of(registry) };
        Some((store, identity))
    }
}

impl Locate for Locator {
    fn locate(&self, spec: &ModelSpec) -> Result<Box<dyn Source>> {
        if !spec.is_remote() {
            return self.policy.files().locate(spec);
        }
        let (address, io) = (self.policy.allow(Address::parse(&spec.location)?)?, Arc::clone(&self.reach.io));
        match address.scheme.as_str() {
            REGISTERED_SCHEME => {
                let found = self.registered().get(&address).or_else(|| self.reach.registered.get(&address));
                Ok(Box::new(
                    found.ok_or_else(|| not_found("model not found: none is registered by this name"))?,
                ))
            }
            HUB_SCHEME => {
                #[cfg(feature = "stores")]
                if let Some(stores) = &self.reach.stores {
                    return Ok(Box::new(super::hub::HubSource::new(address, stores.hub(), io)?));
                }
                Err(invalid(
                    "the Hugging Face hub is off; the program that runs this query must switch on the engine's stores",
                ))
            }
            _ if address.is_of_mlflow() => {
                #[cfg(feature = "stores")]
                if let Some(stores) = &self.reach.stores {
                    return Ok(Box::new(super::mlflow::MlflowSource::new(address, stores.mlflow(), io)?));
                }
                Err(invalid(
                    "MLflow is off; the program that runs this query must switch on the engine's stores",
                ))
            }
            _ => {
                let store = self.store(&address)?;
                Ok(Box::new(ObjectSource::new(address, store, Arc::clone(&self.policy), io)))
            }
        }
    }

    fn confinement(&self) -> u64 {
        self.policy.id
    }
}
