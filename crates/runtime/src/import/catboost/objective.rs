//! What a model's scores mean: its loss function and its classes, which are JSON in its metadata.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::table::{Table, damaged};
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Options, Result, bail, excerpt};
use crate::import::booster::Link;
use crate::ir::{Activation, BinaryOp, ElementType, Graph, Labels, Meaning, Op};

/// The losses whose prediction is the raw score.
const UNLINKED: [&str; 31] = [
    "RMSE",
    "MAE",
    "Quantile",
    "MultiQuantile",
    "Expectile",
    "LogLinQuantile",
    "MAPE",
    "Lq",
    "Huber",
    "LogCosh",
    "Cox",
    "SurvivalAft",
    "RMSPE",
    "MultiRMSE",
    "MultiRMSEWithMissingValues",
    "PairLogit",
    "PairLogitPairwise",
    "YetiRank",
    "YetiRankPairwise",
    "QueryRMSE",
    "QuerySoftMax",
    "QueryCrossEntropy",
    "GroupQuantile",
    "StochasticFilter",
    "StochasticRank",
    "LambdaMart",
    "Combination",
    "UserPerObjMetric",
    "UserQuerywiseMetric",
    "PythonUserDefinedPerObject",
    "PythonUserDefinedMultiTarget",
];

#[derive(Deserialize)]
struct Parameters {
    loss_function: Option<Loss>,
}

#[derive(Deserialize)]
struct Loss {
    #[serde(rename = "type")]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassParameters {
    classes_count: usize,
    class_names: Vec<Value>,
    /// For each score, the position of its class among the names, or else its number.
    class_to_label: Vec<f64>,
}

pub(super) struct Objective {
    link: Link,
    /// Whether the second score is the logarithm of a standard deviation, and is to become a variance.
    has_variance: bool,
    pub meaning: Meaning,
    pub labels: Option<Labels>,
    pub classes: Classes,
    /// The raw score above which the second of two classes is predicted, if that is not 0.
    pub threshold: Option<f64>,
}

/// How the trees' scores become outputs.
pub(super) struct Classes {
    pub outputs: usize,
    /// The output of each score. A class may be declared, and yet have had no rows.
    pub trained: Vec<usize>,
}

struct Metadata<'a>(&'a [Table<'a>]);

impl Metadata<'_> {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(entry) =
            self.0.iter().find(|entry| entry.or(0, &[][..]).is_ok_and(|own: &[u8]| own == key.as_bytes()))
        else {
            return Ok(None);
        };
        serde_json::from_slice(entry.or(1, &[][..])?)
            .map_err(|_| damaged(format_args!("its '{key}' is not as expected")))
    }
}

