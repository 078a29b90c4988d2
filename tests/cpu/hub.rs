//! Models on a server that answers as the Hugging Face hub does.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion_predict::Stores;
use tempfile::TempDir;

use crate::server::{Fault, Reply, Request, Server, scaling_model};
use crate::support::session::Session;

const QUERY: &str = "SELECT predict_value('hf://owner/name/heads/m.safetensors', 3)";

/// The hub, the other host that it sends downloads to, and the user's cache.
struct Hub {
    front: Server,
    files: Server,
    home: TempDir,
}

/// Commit `n` has a model that multiplies by `n`.
fn commit(number: u32) -> String {
    format!("{number:040x}")
}

fn blob(number: u32) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, &scaling_model(number as f32, 1));
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Hub {
    fn start() -> Self {
        let hub = Self { front: Server::start(), files: Server::start(), home: TempDir::new().unwrap() };
        hub.publish(2, None);
        hub
    }

    fn publish(&self, main: u32, fault: Option<Fault>) {
        let files = self.files.url.clone();
        self.front.answer(move |request| {
            let Some(rest) = request.path.strip_prefix("/owner/name/resolve/") else {
                return Reply::status(401).with("x-error-code", "RepoNotFound");
            };
            let number = match rest.split_once('/').unwrap() {
                (_, file) if file != "heads/m.safetensors" => {
                    return Reply::status(404).with("x-error-code", "EntryNotFound");
                }
                ("main", _) => main,
                ("refs%2Fpr%2F1", _) => 9,
                (hash, _) if hash.len() == 40 => u32::from_str_radix(hash, 16).unwrap(),
                _ => return Reply::status(404).with("x-error-code", "RevisionNotFound"),
            };
            Reply::status(302)
                .with("x-repo-commit", &commit(number))
                .with("x-linked-etag", &format!("\"{}\"", blob(number)))
                .with("location", &format!("{files}/{number}"))
        });
        let model = |request: &Request| scaling_model(request.path[1..].parse().unwrap(), 1);
        self.files.answer(move |request| Reply { fault, ..Reply::file(model(request), "other") });
    }

    /// A new process, as far as the hub can tell.
    async fn session(&self, more: &[(&str, &str)]) -> Session {
        let variables = [
            ("HF_ENDPOINT", self.front.url.as_str()),
            ("HF_HOME", self.home.path().to_str().unwrap()),
            ("HF_HUB_DOWNLOAD_TIMEOUT", "2"),
        ];
        let stores = Stores::from_variables([&variables, more].concat());
        Session::with("cpu", |engine, _| engine.stores(stores)).await
    }

    fn repository(&self) -> PathBuf {
        self.home.path().join("hub/models--owner--name")
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_is_downloaded_once_into_the_usual_cache() {
    let hub = Hub::start();
    for _ in 0..2 {
        assert_eq!(hub.session(&[]).await.rows(QUERY).await, ["6.0"]);
    }
    assert_eq!(hub.files.downloads(), ["/2"]);
    let link = format!("snapshots/{}/heads/m.safetensors", commit(2));
    let expected =
        [&format!("blobs/{}", blob(2)), "refs/main", &link].map(|file| hub.repository().join(file));
    assert_eq!(files_under(hub.home.path()), expected);
    assert_eq!(fs::read_to_string(&expected[1]).unwrap(), commit(2));
    assert_eq!(fs::read_link(&expected[2]).unwrap(), Path::new("../../../blobs").join(blob(2)));
}

#[tokio::test]
async fn a_revision_chooses_the_commit_and_a_new_commit_is_noticed() {
    let hub = Hub::start();
    let session = hub.session(&[]).await;
    assert_eq!(session.rows(QUERY).await, ["6.0"]);
    hub.publish(5, None);
    assert_eq!(session.rows(QUERY).await, ["15.0"]);
    let at = |revision: &str| QUERY.replace("name", &format!("name@{revision}"));
    assert_eq!(session.rows(&at("refs%2Fpr%2F1")).await, ["27.0"]);
    hub.front.requests();
    assert_eq!(session.rows(&at(&commit(2))).await, ["6.0"]);
    assert!(hub.front.requests().is_empty());
    session.assert_error(&at("v9"), "the hub has no such revision").await;
}

#[tokio::test]
async fn the_cache_serves_when_the_hub_is_off_or_down() {
    let hub = Hub::start();
    let offline = hub.session(&[("HF_HUB_OFFLINE", "1")]).await;
    offline.assert_error(QUERY, "not in the hub's cache, and HF_HUB_OFFLINE is set").await;
    assert!(hub.front.requests().is_empty());
    hub.session(&[]).await.run(QUERY).await;
    hub.front.answer(|_| Reply::status(503));
    assert_eq!(offline.rows(QUERY).await, ["6.0"]);
    assert_eq!(hub.session(&[]).await.rows(QUERY).await, ["6.0"]);
}

#[tokio::test]
async fn a_broken_download_leaves_the_cache_as_it_was() {
    let hub = Hub::start();
    let session = hub.session(&[]).await;
    session.run(QUERY).await;
    let before = files_under(hub.home.path());
    for (fault, cause) in [(Fault::CutOff, "bytes)"), (Fault::Stalls, "timed out")] {
        hub.publish(5, Some(fault));
        let message = session.error(QUERY).await;
        assert!(message.contains("hf://owner/name/heads/m.safetensors: the download of"), "{message}");
        assert!(message.contains(cause), "{message}");
        assert_eq!(files_under(hub.home.path()), before);
    }
    hub.files.answer(|_| Reply::file(scaling_model(7.0, 1), "other"));
    session.assert_error(QUERY, "does not match its checksum").await;
    assert_eq!(files_under(hub.home.path()), before);
    assert_eq!(hub.session(&[("HF_HUB_OFFLINE", "1")]).await.rows(QUERY).await, ["6.0"]);
    hub.publish(5, None);
    assert_eq!(session.rows(QUERY).await, ["15.0"]);
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_costs_only_downloads() {
    let hub = Hub::start();
    fs::write(hub.home.path().join("hub"), "a file where the folder should be").unwrap();
    assert_eq!(hub.session(&[]).await.rows(QUERY).await, ["6.0"]);
}

#[tokio::test]
async fn the_token_goes_to_the_hub_alone() {
    let hub = Hub::start();
    fs::write(hub.home.path().join("token"), "hf_saved\n").unwrap();
    for (number, variables, token) in
        [(3, &[][..], "Bearer hf_saved"), (4, &[("HF_TOKEN", "hf_set")], "Bearer hf_set")]
    {
        hub.publish(number, None);
        hub.session(variables).await.run(QUERY).await;
        let tokens = |server: &Server| -> Vec<_> {
            server.requests().iter().map(|request| request.headers.get("authorization").cloned()).collect()
        };
        assert!(tokens(&hub.front).iter().all(|sent| sent.as_deref() == Some(token)));
        assert_eq!(tokens(&hub.files), [None]);
    }
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let hub = Hub::start();
    let session = hub.session(&[]).await;
    for (url, cause) in [
        ("hf://owner/name/other.onnx", "model not found"),
        ("hf://owner/private", "does not exist, or is private or gated and needs HF_TOKEN"),
        ("hf://gpt2", "is written hf://owner/name"),
        ("hf://../name", "is written hf://owner/name"),
        ("hf://owner/name@..%2F..%2Fx/m", "cannot contain"),
    ] {
        let message = session.error(&format!("SELECT predict('{url}', 3)")).await;
        assert!(message.contains(url) && message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn an_encoder_comes_with_all_of_its_files() {
    let hub = Hub::start();
    hub.front.answer(|request| {
        let file = request.path.splitn(6, '/').last().unwrap();
        match fs::read(Path::new("models/tiny_encoder").join(file)) {
            // As some mirrors answer.
            Ok(content) if request.method == "GET" => Reply::file(content, "not a hash"),
            Ok(content) => Reply::file(content, "not a hash").with("x-repo-commit", &commit(1)),
            Err(_) => Reply::status(404).with("x-error-code", "EntryNotFound"),
        }
    });
    let sql = "SELECT embed('hf://owner/name', 'some words') = embed('models/tiny_encoder', 'some words')";
    assert_eq!(hub.session(&[]).await.rows(sql).await, ["true"]);
    hub.front.requests();
    assert_eq!(hub.session(&[]).await.rows(sql).await, ["true"]);
    assert_eq!(hub.front.downloads(), [""; 0]);
    assert_eq!(hub.session(&[("HF_HUB_OFFLINE", "1")]).await.rows(sql).await, ["true"]);
}
