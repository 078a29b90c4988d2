//! Models on the Hugging Face hub: `hf://owner/name[@revision][/path]`.
//!
//! The hf-hub crate is not used. Its 0.5 has no timeouts and never looks for a newer commit, and its 1.0 brings a
//! second HTTP and TLS stack. Reading a file takes one request, and the cache has a documented layout.

mod cache;
mod client;

use std::cell::RefCell;
use std::fs::File;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion_predict_runtime::source::{Member, Opened, Source, Stamp};
use datafusion_predict_runtime::{Error, Result};

use self::cache::{RepositoryCache, is_commit};
use self::client::{Answer, Client, Failure};
use super::address::Address;
use super::download::Fetched;
use super::failure::{failed, invalid, not_found};
use super::io::Io;
use super::stores::{Variables, is_true};

/// Asked for to learn a folder's commit. Every repository that a model can be read from as a folder has one of them.
const LANDMARKS: [&str; 4] = ["config.json", "modules.json", "model.safetensors", "model.onnx"];

/// The hub's settings, from the variables of its Python client.
pub(super) struct Hub {
    client: Client,
    cache: Option<PathBuf>,
    offline: bool,
}

impl Hub {
    pub fn new(variables: &Variables) -> Self {
        let user = variables.get("HOME").or(variables.get("USERPROFILE")).map(PathBuf::from);
        let path = |name: &str| match (variables.get(name)?, &user) {
            (path, Some(user)) if path.starts_with("~/") => Some(user.join(&path[2..])),
            (path, _) => Some(PathBuf::from(path)),
        };
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(user.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or(user_cache.map(|folder| folder.join("huggingface")));
        let token_file = path("HF_TOKEN_PATH").or(home.as_ref().map(|home| home.join("token")));
        Self {
            client: Client::new(variables, token_file),
            cache: path("HF_HUB_CACHE")
                .or(path("HUGGINGFACE_HUB_CACHE"))
                .or(home.map(|home| home.join("hub"))),
            offline: variables.get("HF_HUB_OFFLINE").is_some_and(|value| is_true(value)),
        }
    }
}

pub(super) struct HubSource {
    address: Address,
    hub: Arc<Hub>,
    cache: RepositoryCache,
    io: Arc<Io>,
    /// Found once, so that all the files come from it.
    commit: RefCell<Option<Commit>>,
}

#[derive(Clone)]
struct Commit {
    hash: String,
    /// Whether the hub is out of reach, so that the cache is all there is.
    offline: bool,
}

impl HubSource {
    pub fn new(address: Address, hub: Arc<Hub>, io: Arc<Io>) -> Result<Self> {
        let is_name = |name: &str| {
            name.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_')
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
                && !name.contains("--")
        };
        let name = address.path.first().filter(|name| is_name(name) && is_name(&address.host));
        let Some(name) = name.filter(|_| address.revision.as_deref() != Some("")) else {
            return Err(invalid("a model on the hub is written hf://owner/name[@revision][/file]"));
        };
        let cache = RepositoryCache::new(hub.cache.as_deref(), &address.host, name);
        let address = Address { is_folder: address.is_folder || address.path.len() == 1, ..address };
        Ok(Self { address, hub, cache, io, commit: RefCell::default() })
    }

    /// The path in the repository; empty for its root.
    fn file(&self, member: &Member) -> Vec<String> {
        self.address.of(member).path.split_off(1)
    }

    fn request(&self, revision: &str, member: &Member, download: bool) -> Result<Result<Answer, Failure>> {
        let place = [&self.address.host, &self.address.path[0], "resolve", revision].map(str::to_owned);
        let path = [&place[..], &self.file(member)].concat();
        let (hub, io, url) =
            (Arc::clone(&self.hub), Arc::clone(&self.io), self.address.of(member).to_string());
        // A cached copy is better than a wait.
        let may_wait = download || self.cached_commit().is_none();
        self.io.wait(async move {
            let report = |bytes, total| io.report(&url, bytes, total);
            Ok(hub.client.fetch(&path, download.then_some(&report), may_wait).await)
        })
    }

    fn commit(&self) -> Result<Commit> {
        let known = self.commit.borrow().clone();
        let commit = known.map_or_else(|| self.find_commit(), Ok)?;
        Ok(self.commit.borrow_mut().insert(commit).clone())
    }

