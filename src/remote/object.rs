//! A model in an object store. It is read straight into memory, so nothing is left on disk.

use std::collections::BTreeSet;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion_predict_runtime::source::{Member, Opened, Source, Stamp, Template};
use datafusion_predict_runtime::{Error, Result};
use futures::future::{ready, try_join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore};

use super::address::Address;
use super::failure::{self, failed, invalid, not_found};
use super::io::Io;
use super::policy::Policy;

/// HTTP gives times in whole seconds, so an object that is younger may change and keep its time.
const SETTLED: Duration = Duration::from_secs(2);
const REQUESTS_AT_ONCE: usize = 64;

pub(super) struct ObjectSource {
    address: Address,
    store: Arc<dyn ObjectStore>,
    store_id: u64,
    policy: Arc<Policy>,
    io: Arc<Io>,
}

impl ObjectSource {
    pub fn new(
        address: Address,
        (store, store_id): (Arc<dyn ObjectStore>, u64),
        policy: Arc<Policy>,
        io: Arc<Io>,
    ) -> Self {
        Self { address, store, store_id, policy, io }
    }

    /// `None` if there is no such object.
    fn get(&self, member: &Member, head: bool) -> impl Future<Output = Result<Option<GetResult>>> + use<> {
        let (store, path) = (Arc::clone(&self.store), self.address.of(member).path.join("/"));
        let may_exist = self.address.may_have(member);
        let is_web = ["http", "https"].contains(&self.address.scheme.as_str());
        let mut options = GetOptions { head, ..GetOptions::default() };
        // For the connector, which checks each redirect.
        options.extensions.insert(Arc::clone(&self.policy));
        async move {
            let path = Path::parse(path).map_err(|cause| invalid(format_args!("unusable key: {cause}")))?;
            if !may_exist {
                return Ok(None);
            }
            let answer = match store.get_opts(&path, options.clone()).await {
                // The answer to `GET` has the same headers, and its body is dropped unread.
                Err(error) if head && is_web && failure::may_refuse_head(&error) => {
                    store.get_opts(&path, GetOptions { head: false, ..options }).await
                }
                answer => answer,
            };
            match answer {
                Ok(found) => Ok(Some(found)),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(failure::of_store(error)),
            }
        }
    }

    fn stamp(&self, meta: &ObjectMeta) -> Stamp {
        let modified = SystemTime::from(meta.last_modified);
        let is_old = modified > SystemTime::UNIX_EPOCH && modified.elapsed().is_ok_and(|age| age > SETTLED);
        let facts = (&meta.e_tag, &meta.version, meta.size, modified);
        Stamp::new(facts, meta.e_tag.is_some() || is_old)
    }
}

impl Source for ObjectSource {
    fn key(&self) -> std::ffi::OsString {
        self.address.to_string().into()
    }

    fn store(&self) -> u64 {
        self.store_id
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>> {
        let mut stamps = Vec::new();
        for some in members.chunks(REQUESTS_AT_ONCE) {
            let found = self.io.ask(|| try_join_all(some.iter().map(|member| self.get(member, true))))?;
            stamps.extend(found.iter().map(|found| found.as_ref().map(|found| self.stamp(&found.meta))));
        }
        Ok(stamps)
    }

    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>> {
        let Some(found) = self.io.ask(|| self.get(member, false))? else { return Ok(None) };
        Ok(Some(Box::new(Object {
            url: self.address.of(member).to_string(),
            stamp: self.stamp(&found.meta),
            size: found.meta.size,
            received: 0,
            rest: Some(found.into_stream().map_ok(Vec::from).boxed()),
            piece: Cursor::default(),
            io: Arc::clone(&self.io),
        })))
    }

    fn list(&self, template: &Template) -> Result<BTreeSet<String>> {
        let (folder, skipped) = (self.address.path.join("/"), self.address.path.len());
        let folder = Path::parse(folder).map_err(|cause| invalid(format_args!("unusable key: {cause}")))?;
        let matching = move |template: &Template, object: ObjectMeta| {
            let names =
                Vec::from_iter(object.location.as_ref().split('/').skip(skipped).take(template.depth()));
            let fits = names.iter().enumerate().all(|(level, name)| template.admits(level, name));
            (fits && names.len() == template.depth()).then(|| names.join("/"))
        };
        self.io.ask(|| {
            let (template, objects) = (template.clone(), self.store.list(Some(&folder)));
            objects
                .map_err(failure::of_store)
                .try_filter_map(move |own| ready(Ok(matching(&template, own))))
                .try_collect()
        })
    }

    fn not_found(&self, member: &Member) -> Error {
        match member {
            Member::Itself if self.address.is_folder => {
                not_found("model not found: as a folder, this has none")
            }
            Member::Itself => not_found("model not found: the store has no such object or folder"),
            _ => {
                not_found(format_args!("{} was not found; keep it beside the model", self.address.of(member)))
            }
        }
    }
}

struct Object {
    url: String,
    stamp: Stamp,
    size: u64,
    received: u64,
    rest: Option<BoxStream<'static, object_store::Result<Vec<u8>>>>,
    piece: Cursor<Vec<u8>>,
    io: Arc<Io>,
}

impl Object {
    fn receive(&mut self) -> Result<()> {
        let piece = self.next()?.ok_or_else(|| self.cut(failed("the download was cut off")))?;
        self.received += piece.len() as u64;
        self.piece = Cursor::new(piece);
        // object_store resumes with a range, and does not notice if the server starts from the beginning instead.
        while self.received >= self.size {
            match self.next()? {
                None if self.received == self.size => break,
                Some(more) if more.is_empty() => {}
                _ => {
                    return Err(failed(
                        "the download failed: it was cut off, and the server cannot resume it",
                    ));
                }
            }
        }
        self.io.report(&self.url, self.received, Some(self.size));
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let mut rest = self.rest.take().ok_or_else(|| self.cut(failed("the download failed")))?;
        let next = async move { Ok((rest.try_next().await.map_err(failure::of_store)?, rest)) };
        let (piece, rest) = self.io.wait_bounded(next).map_err(|cause| self.cut(cause))?;
        self.rest = Some(rest);
        Ok(piece)
    }

    fn cut(&self, cause: Error) -> Error {
        cause.noting(format_args!("after {} of {} bytes", self.received, self.size))
    }
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 && self.received < self.size {
            self.receive().map_err(io::Error::other)?;
        }
        self.piece.read(buffer)
    }
}

impl Opened for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }
}
