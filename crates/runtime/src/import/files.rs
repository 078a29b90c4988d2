//! The content of all of a model's files.

use super::mlflow::Manifest;
use super::{Imported, SideFiles, encoder, family};
use crate::base::source::Template;
use crate::base::{Options, Result};
use crate::ir::{Evaluator, Registers};

pub(crate) enum Files {
    /// A model file, and those that hold its weights.
    Single(Vec<u8>, SideFiles),
    /// A text encoder's folder.
    Encoder(SideFiles),
    /// MLflow's description of a model, and the model.
    Mlflow(Manifest, Box<Self>),
    /// The models that match a template, by their paths.
    Family(Template, Vec<(String, Self)>),
}

impl Files {
    /// A hash of the content, and of any options that come with it. It is the same wherever the files are.
    pub fn version(&self, options: &Options) -> String {
        let mut hasher = blake3::Hasher::new();
        self.hash(&mut hasher);
        if *options != Options::default() {
            hasher.update(format!("{options:?}").as_bytes());
        }
        hasher.finalize().to_hex()[..16].to_owned()
    }

    fn hash(&self, hasher: &mut blake3::Hasher) {
        let others = match self {
            Self::Single(bytes, sides) => {
                hasher.update(bytes);
                sides
            }
            Self::Encoder(files) => files,
            Self::Mlflow(manifest, files) => {
                return files.hash(hasher.update(blake3::hash(&manifest.text).as_bytes()));
            }
            Self::Family(_, models) => {
                return models.iter().for_each(|(path, files)| {
                    files.hash(hasher.update(blake3::hash(path.as_bytes()).as_bytes()))
                });
            }
        };
        for (name, content) in others {
            hasher.update(name.as_bytes()).update(blake3::hash(content).as_bytes());
        }
    }

    /// A text model's layers are packed for `registers`.
    pub fn import(self, options: &Options, evaluate: Evaluator, registers: Registers) -> Result<Imported> {
        match self {
            Self::Single(bytes, sides) => super::import(&bytes, &sides, options, evaluate),
            Self::Encoder(files) => encoder::import(files, options, registers),
            Self::Mlflow(manifest, files) => match *files {
                Self::Single(bytes, sides) => {
                    manifest.import(options, |own| super::import(&bytes, &sides, own, evaluate))
                }
                other => other.import(options, evaluate, registers),
            },
            Self::Family(template, models) => {
                let import = |(path, files): (String, Self)| {
                    files
                        .import(options, evaluate, registers)
                        .map_err(|error| error.about(&path))
                        .map(|model| (path, model))
                };
                family::combine(&template, models.into_iter().map(import))
            }
        }
    }
}