    fn find_commit(&self) -> Result<Commit> {
        let revision = self.address.revision();
        if is_commit(revision) {
            return Ok(Commit { hash: revision.to_owned(), offline: self.hub.offline });
        }
        if self.hub.offline {
            let cached = self.cached_commit();
            return cached
                .ok_or_else(|| not_found("it is not in the hub's cache, and HF_HUB_OFFLINE is set"));
        }
        let cause = match self.ask_for_commit()? {
            Ok(hash) => return Ok(Commit { hash, offline: false }),
            Err(cause) => cause,
        };
        // As in the hub's own client, the cache stands in unless the hub itself says that the model is gone.
        let is_gone = matches!(cause, Failure::NoRevision | Failure::Absent { for_good: true });
        match (self.cached_commit().filter(|_| !is_gone), &cause) {
            (Some(commit), _) => {
                log::warn!(
                    "{}: using the cached copy, because the hub cannot be reached: {cause}",
                    self.address
                );
                Ok(commit)
            }
            (None, Failure::Unreachable(_) | Failure::Busy(..)) => {
                Err(failed(format_args!("the download failed: {cause}")))
            }
            (None, _) => Err(cause.into()),
        }
    }

    fn ask_for_commit(&self) -> Result<Result<String, Failure>> {
        let itself = (!self.address.is_folder).then_some(Member::Itself);
        let mut for_good = false;
        for member in itself.into_iter().chain(LANDMARKS.map(|name| Member::Within(name.to_owned()))) {
            match self.request(self.address.revision(), &member, false)? {
                Err(Failure::Absent { for_good: is_sure }) => for_good |= is_sure,
                answer => return Ok(answer.and_then(|answer| answer.commit.ok_or_else(Failure::not_the_hub))),
            }
        }
        Ok(Err(Failure::Absent { for_good }))
    }

    /// The commit that the revision had when it was last read, if the cache has the model's file or folder from it.
    fn cached_commit(&self) -> Option<Commit> {
        let hash = self.cache.commit_of(self.address.revision())?;
        self.cache
            .file(&hash, &self.file(&Member::Itself))?
            .exists()
            .then_some(Commit { hash, offline: true })
    }

    /// A commit never changes, so it is the stamp of every file.
    fn stamp(&self) -> Result<Stamp> {
        Ok(Stamp::new(self.commit()?.hash, true))
    }
}

impl Source for HubSource {
    fn key(&self) -> std::ffi::OsString {
        self.address.to_string().into()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn stamps(&self, members: &[Member]) -> Result<Vec<Option<Stamp>>> {
        Ok(vec![Some(self.stamp()?); members.len()])
    }

    fn absent(&self) -> Result<Option<Stamp>> {
        self.stamp().map(Some)
    }

    fn open(&self, member: &Member) -> Result<Option<Box<dyn Opened>>> {
        let (Commit { hash, offline }, file, stamp) = (self.commit()?, self.file(member), self.stamp()?);
        if !self.address.may_have(member) {
            return Ok(None);
        }
        let cached = || -> Option<Box<dyn Opened>> {
            let file = File::open(self.cache.file(&hash, &file)?).ok()?;
            let size = file.metadata().ok().filter(|found| found.is_file())?.len();
            Some(Box::new(Fetched { content: Box::new(file), size, stamp }))
        };
        if let Some(found) = cached() {
            return Ok(Some(found));
        }
        if offline || self.cache.is_known_absent(&hash, &file) {
            return Ok(None);
        }
        match self.request(&hash, member, true)? {
            Err(Failure::Absent { for_good }) => {
                if for_good {
                    self.cache.note_absent(&hash, &file);
                }
                Ok(None)
            }
            Ok(Answer { etag, content, is_whole, .. }) => {
                if is_whole && let Err(cause) = self.cache.save(&hash, &file, &etag, &content) {
                    log::warn!("{}: cannot save it in the hub's cache: {cause}", self.address.of(member));
                }
                let size = content.len() as u64;
                Ok(cached().or_else(|| {
                    Some(Box::new(Fetched { content: Box::new(Cursor::new(content)), size, stamp }))
                }))
            }
            Err(cause @ (Failure::Unreachable(_) | Failure::Busy(..))) => {
                Err(failed(format_args!("the download of {} failed: {cause}", file.join("/"))))
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// Only now does the revision move, so that a download that fails leaves the last whole version for offline use.
    fn finish(&self) {
        if let Some(Commit { hash, offline: false }) = &*self.commit.borrow() {
            self.cache.set_commit(self.address.revision(), hash);
        }
    }

    fn not_found(&self, member: &Member) -> Error {
        let place = match &*self.commit.borrow() {
            Some(Commit { offline: true, .. }) => "the hub's cache",
            _ => "the hub",
        };
        match member {
            Member::Itself => {
                not_found(format_args!("model not found: {place} has no such repository, revision or file"))
            }
            _ => not_found(format_args!("{} was not found in {place}", self.address.of(member))),
        }
    }
}
