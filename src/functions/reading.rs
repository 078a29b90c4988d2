//! The ways to read a model's outputs.

use std::fmt;

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{Meaning, Signature};

use super::{ScoredTable, embed, predict, predict_contributions, predict_label, predict_value};
use crate::error::{Problem, refuse};

/// Which of the model functions a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reading {
    Outputs,
    Value,
    Label,
    Embedding,
    /// `predict(...)[i]`, counted from 0. It builds no list.
    Element(usize),
    Contributions,
    /// The last of the contributions.
    Baseline,
    /// The others, as a struct.
    ContributionsByFeature,
}

impl Reading {
    /// Those that are SQL functions.
    pub const ALL: [Self; 5] =
        [Self::Outputs, Self::Value, Self::Label, Self::Embedding, Self::Contributions];
    /// Those that only `explain_table` has.
    #[cfg(feature = "proto")]
    pub const OF_TABLES: [Self; 2] = [Self::Baseline, Self::ContributionsByFeature];

    /// Whether it reads the outputs of the [explained](datafusion_predict_runtime::Model::explained) model.
    pub fn explains(self) -> bool {
        matches!(self, Self::Contributions | Self::Baseline | Self::ContributionsByFeature)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Outputs | Self::Element(_) => "predict",
            Self::Value => "predict_value",
            Self::Label => "predict_label",
            Self::Embedding => "embed",
            Self::Contributions => "predict_contributions",
            Self::Baseline | Self::ContributionsByFeature => ScoredTable::Explain.name(),
        }
    }

    pub fn documentation(self) -> &'static Documentation {
        match self {
            Self::Outputs | Self::Element(_) => &predict::DOCUMENTATION,
            Self::Value => &predict_value::DOCUMENTATION,
            Self::Label => &predict_label::DOCUMENTATION,
            Self::Embedding => &embed::DOCUMENTATION,
            Self::Contributions | Self::Baseline | Self::ContributionsByFeature => {
                &predict_contributions::DOCUMENTATION
            }
        }
    }

    /// The type of the result, if this reading makes sense for the model.
    pub fn result_type(self, model: &str, signature: &Signature) -> Result<DataType, Problem> {
        if signature.meaning == Meaning::HeadlessEmbedding && self != Self::Embedding {
            refuse!(
                "{model} has a head for a task, as a text classifier or a cross-encoder does, and running \
                 such a head is not supported; embed gives a text's vector from the layers before it"
            );
        }
        match self {
            Self::Outputs => Ok(predict::result_type(signature)),
            Self::Value => predict_value::result_type(model, signature),
            Self::Label => predict_label::result_type(model, signature),
            Self::Embedding => embed::result_type(model, signature),
            Self::Element(_) | Self::Baseline => Ok(DataType::Float32),
            Self::Contributions => Ok(predict_contributions::list_type(signature)),
            Self::ContributionsByFeature => Ok(DataType::Struct(predict_contributions::fields(signature))),
        }
    }

    pub fn read(self, signature: &Signature, outputs: &FixedSizeListArray) -> Result<ArrayRef, Problem> {
        match self {
            Self::Outputs | Self::Embedding | Self::Contributions => Ok(predict::read(signature, outputs)),
            Self::Element(index) => Ok(predict::read_element(outputs, index)),
            Self::Value => Ok(predict_value::read(signature, outputs)),
            Self::Label => predict_label::read(signature, outputs),
            Self::Baseline => Ok(predict::read_element(outputs, signature.features())),
            Self::ContributionsByFeature => predict_contributions::read_by_feature(signature, outputs),
        }
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Element(index) => write!(f, "{}[{}]", self.name(), index + 1),
            Self::Baseline => write!(f, "{}[baseline]", self.name()),
            Self::ContributionsByFeature => write!(f, "{}[contributions]", self.name()),
            _ => f.write_str(self.name()),
        }
    }
}
