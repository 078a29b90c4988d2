//! Stages files for an object store, where an object appears whole when its upload is completed.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, Result, UploadPart};
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::staging::StagingArea;

const REQUESTS_AT_ONCE: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct UploadStage {
    store: Arc<dyn ObjectStore>,
    files: Arc<Mutex<Vec<(Path, Pending)>>>,
    /// Whether files are still taken. Starting an upload holds it for reading, so that discarding misses none.
    is_open: Arc<RwLock<bool>>,
}

#[derive(Debug)]
enum Pending {
    /// A small file, which DataFusion's writer held in memory until the end anyway.
    Whole(PutPayload),
    Parts(Box<dyn MultipartUpload>),
}

impl UploadStage {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, files: Arc::default(), is_open: Arc::new(RwLock::new(true)) }
    }

    fn add(&self, path: &Path, file: Pending) -> usize {
        let mut files = self.files.lock();
        files.push((path.clone(), file));
        files.len() - 1
    }

    async fn finish(&self, (path, file): (Path, Pending)) -> Result<Path> {
        let outcome = match file {
            Pending::Whole(contents) => self.store.put(&path, contents).await,
            Pending::Parts(mut upload) => {
                let completed = upload.complete().await;
                if completed.is_err() {
                    let _ = upload.abort().await;
                }
                completed
            }
        };
        outcome.map(|_| path)
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        self.store.delete_stream(stream::iter(paths).map(Ok).boxed()).try_for_each(|_| async { Ok(()) }).await
    }
}

#[async_trait]
impl StagingArea for UploadStage {
    async fn put(&self, path: &Path, contents: PutPayload) -> Result<()> {
        self.add(path, Pending::Whole(contents));
        Ok(())
    }

    /// In a task of its own: an upload that the store has started must be recorded even if the writer is dropped.
    async fn begin(&self, path: &Path) -> Result<usize> {
        let (stage, path) = (self.clone(), path.clone());
        let start = async move {
            let is_open = stage.is_open.read().await;
            if !*is_open {
                return Err(cancelled());
            }
            Ok(stage.add(&path, Pending::Parts(stage.store.put_multipart(&path).await?)))
        };
        tokio::spawn(start).await?
    }

    fn add_part(&self, file: usize, part: PutPayload) -> UploadPart {
        match self.files.lock().get_mut(file) {
            Some((_, Pending::Parts(upload))) => upload.put_part(part),
            _ => std::future::ready(Err(cancelled())).boxed(),
        }
    }

    fn paths(&self) -> Vec<Path> {
        self.files.lock().iter().map(|(path, _)| path.clone()).collect()
    }

    async fn publish(&self, replaced: Vec<Path>) -> Result<()> {
        let files = std::mem::take(&mut *self.files.lock());
        let outcomes: Vec<_> =
            stream::iter(files).map(|file| self.finish(file)).buffered(REQUESTS_AT_ONCE).collect().await;
        let published = outcomes.iter().flatten().cloned().collect();
        match outcomes.into_iter().find_map(Result::err) {
            // Only a folder gets several files, and their names are new.
            Some(failure) => self.delete(published).await.and(Err(failure)),
            None => self.delete(replaced).await,
        }
    }

    async fn discard(&self) {
        *self.is_open.write().await = false;
        let files = std::mem::take(&mut *self.files.lock());
        let abort = |(path, file)| async move {
            if let Pending::Parts(mut upload) = file
                && upload.abort().await.is_err()
            {
                log::warn!("the unfinished upload of {path} could not be removed from the store");
            }
        };
        stream::iter(files).for_each_concurrent(REQUESTS_AT_ONCE, abort).await;
    }
}

fn cancelled() -> Error {
    Error::Generic { store: "upload", source: "the write was cancelled".into() }
}
