//! Numbers the object stores, so that a cached model belongs to the one that it came from.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// A number that nothing else has. 0 is left for the disk and the hub.
pub(super) fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// By the address of each store. The weak reference keeps another store from taking that address.
#[derive(Default)]
pub(super) struct Identities(Mutex<HashMap<usize, Known>>);

/// A store and its identity.
type Known = (Box<dyn Referent>, u64);

trait Referent: Send {
    fn is_alive(&self) -> bool;
}

impl<T: ?Sized + Send + Sync + 'static> Referent for std::sync::Weak<T> {
    fn is_alive(&self) -> bool {
        self.strong_count() > 0
    }
}

impl Identities {
    pub fn of<T: ?Sized + Send + Sync + 'static>(&self, store: &Arc<T>) -> u64 {
        let mut known = self.0.lock();
        let address = Arc::as_ptr(store).addr();
        if known.len() == known.capacity() && !known.contains_key(&address) {
            known.retain(|_, (store, _)| store.is_alive());
        }
        known.entry(address).or_insert_with(|| (Box::new(Arc::downgrade(store)), new_identity())).1
    }
}
