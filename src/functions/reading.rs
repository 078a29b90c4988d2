//! The ways to read a model's outputs.

use std::fmt;

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{ModelSpec, Signature, Task};

use super::{
    ScoredTable, chunk_text, embed, model_argument, predict, predict_contributions, predict_label,
    predict_value,
};
use crate::boundary;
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
    /// `chunk_text`, which uses only the model's tokenizer.
    Chunks,
}

impl Reading {
    /// Those that are SQL functions.
    pub const ALL: [Self; 6] =
        [Self::Outputs, Self::Value, Self::Label, Self::Embedding, Self::Contributions, Self::Chunks];
    /// Those that only `explain_table` has.
    #[cfg(feature = "proto")]
    pub const OF_TABLES: [Self; 2] = [Self::Baseline, Self::ContributionsByFeature];

    /// Whether it reads the outputs of the [explained](datafusion_predict_runtime::Model::explained) model.
    pub fn explains(self) -> bool {
        matches!(self, Self::Contributions | Self::Baseline | Self::ContributionsByFeature)
    }

    /// Whether the call runs its model.
    pub fn runs_model(self) -> bool {
        self != Self::Chunks
    }

    fn needs_head(self) -> bool {
        !matches!(self, Self::Embedding | Self::Chunks)
    }

    /// Parses the call's first argument, given its value if it is a literal.
    pub fn model_argument(self, literal: Option<&ScalarValue>) -> Result<ModelSpec, Problem> {
        let mut spec = model_argument(literal)?;
        spec.needs_head = self.needs_head();
        Ok(spec)
    }

    /// What a call with this many `features` asks of a text model, if not its own task.
    pub fn task(self, spec: &ModelSpec, signature: &Signature, features: usize) -> Option<Task> {
        let has = |task: &Task| signature.of_task(*task).is_some();
        match self.needs_head() {
            true => spec.task.or((features == 2).then_some(Task::Pair).filter(has)),
            false => Some(Task::Embed).filter(has),
        }
    }

    /// The model's signature for that [task](Self::task).
    pub fn signature<'a>(
        self,
        spec: &ModelSpec,
        signature: &'a Signature,
        features: usize,
    ) -> Result<&'a Signature, Problem> {
        self.check_head(spec.name(), signature)?;
        Ok(self.task(spec, signature, features).and_then(|task| signature.of_task(task)).unwrap_or(signature))
    }

    /// Refuses to score with a text model whose head cannot be run.
    pub fn check_head(self, model: &str, signature: &Signature) -> Result<(), Problem> {
        let head = signature.unsupported_head.as_deref().filter(|_| self.needs_head());
        Ok(Signature::check_head(head).map_err(|error| error.about(model))?)
    }

    /// Fails if the types of the arguments after the model cannot fit it.
    pub fn check_arguments(
        self,
        model: &str,
        signature: &Signature,
        arguments: &[FieldRef],
    ) -> Result<(), Problem> {
        match self {
            Self::Chunks => chunk_text::check_arguments(model, arguments),
            _ => boundary::check_features(model, signature, arguments),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Outputs | Self::Element(_) => "predict",
            Self::Value => "predict_value",
            Self::Label => "predict_label",
            Self::Embedding => "embed",
            Self::Chunks => "chunk_text",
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
            Self::Chunks => &chunk_text::DOCUMENTATION,
            Self::Contributions | Self::Baseline | Self::ContributionsByFeature => {
                &predict_contributions::DOCUMENTATION
            }
        }
    }

    /// The type of the result, if this reading makes sense for the model.
    pub fn result_type(self, model: &str, signature: &Signature) -> Result<DataType, Problem> {
        match self {
            Self::Outputs => Ok(predict::result_type(signature)),
            Self::Value => predict_value::result_type(model, signature),
            Self::Label => predict_label::result_type(model, signature),
            Self::Embedding => embed::result_type(model, signature),
            Self::Chunks => chunk_text::result_type(model, signature),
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
            Self::Chunks => refuse!(Internal, "it reads no outputs"),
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
