//! A model's folder as MLflow saves it. Its `MLmodel` names the file of each flavour, and may have a signature.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Imported;
use crate::base::{Options, Result, bail, error, excerpt};
use crate::ir::{Assumption, Signature};

pub(crate) const MANIFEST: &str = "MLmodel";

/// The flavours whose `data` is a model file.
const FLAVOURS: [&str; 5] = ["sklearn", "xgboost", "lightgbm", "catboost", "onnx"];
const ENCODER_FLAVOUR: &str = "sentence_transformers";
const ENCODER_FOLDER: &str = "model.sentence_transformer";

#[derive(Deserialize)]
struct Document {
    flavors: BTreeMap<String, Flavour>,
    signature: Option<SavedSignature>,
}

#[derive(Deserialize)]
struct Flavour {
    #[serde(alias = "pickled_model")]
    data: Option<String>,
    model_class: Option<String>,
}

#[derive(Deserialize)]
struct SavedSignature {
    /// A list of [`Column`], as JSON.
    inputs: Option<String>,
}

#[derive(Deserialize)]
struct Column {
    name: Option<serde_json::Value>,
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "tensor-spec")]
    tensor: Option<Tensor>,
}

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
}

impl Column {
    /// A frame's columns may be numbered instead, and a tensor's name is not that of a feature.
    fn name(&self) -> Option<&str> {
        self.name.as_ref().filter(|_| self.tensor.is_none())?.as_str()
    }

    fn is_f32(&self) -> bool {
        self.tensor.as_ref().map_or(self.kind == "float", |tensor| tensor.dtype == "float32")
    }
}

pub(crate) struct Manifest {
    pub text: Vec<u8>,
    /// The model's file or folder.
    pub path: String,
    pub is_encoder: bool,
    /// Whether it is XGBoost's `Booster`, which unlike the estimators uses the trees after its best round.
    uses_all_trees: bool,
    columns: Vec<Column>,
}

impl Manifest {
    pub fn parse(text: Vec<u8>) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let cause = cause.to_string();
            error!(
                Format,
                "its {MANIFEST} is not as MLflow writes it: {}",
                cause.lines().next().unwrap_or_default()
            )
        };
        let Document { flavors, signature } =
            serde_saphyr::from_slice(&text).map_err(|cause| invalid(&cause))?;
        let inputs = signature.and_then(|signature| signature.inputs);
        let columns =
            serde_json::from_str(inputs.as_deref().unwrap_or("[]")).map_err(|cause| invalid(&cause))?;
        let with_file = FLAVOURS.into_iter().find_map(|name| Some((name, flavors.get(name)?.data.clone()?)));
        let (flavour, path) = match with_file {
            Some(found) => found,
            None if flavors.contains_key(ENCODER_FLAVOUR) => (ENCODER_FLAVOUR, ENCODER_FOLDER.to_owned()),
            None => bail!(
                Format,
                "this MLflow model has only the flavours {}, and no Python code is ever run; log it with {} or {ENCODER_FLAVOUR}",
                excerpt(&Vec::from_iter(flavors.into_keys()).join(", ")),
                FLAVOURS.join(", ")
            ),
        };
        if path.ends_with(".pkl") {
            bail!(
                Format,
                "its '{}' is a Python pickle, which is never loaded because it can run code; load the model in Python, \
                 then run `mlflow.{flavour}.log_model(model, serialization_format=\"skops\")`",
                excerpt(&path)
            );
        }
        let uses_all_trees =
            flavors[flavour].model_class.as_deref().unwrap_or("Booster").ends_with("Booster")
                && flavour == "xgboost";
        Ok(Self { text, path, is_encoder: flavour == ENCODER_FLAVOUR, uses_all_trees, columns })
    }

    /// Imports the model's file with the options that the manifest adds, and applies the signature.
    pub fn import(
        &self,
        options: &Options,
        import: impl Fn(&Options) -> Result<Imported>,
    ) -> Result<Imported> {
        let mut own = Options::default();
        if self.uses_all_trees {
            own.set("trees", vec!["all".to_owned()]);
        }
        let mut imported = import(&options.or(&own))?;
        if self.columns.is_empty() {
            return Ok(imported);
        }
        // MLflow converts each column to its type in the signature, so the types in a query do not matter.
        if imported.signature.assumptions.contains(&Assumption::Float64Features) {
            let singles = self.float32_features(&imported.signature);
            if !singles.is_empty() {
                own.set("float32", singles);
                imported = import(&options.or(&own))?;
            }
            imported.signature.assumptions.retain(|assumption| *assumption != Assumption::Float64Features);
        }
        self.name_features(&mut imported.signature);
        Ok(imported)
    }

    fn float32_features(&self, signature: &Signature) -> Vec<String> {
        let named =
            BTreeMap::from_iter(self.columns.iter().filter_map(|column| Some((column.name()?, column))));
        let is_f32 = |(position, name): &(usize, &String)| {
            let by_position = || self.columns.get(*position).or(self.columns.last());
            named.get(name.as_str()).copied().or_else(by_position).is_some_and(Column::is_f32)
        };
        signature
            .inputs
            .iter()
            .map(|input| &input.name)
            .enumerate()
            .filter(is_f32)
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// A model that was trained on an array takes the signature's columns in order.
    fn name_features(&self, signature: &mut Signature) {
        let names =
            self.columns.iter().map(|column| column.name().map(str::to_owned)).collect::<Option<Vec<_>>>();
        let Some(names) = names.filter(|names| names.len() == signature.features()) else { return };
        let is_numbered = |(position, name): (usize, &String)| {
            name.strip_suffix(&position.to_string())
                .is_some_and(|start| ["f", "x", "Column_"].contains(&start))
        };
        match &mut signature.inputs[..] {
            [_] => signature.feature_names = names,
            inputs
                if inputs.len() == names.len()
                    && inputs.iter().map(|input| &input.name).enumerate().all(is_numbered) =>
            {
                inputs.iter_mut().zip(names).for_each(|(input, name)| input.name = name);
            }
            _ => {}
        }
    }
}
