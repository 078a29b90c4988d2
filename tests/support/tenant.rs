//! A context of a service's tenant, with a store of its own at `mem://models`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_predict::{Engine, Error, ErrorKind};
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};

use super::session::cells;

pub const URL: &str = "mem://models/m";

pub struct Tenant {
    pub ctx: SessionContext,
    pub store: Arc<Store>,
}

impl Tenant {
    pub fn new(engine: &Engine) -> Self {
        let tenant = Self { ctx: SessionContext::new(), store: Arc::default() };
        tenant.ctx.register_object_store(&"mem://models".parse().unwrap(), tenant.store.clone());
        engine.register(&tenant.ctx).unwrap();
        tenant
    }

    pub async fn with_model(engine: &Engine, model: Vec<u8>) -> Self {
        let tenant = Self::new(engine);
        tenant.publish(model).await;
        tenant
    }

    pub async fn publish(&self, model: Vec<u8>) {
        self.store.put(&"m".into(), model.into()).await.unwrap();
    }

    /// `$M` stands for [`URL`].
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        let batches = self.ctx.sql(&sql.replace("$M", URL)).await?.collect().await?;
        Ok(cells(&batches).iter().map(|row| row.join(" ")).collect())
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))
    }

    pub async fn error_kind(&self, sql: &str) -> ErrorKind {
        let error = self.try_rows(sql).await.expect_err(sql);
        Error::find(&error).unwrap_or_else(|| panic!("{error} has no kind")).kind()
    }
}

/// A store in memory whose reads can be counted, held back and made to fail.
#[derive(Debug, Default)]
pub struct Store {
    files: InMemory,
    pub reads: AtomicUsize,
    pub is_down: AtomicBool,
    /// A read waits for as long as a test holds this for writing.
    pub gate: tokio::sync::RwLock<()>,
}

#[async_trait]
impl ObjectStore for Store {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.reads.fetch_add(1, SeqCst);
        drop(self.gate.read().await);
        if self.is_down.load(SeqCst) {
            return Err(object_store::Error::Generic { store: "mem", source: "the store is down".into() });
        }
        self.files.get_opts(path, options).await
    }

    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.files.put_opts(path, bytes, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("mem")
    }
}
