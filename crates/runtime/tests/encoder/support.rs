//! Copies of the saved encoders, with changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion_predict_runtime::{Model, ModelCache, ModelSpec, Result, Values};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BERT: &str = "tiny_encoder";

/// In the repository, or in the copy that `scripts/gpu-check` carries.
pub fn fixture(name: &str) -> PathBuf {
    let repository = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::env::var_os("DFPREDICT_TEST_ROOT").map_or_else(repository, PathBuf::from).join("models").join(name)
}

pub fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// The texts and the cases that `models/encoders.py` wrote.
pub fn listing() -> Value {
    read_json(&fixture("encoders/cases.json"))
}

pub fn texts(listing: &Value) -> Vec<&str> {
    listing["texts"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
}

pub struct Folder(TempDir);

impl Folder {
    pub fn of(name: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        copy(&fixture(name), folder.0.path());
        folder
    }

    pub fn of_case(case: &Value) -> Self {
        Self::of(case["folder"].as_str().unwrap()).changed(&case["changes"])
    }

    /// For each file named, null removes it, an object replaces those of its keys, and anything else is its
    /// new content.
    pub fn changed(self, changes: &Value) -> Self {
        for (name, change) in changes.as_object().unwrap() {
            let file = self.file(name);
            match change {
                Value::Null => fs::remove_file(file).unwrap(),
                Value::String(text) => fs::write(file, text).unwrap(),
                Value::Object(keys) => {
                    let mut merged = if file.exists() { read_json(&file) } else { json!({}) };
                    merged.as_object_mut().unwrap().extend(keys.clone());
                    merged.as_object_mut().unwrap().retain(|_, value| !value.is_null());
                    fs::write(file, merged.to_string()).unwrap();
                }
                other => fs::write(file, other.to_string()).unwrap(),
            }
        }
        self
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn load(&self) -> Result<Encoder> {
        self.load_with("")
    }

    pub fn load_with(&self, options: &str) -> Result<Encoder> {
        let spec = ModelSpec::parse(&format!("{}#{options}", self.0.path().display()))?;
        ModelCache::new(usize::MAX).current(&spec).map(Encoder)
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

pub struct Encoder(pub Arc<Model>);

impl Encoder {
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<f32>> {
        let texts: Vec<Option<&str>> = texts.iter().copied().map(Some).collect();
        let mut vectors = vec![f32::NAN; texts.len() * self.0.signature().outputs];
        self.0.run(&[Values::Text(&texts)], &mut vectors).map(|()| vectors)
    }
}
