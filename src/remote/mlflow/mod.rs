//! Models on an MLflow server: `models:/name/3`, `models:/name@alias`, `models:/model-id` and `runs:/id/path`.
//!
//! The server itself reads each file from wherever it keeps artifacts. So it cannot send a query to a local path or to
//! another host, and its own credentials are the only ones that are needed.

mod client;

use std::cell::OnceCell;
use std::io::Cursor;
use std::sync::Arc;

use datafusion_predict_runtime::source::{Member, Opened, Source, Stamp};
use datafusion_predict_runtime::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::StatusCode;
use serde_json::{Value, json};

pub(super) use self::client::Client;
use self::client::{Answer, Request};
use super::address::{Address, MLFLOW_MODELS};
use super::download::Fetched;
use super::failure::{failed, invalid, not_found};
use super::io::Io;

const MANIFEST: &str = "MLmodel";
/// What has a meaning of its own in a location.
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'@').add(b'{');

/// What a location asks for.
enum Wanted {
    Alias {
        name: String,
        alias: String,
    },
    /// The latest version in a stage, or with `None` in any.
    Stage {
        name: String,
        stage: Option<String>,
    },
    Folder(Folder),
}

/// Where a model's files are.
#[derive(Clone, Hash)]
enum Folder {
    Version { name: String, version: u64 },
    Logged { id: String },
    InRun { id: String, path: String },
}

pub(super) struct MlflowSource {
    address: Address,
    wanted: Wanted,
    client: Arc<Client>,
    io: Arc<Io>,
    /// The folder and its manifest. They are found once, so that all the files come from one version.
    found: OnceCell<Result<(Folder, Vec<u8>)>>,
}

impl MlflowSource {
    pub fn new(address: Address, client: Arc<Client>, io: Arc<Io>) -> Result<Self> {
        let is_id =
            |id: &str| id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        let wanted = match (address.scheme == MLFLOW_MODELS, &address.path[..], address.revision.clone()) {
            _ if !address.host.is_empty() => None,
            (true, [name], Some(alias)) => Some(Wanted::Alias { name: name.clone(), alias }),
            (true, [id], None) if is_id(id) => Some(Wanted::Folder(Folder::Logged { id: id.clone() })),
            (true, [name, last], None) => Some(match (name.clone(), last.parse()) {
                (name, Ok(version)) => Wanted::Folder(Folder::Version { name, version }),
                (name, Err(_)) => Wanted::Stage {
                    name,
                    stage: (!last.eq_ignore_ascii_case("latest")).then(|| last.clone()),
                },
            }),
            (false, [id, path @ ..], _) if is_id(id) => {
                Some(Wanted::Folder(Folder::InRun { id: id.clone(), path: path.join("/") }))
            }
            _ => None,
        };
        let forms = "a model in MLflow is written models:/name/3, models:/name@alias, models:/model-id or runs:/id/path";
        Ok(Self {
            address,
            wanted: wanted.ok_or_else(|| invalid(forms))?,
            client,
            io,
            found: OnceCell::new(),
        })
    }

    /// `shown` names the file in reports of progress.
    fn send(&self, request: Request, shown: Option<String>) -> Result<Answer> {
        let (client, io) = (Arc::clone(&self.client), Arc::clone(&self.io));
        self.io.wait(async move {
            client
                .send(&request, &|bytes, total| shown.iter().for_each(|url| io.report(url, bytes, total)))
                .await
        })
    }

