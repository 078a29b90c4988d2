//! Linear models, generalised linear models and multi-layer perceptrons.

use super::archive::Object;
use super::builder::{Builder, Table, transposed};
use super::estimators::{Prediction, both_scores, classes_of, normalised};
use crate::base::limits::MAX_LAYERS;
use crate::base::{Result, bail, excerpt};
use crate::ir::{Activation, BinaryOp, ElementType, Linear, Meaning, Op, ValueId};

const REGRESSORS: &str = "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars \
    LassoLarsCV LassoLarsIC MultiTaskLasso MultiTaskLassoCV MultiTaskElasticNet MultiTaskElasticNetCV \
    OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV BayesianRidge ARDRegression HuberRegressor QuantileRegressor \
    TheilSenRegressor SGDRegressor PassiveAggressiveRegressor LinearSVR PoissonRegressor GammaRegressor TweedieRegressor";
const CLASSIFIERS: &str = "LogisticRegression LogisticRegressionCV RidgeClassifier RidgeClassifierCV SGDClassifier \
    Perceptron PassiveAggressiveClassifier LinearSVC";

/// `None` for any other class.
pub(super) fn predict(b: &mut Builder, model: Object, table: &Table) -> Option<Result<Prediction>> {
    let is_among = |names: &str| names.split(' ').any(|name| name == model.class());
    Some(match model.class() {
        "MLPClassifier" | "MLPRegressor" => perceptron(b, model, table),
        _ if is_among(REGRESSORS) => {
            margins(b, model, table).and_then(|margins| regress(b, model.find("_base_loss"), margins))
        }
        _ if is_among(CLASSIFIERS) => {
            margins(b, model, table).and_then(|margins| classify(b, model, margins))
        }
        _ => return None,
    })
}

fn margins(b: &mut Builder, model: Object, table: &Table) -> Result<ValueId> {
    table.check_width(model.get("n_features_in_")?.number()? as usize)?;
    b.require_present(&table.columns);
    let (x, weights) = (b.matrix(&table.columns)?, model.get("coef_")?.numbers()?);
    let sums = b.product(x, transposed(&weights, weights.len() / table.columns.len())?)?;
    b.with(BinaryOp::Add, sums, &model.get("intercept_")?.numbers()?)
}

/// Applies the inverse link of a regressor's `loss`, if it has one.
pub(super) fn regress(b: &mut Builder, loss: Option<Object>, margins: ValueId) -> Result<Prediction> {
    let outputs = match loss.map(|loss| loss.get("link")).transpose()?.map(Object::class) {
        None | Some("IdentityLink") => margins,
        Some("LogLink") => b.apply(Op::Activation(Activation::Exp), margins)?,
        Some(other) => bail!(Format, "the link {} is not supported", excerpt(other)),
    };
    Ok(Prediction::of_values(outputs, margins))
}

fn classify(b: &mut Builder, model: Object, margins: ValueId) -> Result<Prediction> {
    let binarizer = model.find("_label_binarizer");
    if binarizer.and_then(|own| own.find("y_type_")).is_some_and(|kind| kind.is("multilabel-indicator")) {
        bail!(Format, "several labels for one row are not supported");
    }
    let (classes, is_binary) = (classes_of(binarizer.unwrap_or(model))?, b.width(margins) == 1);
    let has = |field: &str, value: &str| model.find(field).is_some_and(|own| own.is(value));
    let is_logistic = model.class().starts_with("LogisticRegression");
    // Before scikit-learn 1.8, a logistic regression could be told how to treat the classes.
    let is_multinomial = has("multi_class", "multinomial")
        || !(is_binary || has("multi_class", "ovr") || has("solver", "liblinear"));
    let is_sgd = |loss| model.class() == "SGDClassifier" && has("loss", loss);
    let each = if is_logistic && is_multinomial {
        let probabilities =
            both_scores(b, margins).and_then(|scores| b.apply(Op::Softmax { log: false }, scores))?;
        return Ok(Prediction {
            decides: true,
            ..Prediction::of_classes(b, probabilities, Some(margins), classes)?
        });
    } else if is_logistic || is_sgd("log_loss") {
        b.apply(Op::Activation(Activation::Sigmoid), margins)?
    } else if is_sgd("modified_huber") {
        let raised = b.clip(margins, -1.0, 1.0).and_then(|x| b.with(BinaryOp::Add, x, &[1.0]))?;
        b.with(BinaryOp::Div, raised, &[2.0])?
    } else {
        let scores = both_scores(b, margins)?;
        return Ok(Prediction {
            meaning: Meaning::Scores,
            decides: true,
            ..Prediction::of_classes(b, scores, Some(margins), classes)?
        });
    };
    let probabilities = if is_binary { each } else { normalised(b, each)? };
    Ok(Prediction {
        decides: true,
        flattens: !is_binary,
        ..Prediction::of_classes(b, probabilities, Some(margins), classes)?
    })
}

fn activation(name: Object) -> Result<Activation> {
    Ok(match &name.text()?[..] {
        "identity" => Activation::Identity,
        "relu" => Activation::Relu,
        "tanh" => Activation::Tanh,
        "logistic" => Activation::Sigmoid,
        "exp" => Activation::Exp,
        other => bail!(Format, "the activation '{}' is not supported", excerpt(other)),
    })
}

fn perceptron(b: &mut Builder, model: Object, table: &Table) -> Result<Prediction> {
    let (matrices, biases) = (model.get("coefs_")?.items()?, model.get("intercepts_")?.items()?);
    if matrices.len() > MAX_LAYERS {
        bail!(Limit, "it has {} layers; the limit is {MAX_LAYERS}", matrices.len());
    }
    b.require_present(&table.columns);
    let (mut x, hidden) = (b.matrix(&table.columns)?, activation(model.get("activation")?)?);
    let is_f32 = matrices.iter().all(|matrix| matrix.is_f32());
    for (layer, (matrix, bias)) in matrices.iter().zip(&biases).enumerate() {
        if layer > 0 && hidden != Activation::Identity {
            x = b.apply(Op::Activation(hidden), x)?;
        }
        let (weights, bias) = (matrix.numbers()?, bias.numbers()?);
        if bias.is_empty() || weights.len() != b.width(x) * bias.len() {
            bail!(Format, "its layer {layer} does not fit the one before");
        }
        x = if is_f32 {
            b.admit(bias.len())?;
            b.parameters += weights.len();
            let singles = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();
            let layer = Linear {
                weights: singles(transposed(&weights, b.width(x))?),
                bias: singles(bias),
                activation: Activation::Identity,
            };
            b.cast(x, ElementType::F32).and_then(|x| b.apply(Op::Linear(layer.into()), x))?
        } else {
            b.product(x, weights).and_then(|x| b.with(BinaryOp::Add, x, &bias))?
        };
    }
    let (margins, last) = (b.cast(x, ElementType::F64)?, model.get("out_activation_")?);
    if model.class() == "MLPRegressor" {
        let outputs =
            if last.is("identity") { margins } else { b.apply(Op::Activation(activation(last)?), margins)? };
        return Ok(Prediction::of_values(outputs, margins));
    }
    if b.width(margins) > 1 && !last.is("softmax") {
        bail!(Format, "several labels for one row are not supported");
    }
    Ok(Prediction { decides: false, ..Prediction::of_logits(b, margins, classes_of(model)?)? })
}
