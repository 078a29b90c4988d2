//! What a model takes and gives, and the form in which rows are handed to it.

use std::borrow::Cow;
use std::ops::Range;

use crate::base::{Result, Task, bail};
use crate::ir::Assumption;

/// Everything that planning a query needs to know of a model. It holds no weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// The inputs. A call's features fill them in order.
    pub inputs: Vec<InputSpec>,
    /// The names of the features within a sole input, if the file has them; else empty.
    pub feature_names: Vec<String>,
    /// The number of outputs for a row.
    pub outputs: usize,
    /// What the outputs mean.
    pub meaning: Meaning,
    /// The names of the classes, if known.
    pub labels: Option<Labels>,
    /// Whether each row's outputs are followed by the position of its class, which may not be that of the largest.
    pub gives_class: bool,
    /// What the file left open.
    pub assumptions: Vec<Assumption>,
    /// For a text model, the signature of each task that it can do. The first is its own.
    pub tasks: Vec<(Task, Self)>,
    /// The name of a text model's head, if its own answer comes from one that cannot be run.
    pub unsupported_head: Option<String>,
}

impl Signature {
    pub(crate) fn new(
        inputs: Vec<InputSpec>,
        outputs: usize,
        meaning: Meaning,
        labels: Option<Labels>,
    ) -> Self {
        let (feature_names, assumptions) = (Vec::new(), Vec::new());
        let (gives_class, tasks, unsupported_head) = (false, Vec::new(), None);
        Self {
            inputs,
            feature_names,
            outputs,
            meaning,
            labels,
            gives_class,
            assumptions,
            tasks,
            unsupported_head,
        }
    }

    /// The signature for `task`, if this is a text model that can do it.
    pub fn of_task(&self, task: Task) -> Option<&Self> {
        self.tasks.iter().find(|(own, _)| *own == task).map(|(_, signature)| signature)
    }

    /// Refuses to score with a text model whose `head` cannot be run.
    pub fn check_head(head: Option<&str>) -> Result<()> {
        let Some(head) = head else { return Ok(()) };
        bail!(
            Input,
            "it has a head for a task that is not supported: {head}; only a model for sequence classification \
             gives scores, and embed gives a text's vector from the layers before the head"
        )
    }

    /// The signature of the same model without its link function, which gives this many `margins`.
    pub(crate) fn unlinked(self, margins: usize) -> Self {
        let ranks_classes = margins > 1 && self.meaning != Meaning::Values;
        let (meaning, labels) =
            if ranks_classes { (Meaning::Scores, self.labels) } else { (Meaning::Values, None) };
        Self { outputs: margins, meaning, labels, gives_class: false, ..self }
    }

    /// The number of features, over all inputs.
    pub fn features(&self) -> usize {
        self.inputs.iter().map(|input| input.width).sum()
    }

    /// What columns are bound to by name: the inputs, or each feature if those have names of their own.
    pub fn named_inputs(&self) -> Cow<'_, [InputSpec]> {
        match &self.inputs[..] {
            [all] if !self.feature_names.is_empty() => {
                let one = |name: &String| InputSpec { name: name.clone(), width: 1, ..*all };
                self.feature_names.iter().map(one).collect()
            }
            inputs => Cow::Borrowed(inputs),
        }
    }
}

/// One of a model's inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputSpec {
    /// The name that a struct's field or a table's column is bound to it by.
    pub name: String,
    /// The type of its values.
    pub value_type: ValueType,
    /// The number of features in it.
    pub width: usize,
    /// Whether a feature may be missing: NaN in floats, `None` in text. Integers have no such value.
    pub accepts_missing: bool,
}

impl InputSpec {
    /// An input in which no feature may be missing.
    pub(crate) fn new(name: &str, value_type: ValueType, width: usize) -> Self {
        Self { name: name.to_owned(), value_type, width, accepts_missing: false }
    }
}

/// The type of an input's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ValueType {
    F32,
    F64,
    I64,
    Text,
    /// Text, for which an integer may be given. That stands for its decimal digits, and a boolean for 0 or 1.
    Category,
}

/// An input's values, row after row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Values<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    I64(&'a [i64]),
    Text(&'a [Option<&'a str>]),
}

impl Values<'_> {
    /// Their type and their number.
    pub(crate) fn shape(self) -> (ValueType, usize) {
        match self {
            Self::F32(values) => (ValueType::F32, values.len()),
            Self::F64(values) => (ValueType::F64, values.len()),
            Self::I64(values) => (ValueType::I64, values.len()),
            Self::Text(values) => (ValueType::Text, values.len()),
        }
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[range]),
            Self::F64(values) => Self::F64(&values[range]),
            Self::I64(values) => Self::I64(&values[range]),
            Self::Text(values) => Self::Text(&values[range]),
        }
    }
}

/// What a model's outputs mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// Quantities: the model is a regressor.
    Values,
    /// One score for each class, of which the largest wins.
    Scores,
    /// One probability for each class, or a single one for the second of two classes.
    Probabilities,
    /// The coordinates of a text's vector.
    Embedding,
    /// Each feature's contribution to another model's margin, and then the baseline.
    Contributions,
}

/// The names of a classifier's classes, in the order of its outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Labels {
    Integers(Vec<i64>),
    Text(Vec<String>),
    /// The library renumbered the classes from 0 for training, and did not save what they were.
    Unrecorded,
}

impl Labels {
    /// Integers if every label is written as one, so that `007` stays text.
    pub(crate) fn new(labels: Vec<String>) -> Self {
        let integer = |label: &String| label.parse::<i64>().ok().filter(|n| n.to_string() == *label);
        labels.iter().map(integer).collect::<Option<_>>().map_or(Self::Text(labels), Self::Integers)
    }

    /// The labels that a user gives to a model's outputs. A single probability has two classes.
    pub(crate) fn of_outputs(labels: &[String], outputs: usize) -> Result<Self> {
        let classes = outputs.max(2);
        if labels.len() != classes {
            bail!(Options, "labels names {} classes, but the model has {classes}", labels.len());
        }
        Ok(Self::new(labels.to_vec()))
    }
}