    /// A call of the REST API.
    fn call(
        &self,
        name: &str,
        query: Vec<(&'static str, String)>,
        body: Option<Value>,
    ) -> Result<Result<Value, StatusCode>> {
        let path = ["api", "2.0", "mlflow"].into_iter().chain(name.split('/')).map(str::to_owned).collect();
        let request = Request { is_for_registry: name.starts_with("registered-models"), path, query, body };
        match self.send(request, None)? {
            Ok(text) => serde_json::from_slice(&text).map(Ok).map_err(|_| not_mlflow()),
            Err(status) => Ok(Err(status)),
        }
    }

    fn file(&self, folder: &Folder, file: &str) -> Result<Option<Vec<u8>>> {
        let (path, query) = match folder.clone() {
            Folder::Version { name, version } => (
                "model-versions/get-artifact".to_owned(),
                vec![("name", name), ("version", version.to_string()), ("path", file.into())],
            ),
            Folder::Logged { id } => (
                format!("ajax-api/2.0/mlflow/logged-models/{id}/artifacts/files"),
                vec![("artifact_file_path", file.into())],
            ),
            Folder::InRun { id, path } => (
                "get-artifact".to_owned(),
                vec![("run_id", id), ("path", format!("{path}/{file}").trim_start_matches('/').into())],
            ),
        };
        let (is_for_registry, path) =
            (matches!(folder, Folder::Version { .. }), path.split('/').map(str::to_owned).collect());
        let shown = (file != MANIFEST).then(|| format!("{}/{file}", self.address));
        Ok(self.send(Request { is_for_registry, path, query, body: None }, shown)?.ok())
    }

    fn found(&self) -> Result<&(Folder, Vec<u8>)> {
        let find = || {
            let mut folder = self.resolve()?;
            let mut manifest = self.file(&folder, MANIFEST)?;
            // Since MLflow 3, a model is stored apart from the run that logged it.
            if let (Folder::InRun { id, path }, None) = (&folder, &manifest) {
                folder = self.logged_by(id, path)?;
                manifest = self.file(&folder, MANIFEST)?;
            }
            Ok((folder, manifest.ok_or_else(|| self.not_found(&Member::Itself))?))
        };
        self.found.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    fn resolve(&self) -> Result<Folder> {
        let (name, versions, lacked) = match &self.wanted {
            Wanted::Folder(folder) => return Ok(folder.clone()),
            Wanted::Alias { name, alias } => {
                let answer = self.call(
                    "registered-models/alias",
                    vec![("name", name.clone()), ("alias", alias.clone())],
                    None,
                )?;
                (name, answer.map(|answer| json!([answer["model_version"]])), format!("alias '{alias}'"))
            }
            Wanted::Stage { name, stage } => {
                let query =
                    [("name", name.clone())].into_iter().chain(stage.clone().map(|stage| ("stages", stage)));
                let answer = self.call("registered-models/get-latest-versions", query.collect(), None)?;
                let lacked = stage
                    .as_ref()
                    .map_or("version".to_owned(), |stage| format!("version in the stage '{stage}'"));
                (name, answer.map(|answer| answer["model_versions"].clone()), lacked)
            }
        };
        if versions == Err(StatusCode::NOT_FOUND) {
            return Err(not_found(format_args!("model not found: the registry has no model named '{name}'")));
        }
        let versions = versions.iter().filter_map(Value::as_array).flatten();
        let latest = versions.filter_map(|own| own["version"].as_str()?.parse().ok()).max();
        let version =
            latest.ok_or_else(|| not_found(format_args!("model not found: '{name}' has no {lacked}")))?;
        Ok(Folder::Version { name: name.clone(), version })
    }

    /// The newest model that a run has logged under this name.
    fn logged_by(&self, run: &str, name: &str) -> Result<Folder> {
        let answer = self.call("runs/get", vec![("run_id", run.to_owned())], None)?;
        let answer = answer.map_err(|_| not_found("model not found: the server has no such run"))?;
        let filter = format!("source_run_id = '{run}' AND name = '{}'", name.replace('\'', "''"));
        let search = json!({ "experiment_ids": [answer["run"]["info"]["experiment_id"]], "filter": filter });
        // A server before MLflow 3 has no such call.
        let models = self.call("logged-models/search", Vec::new(), Some(search)).ok().and_then(Result::ok);
        let id = models.as_ref().and_then(|own| own["models"][0]["info"]["model_id"].as_str());
        Ok(Folder::Logged { id: id.ok_or_else(|| self.not_found(&Member::Itself))?.to_owned() })
    }

    /// The manifest is different each time that a model is saved.
    fn stamp(&self) -> Result<Stamp> {
        Ok(Stamp::new(self.found()?, true))
    }
}

fn not_mlflow() -> Error {
    failed("the server does not answer as MLflow does; a proxy may be asking for a login")
}

impl Source for MlflowSource {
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
        let ((folder, manifest), stamp) = (self.found()?, self.stamp()?);
        let content = match member {
            Member::Within(name) if name == MANIFEST => Some(manifest.clone()),
            Member::Within(name) => self.file(folder, name)?,
            Member::Itself | Member::Beside(_) => None,
        };
        Ok(content.map(|content| {
            Box::new(Fetched { size: content.len() as u64, content: Box::new(Cursor::new(content)), stamp })
                as _
        }))
    }

    fn permanent_location(&self) -> Option<String> {
        let Ok((Folder::Version { name, version }, _)) = self.found() else { return None };
        Some(format!("{MLFLOW_MODELS}:/{}/{version}", utf8_percent_encode(name, RESERVED)))
    }

    fn not_found(&self, member: &Member) -> Error {
        not_found(match (member, &self.wanted) {
            (Member::Within(name) | Member::Beside(name), _) => format!("the model lacks its file '{name}'"),
            (_, Wanted::Folder(Folder::Logged { .. })) => {
                "model not found: the server has no model with this id; after a registered model's name, write /VERSION or @ALIAS".into()
            }
            (_, Wanted::Folder(Folder::InRun { path, .. })) => format!("model not found: the run has no model '{path}'"),
            _ => "model not found: the registry has no such model or version, or has lost its files".into(),
        })
    }
}
