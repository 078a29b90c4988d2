//! The store that DataFusion's writers are given. It passes files to a [`StagingArea`], and remembers why one failed.

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use url::Url;

/// Holds a statement's files where no reader sees them.
#[async_trait]
pub(super) trait StagingArea: fmt::Debug + Send + Sync {
    /// Takes a small file whole.
    async fn put(&self, path: &Path, contents: PutPayload) -> Result<()>;

    /// Starts a large file, and returns the number by which to add to it.
    async fn begin(&self, path: &Path) -> Result<usize>;

    /// Adds to a large file. Parts come in order, and the results may be awaited in any.
    fn add_part(&self, file: usize, part: PutPayload) -> UploadPart;

    /// Where its files will be.
    fn paths(&self) -> Vec<Path>;

    /// Waits until no other statement is publishing in the folder, and keeps them out until this stage is discarded.
    /// An object store cannot do that.
    async fn lock(&self) -> Result<()> {
        Ok(())
    }

    /// Makes each file appear whole, and then deletes `replaced`.
    async fn publish(&self, replaced: Vec<Path>) -> Result<()>;

    /// Removes whatever is not published, and refuses anything more.
    async fn discard(&self);
}

#[derive(Clone, Debug)]
pub(super) struct Staging {
    pub stage: Arc<dyn StagingArea>,
    /// The first failure, which DataFusion would report as a bug of its own.
    pub failure: Arc<OnceLock<String>>,
    /// Is added to each file's name.
    pub extension: String,
}

impl Staging {
    fn place(&self, path: &Path) -> Result<Path> {
        Ok(Path::parse(format!("{path}{}", self.extension))?)
    }

    fn remember(&self) -> impl Fn(&Error) + Send + use<> {
        let failure = Arc::clone(&self.failure);
        move |error| drop(failure.set(describe(error)))
    }
}

/// The innermost cause. The outer ones name the staged file, or a URL that may be signed.
pub(super) fn describe(error: &Error) -> String {
    crate::remote::root_cause(error)
}

const STAGED: PutResult = PutResult { e_tag: None, version: None };

#[derive(Debug)]
struct LargeFile(Staging, usize);

#[async_trait]
impl MultipartUpload for LargeFile {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.0.stage.add_part(self.1, part).inspect_err(self.0.remember()).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        Ok(STAGED)
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

fn write_only<T>() -> Result<T> {
    Err(Error::NotSupported { source: "staged files can only be written".into() })
}

#[async_trait]
impl ObjectStore for Staging {
    async fn put_opts(&self, path: &Path, contents: PutPayload, _: PutOptions) -> Result<PutResult> {
        self.stage.put(&self.place(path)?, contents).await.inspect_err(self.remember()).map(|()| STAGED)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let file = self.stage.begin(&self.place(path)?).await.inspect_err(self.remember())?;
        Ok(Box::new(LargeFile(self.clone(), file)))
    }

    async fn get_opts(&self, _: &Path, _: GetOptions) -> Result<GetResult> {
        write_only()
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([write_only()]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([write_only()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        write_only()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        write_only()
    }
}

/// A writer asks for one store, its target's.
impl ObjectStoreRegistry for Staging {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.clone()))
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("staged files")
    }
}
