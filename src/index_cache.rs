//! What an engine has read for searches through vector indexes. The least recently used ones go first.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheKey, CacheValue};
use object_store::path::Path;

const CAPACITY: usize = 1 << 30;

pub(crate) struct IndexCache(DefaultCache<IndexPart, Cached>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IndexPart {
    /// By the address of its store.
    Footer {
        store: usize,
        path: Path,
        version: String,
    },
    List {
        segment: u64,
        list: usize,
    },
    /// Some columns of the table's file whose rows start at `first_row` of a segment.
    Columns {
        segment: u64,
        first_row: usize,
        schema: SchemaRef,
    },
}

/// With its size.
#[derive(Clone)]
struct Cached(Arc<dyn Any + Send + Sync>, usize);

impl CacheKey for IndexPart {
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn table_ref(&self) -> Option<&TableReference> {
        None
    }
}

impl CacheValue for Cached {
    fn size(&self) -> usize {
        self.1
    }
}

impl Default for IndexCache {
    fn default() -> Self {
        Self(DefaultCache::new(CAPACITY))
    }
}

impl IndexCache {
    pub fn get<T: Any + Send + Sync>(&self, part: &IndexPart) -> Option<Arc<T>> {
        self.0.get(part)?.0.downcast().ok()
    }

    pub fn put<T: Any + Send + Sync>(&self, part: &IndexPart, bytes: usize, value: T) -> Arc<T> {
        let value = Arc::new(value);
        self.0.put(part, Cached(Arc::clone(&value) as _, bytes));
        value
    }
}
