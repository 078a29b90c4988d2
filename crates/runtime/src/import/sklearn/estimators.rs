//! The last step of a model, and what it gives.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::classes::by_class;
use super::scalar::Scalar;
use super::transformers::{steps, transform};
use super::{boosters, calibration, histogram, linear, trees};
use crate::base::{Result, bail};
use crate::ir::{Activation, BinaryOp, Meaning, Op, ValueId};

pub(super) const SEARCHES: [&str; 4] =
    ["GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"];

pub(super) struct Prediction {
    /// What `predict_proba` gives, or else `decision_function` with a column for each class, or `predict`.
    pub outputs: ValueId,
    pub meaning: Meaning,
    /// The scores before the link function. Two classes have one.
    pub margins: Option<ValueId>,
    /// Whether the estimator has a `decision_function`, which gives the margins.
    pub decides: bool,
    /// Whether its probabilities can tie where its margins do not, so that the margins must choose the class.
    pub flattens: bool,
    pub classes: Vec<Scalar>,
}

impl Prediction {
    pub fn of_values(outputs: ValueId, margins: ValueId) -> Self {
        let (margins, classes) = (Some(margins), Vec::new());
        Self { outputs, meaning: Meaning::Values, margins, decides: false, flattens: false, classes }
    }

    /// `probabilities` may have only that of the second of two classes.
    pub fn of_classes(
        b: &mut Builder,
        probabilities: ValueId,
        margins: Option<ValueId>,
        classes: Vec<Scalar>,
    ) -> Result<Self> {
        let is_single = b.width(probabilities) == 1 && classes.len() == 2;
        let outputs = if is_single { both_probabilities(b, probabilities)? } else { probabilities };
        if b.width(outputs) != classes.len() {
            bail!(
                Format,
                "it has {} outputs for {} classes; several labels for one row are not supported",
                b.width(outputs),
                classes.len()
            );
        }
        Ok(Self {
            outputs,
            meaning: Meaning::Probabilities,
            margins,
            decides: false,
            flattens: false,
            classes,
        })
    }

    /// The sigmoid of one margin, or the softmax of several.
    pub fn of_logits(b: &mut Builder, margins: ValueId, classes: Vec<Scalar>) -> Result<Self> {
        let link = if b.width(margins) == 1 {
            Op::Activation(Activation::Sigmoid)
        } else {
            Op::Softmax { log: false }
        };
        let probabilities = b.apply(link, margins)?;
        Ok(Self { decides: true, ..Self::of_classes(b, probabilities, Some(margins), classes)? })
    }
}

/// A probability for each of two classes, from that of the second.
pub(super) fn both_probabilities(b: &mut Builder, second: ValueId) -> Result<ValueId> {
    let first = b.constant(vec![1.0]).and_then(|one| b.binary(BinaryOp::Sub, one, second))?;
    b.concat(&[first, second])
}

/// A score for each of two classes, from that of the second.
pub(super) fn both_scores(b: &mut Builder, margins: ValueId) -> Result<ValueId> {
    if b.width(margins) > 1 {
        return Ok(margins);
    }
    let first = b.with(BinaryOp::Mul, margins, &[-1.0])?;
    b.concat(&[first, margins])
}

/// Each value over their sum. If that is 0, all are equal.
pub(super) fn normalised(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let count = b.width(x);
    let sum = b
        .apply(Op::Reduce { with: BinaryOp::Add, run: count }, x)
        .and_then(|sum| b.select(sum, vec![0; count]))?;
    let operands =
        [b.equals(sum, 0.0)?, b.constant(vec![1.0 / count as f64; count])?, b.binary(BinaryOp::Div, x, sum)?];
    b.graph.push(Op::Where, &operands)
}

pub(super) fn classes_of(classifier: Object) -> Result<Vec<Scalar>> {
    let classes = classifier.get("classes_")?;
    if classifier.find("n_outputs_").is_some() && classes.class() == "list" {
        bail!(Format, "a classifier with several targets is not supported");
    }
    classes.scalars()
}

pub(super) fn predict(b: &mut Builder, estimator: Object, table: Table) -> Result<Prediction> {
    b.admit(table.columns.len())?;
    if boosters::is_booster(estimator) {
        return boosters::predict(b, estimator, &table);
    }
    by_class(estimator, |class| {
        Some(match class {
            "Pipeline" => pipeline(b, estimator, table),
            "FrozenEstimator" => estimator.get("estimator").and_then(|inner| predict(b, inner, table)),
            _ if SEARCHES.contains(&class) => best_of(estimator).and_then(|best| predict(b, best, table)),
            "CalibratedClassifierCV" => calibration::predict(b, estimator, &table),
            "HistGradientBoostingClassifier" | "HistGradientBoostingRegressor" => {
                histogram::predict(b, estimator, table)
            }
            _ => {
                return linear::predict(b, estimator, &table)
                    .or_else(|| trees::predict(b, estimator, &table));
            }
        })
    })
}

pub(super) fn best_of(search: Object) -> Result<Object> {
    match search.find("best_estimator_") {
        Some(best) => Ok(best),
        None => bail!(Format, "the search has no best_estimator_; fit it with refit=True"),
    }
}

fn pipeline(b: &mut Builder, pipeline: Object, table: Table) -> Result<Prediction> {
    let mut steps = steps(pipeline, "steps")?;
    let Some((_, last)) = steps.pop() else { bail!(Format, "it has no steps") };
    let table = steps.into_iter().try_fold(table, |table, (_, step)| transform(b, step, table))?;
    predict(b, last, table)
}
