//! The models under `models/trees/`, and what their libraries predict with them.

use std::fs;
use std::sync::Arc;

use datafusion_predict_runtime::{Model, Result, ValueType, Values};
use serde::Deserialize;

use crate::support::assert_close;
use crate::support::files::{self, example};

/// XGBoost adds its leaves in f32.
const TOLERANCE: (f64, f64) = (1e-6, 1e-6);

/// Rows, and the outputs that each of `files` gives for them.
#[derive(Deserialize)]
pub struct Case {
    pub files: Vec<String>,
    pub options: String,
    pub columns: Vec<Feature>,
    outputs: String,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Feature {
    /// With spaces between them.
    Numbers(String),
    Text(Vec<Option<String>>),
}

pub fn numbers(list: &str) -> Feature {
    Feature::Numbers(list.to_owned())
}

pub fn texts(list: &[Option<&str>]) -> Feature {
    Feature::Text(list.iter().map(|text| text.map(str::to_owned)).collect())
}

fn parse(list: &str) -> Vec<f64> {
    list.split(' ').map(|number| number.parse().unwrap()).collect()
}

impl Case {
    /// The cases of one version of a library.
    pub fn all(folder: &str) -> Vec<Self> {
        serde_json::from_slice(&bytes(&format!("{folder}/cases.json"))).unwrap()
    }

    pub fn of(file: &str) -> Self {
        let (folder, name) = file.split_once('/').unwrap();
        Self::all(folder).into_iter().find(|case| case.files.iter().any(|it| it == name)).unwrap()
    }

    pub fn outputs(&self) -> Vec<f64> {
        parse(&self.outputs)
    }

    #[track_caller]
    pub fn check(&self, model: &Model) {
        assert_close(&run(model, &self.columns).unwrap(), &self.outputs(), TOLERANCE, model.name());
    }
}

pub fn bytes(file: &str) -> Vec<u8> {
    fs::read(example(&format!("trees/{file}"))).unwrap()
}

pub fn text(file: &str) -> String {
    String::from_utf8(bytes(file)).unwrap()
}

pub fn load(file: &str, options: &str) -> Result<Arc<Model>> {
    files::load(&example(&format!("trees/{file}")), options)
}

/// The text of `file`, with the first of each old part replaced by the new.
#[track_caller]
pub fn edited(file: &str, edits: &[(&str, &str)]) -> Vec<u8> {
    let mut text = text(file);
    for (old, new) in edits {
        assert!(text.contains(old), "{file} lacks {old}");
        text = text.replacen(old, new, 1);
    }
    text.into_bytes()
}

/// Scores `columns`, whose numbers are converted to the types that the model asks for.
pub fn run(model: &Model, columns: &[Feature]) -> Result<Vec<f32>> {
    let forms = columns.iter().map(|column| match column {
        Feature::Numbers(list) => {
            let wide = parse(list);
            (wide.iter().map(|&number| number as f32).collect(), wide, Vec::new())
        }
        Feature::Text(list) => (Vec::new(), Vec::new(), list.iter().map(Option::as_deref).collect()),
    });
    let forms: Vec<(Vec<f32>, _, _)> = forms.collect();
    let inputs = forms.iter().zip(&model.signature().inputs);
    let inputs = inputs.map(|((narrow, wide, text), input)| match input.value_type {
        ValueType::F32 => Values::F32(narrow),
        ValueType::Text | ValueType::Category => Values::Text(text),
        _ => Values::F64(wide),
    });
    let rows = forms[0].1.len().max(forms[0].2.len());
    let mut outputs = vec![0.0; rows * model.signature().outputs];
    model.run(&inputs.collect::<Vec<_>>(), &mut outputs)?;
    Ok(outputs)
}