impl Objective {
    pub fn read(metadata: &[Table], scores: usize, options: &Options) -> Result<Self> {
        let metadata = Metadata(metadata);
        if !(1..=MAX_OUTPUTS).contains(&scores) {
            bail!(Limit, "the model has {scores} outputs; it needs one, and the limit is {MAX_OUTPUTS}");
        }
        // A sum of models has only its loss.
        let of_training = metadata.get::<Parameters>("params")?.and_then(|all| all.loss_function);
        let loss = metadata.get::<Loss>("loss_function")?.or(of_training).map(|loss| loss.name);
        let declared =
            metadata.get::<ClassParameters>("class_params")?.or(metadata.get("multiclass_params")?);
        let (link, meaning) = match (loss.as_deref(), scores) {
            (Some("Logloss" | "CrossEntropy" | "Focal"), 1) => (Link::Sigmoid(1.0), Meaning::Probabilities),
            (Some("MultiClass"), 2..) => (Link::Softmax, Meaning::Probabilities),
            (Some("MultiClassOneVsAll"), 2..) => (Link::Sigmoid(1.0), Meaning::Probabilities),
            (Some("MultiLogloss" | "MultiCrossEntropy"), _) => (Link::Sigmoid(1.0), Meaning::Values),
            (Some("Poisson" | "Tweedie"), _) => (Link::Exp, Meaning::Values),
            (Some("RMSEWithUncertainty"), 2) => (Link::Identity, Meaning::Values),
            (Some(name), _) if UNLINKED.contains(&name) => (Link::Identity, Meaning::Values),
            _ if options.drops_link()? => (Link::Identity, Meaning::Values),
            (name, _) => bail!(
                Format,
                "{}; add {} to the model's path for its raw scores",
                name.map_or("the file does not record a loss function".to_owned(), |name| format!(
                    "the loss function '{}' is not supported",
                    excerpt(name)
                )),
                options.to_add("output", ["none"])
            ),
        };
        let mut objective = Self {
            link,
            has_variance: loss.as_deref() == Some("RMSEWithUncertainty") && scores == 2,
            meaning,
            labels: None,
            classes: Classes { outputs: scores, trained: (0..scores).collect() },
            threshold: None,
        };
        match (meaning, options.list("labels")) {
            (Meaning::Values, None) => {}
            (Meaning::Values, _) => {
                bail!(Options, "labels= does not apply, because the model does not choose among classes")
            }
            (_, given) => {
                objective.read_classes(declared.unwrap_or_default(), given)?;
                let chance = metadata
                    .get::<f64>("binclass_probability_threshold")?
                    .filter(|&own| own != 0.5 && scores == 1);
                objective.threshold = chance.map(|chance| -(1.0 / chance - 1.0).ln());
            }
        }
        Ok(objective)
    }

    fn read_classes(&mut self, declared: ClassParameters, given: Option<&[String]>) -> Result<()> {
        let ClassParameters { classes_count, class_names, class_to_label } = declared;
        let (scores, count) = (self.classes.outputs, classes_count.max(class_names.len()));
        if scores > 1 && count > 0 {
            let trained = Vec::from_iter(class_to_label.iter().map(|&label| label as usize));
            if count > MAX_OUTPUTS || trained.len() != scores || trained.iter().any(|&output| output >= count)
            {
                return Err(damaged("its classes do not fit its scores"));
            }
            self.classes = Classes { outputs: count, trained };
        }
        let name = |value: &Value| match value {
            Value::String(text) => text.clone(),
            &Value::Bool(flag) => u8::from(flag).to_string(),
            other => other.to_string(),
        };
        let count = self.classes.outputs.max(2);
        let names = match class_names.len() {
            0 if class_to_label.len() == count => class_to_label.iter().map(f64::to_string).collect(),
            0 => (0..count).map(|class| class.to_string()).collect(),
            _ => Vec::from_iter(class_names.iter().map(name)),
        };
        self.labels = Some(match given {
            Some(labels) => Labels::of_outputs(labels, self.classes.outputs)?,
            None if names.len() != count => return Err(damaged("its classes do not fit its scores")),
            None if class_names.first().is_some_and(Value::is_string) => Labels::Text(names),
            None => Labels::new(names),
        });
        Ok(())
    }

    /// Turns the graph's raw scores into predictions, followed by the class if there is a threshold.
    pub fn add_link(&self, graph: &mut Graph) -> Result<()> {
        let scores = graph.output();
        let linked = self.link.add_to(graph)?;
        let parts = if self.has_variance {
            let mean = graph.then(Op::Select([0].into()))?;
            graph.push(Op::Select([1].into()), &[scores])?;
            graph.then_with(BinaryOp::Mul, vec![2.0])?;
            [mean, graph.then(Op::Activation(Activation::Exp))?]
        } else if let Some(threshold) = self.threshold {
            let threshold = graph.push_as(ElementType::F64, Op::constant(vec![threshold]), &[])?;
            [linked, graph.push(Op::Binary(BinaryOp::Less), &[threshold, scores])?]
        } else {
            return Ok(());
        };
        graph.push(Op::Concat, &parts).map(drop)
    }
}
