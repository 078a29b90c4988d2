//! `CalibratedClassifierCV`.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::estimators::{self, Prediction, both_probabilities, both_scores, classes_of, normalised};
use super::scalar::Scalar;
use crate::base::{Result, bail, error};
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder, Test, TreeNode};
use crate::ir::{Activation, BinaryOp, Meaning, Op, UnaryOp, ValueId};

/// What scikit-learn adds to a probability before its logarithm.
const LEAST_PROBABILITY: f64 = 1e-12;

pub(super) fn predict(b: &mut Builder, model: Object, table: &Table) -> Result<Prediction> {
    let (classes, folds, mut sum) =
        (classes_of(model)?, model.get("calibrated_classifiers_")?.items()?, None);
    for &fold in &folds {
        let own = calibrate(b, fold, &classes, table.clone())?;
        sum = Some(sum.map_or(Ok(own), |sum| b.binary(BinaryOp::Add, sum, own))?);
    }
    let sum = sum.ok_or_else(|| error!(Format, "it has no classifiers"))?;
    let means = b.with(BinaryOp::Div, sum, &[folds.len() as f64])?;
    Prediction::of_classes(b, means, None, classes)
}

/// The probabilities of the classes in one fold.
fn calibrate(b: &mut Builder, fold: Object, classes: &[Scalar], table: Table) -> Result<ValueId> {
    let (inner, calibrators) =
        (estimators::predict(b, fold.get("estimator")?, table)?, fold.get("calibrators")?.items()?);
    let margins = inner.margins.filter(|_| inner.decides);
    let Some(&first) = calibrators.first().filter(|_| inner.meaning != Meaning::Values) else {
        bail!(Format, "a fold has no classifier or no calibrator");
    };
    if fold.get("method")?.is("temperature") {
        let logits = match margins {
            Some(margins) => both_scores(b, margins)?,
            None => b
                .with(BinaryOp::Add, inner.outputs, &[LEAST_PROBABILITY])
                .and_then(|x| b.apply(Op::Unary(UnaryOp::Log), x))?,
        };
        let scaled = b.with(BinaryOp::Mul, logits, &[first.get("beta_")?.number()?])?;
        return b.apply(Op::Softmax { log: false }, scaled);
    }
    let responses = margins.unwrap_or(inner.outputs);
    if classes.len() == 2 {
        let second = b.select(responses, [b.width(responses) - 1]).and_then(|x| curve(b, first, x))?;
        return both_probabilities(b, second);
    }
    if inner.classes != classes || calibrators.len() != classes.len() {
        bail!(Format, "a fold was fitted without some of the classes; fit it with stratified folds");
    }
    let mut each = Vec::new();
    for (class, &calibrator) in calibrators.iter().enumerate() {
        each.push(b.select(responses, [class]).and_then(|x| curve(b, calibrator, x))?);
    }
    b.concat(&each).and_then(|all| normalised(b, all))
}

fn curve(b: &mut Builder, calibrator: Object, x: ValueId) -> Result<ValueId> {
    if calibrator.class() == "IsotonicRegression" {
        let points = calibrator.get("X_thresholds_")?;
        let x = b.rounded(x, points.is_f32())?;
        return interpolate(b, x, &points.numbers()?, &calibrator.get("y_thresholds_")?.numbers()?);
    }
    let scaled = b.with(BinaryOp::Mul, x, &[-calibrator.get("a_")?.number()?])?;
    let logit = b.with(BinaryOp::Sub, scaled, &[calibrator.get("b_")?.number()?])?;
    b.apply(Op::Activation(Activation::Sigmoid), logit)
}

/// The line through some points, which stays level beyond them. A tree finds the segment.
fn interpolate(b: &mut Builder, x: ValueId, xs: &[f64], ys: &[f64]) -> Result<ValueId> {
    if xs.is_empty() || xs.len() != ys.len() {
        bail!(Format, "an isotonic curve's points do not pair up");
    }
    let (mut nodes, mut ranges) = (Vec::new(), Vec::new());
    ranges.push(0..xs.len());
    while let Some(range) = ranges.get(nodes.len()).cloned() {
        let (at, middle) = (range.start, range.start.midpoint(range.end));
        nodes.push(if range.len() == 1 {
            let slope = xs.get(at + 1).map_or(0.0, |next| (ys[at + 1] - ys[at]) / (next - xs[at]));
            TreeNode::Leaves(vec![xs[at], slope, ys[at]])
        } else {
            ranges.extend([at..middle, middle..range.end]);
            let (yes, no) = (ranges.len() - 2, ranges.len() - 1);
            TreeNode::Split { feature: 0, test: Test::Below(xs[middle]), yes, no, missing_is_yes: true }
        });
    }
    let mut forest = ForestBuilder::new(1, 3, FloatType::F64, Aggregate::Sum)?;
    forest.add_tree(&nodes)?;
    let x = b.clip(x, xs[0], xs[xs.len() - 1])?;
    let segment = b.apply(Op::Trees(forest.build().into()), x)?;
    let [start, slope, height] = [0, 1, 2].map(|column| b.select(segment, [column]));
    let rise = b.binary(BinaryOp::Sub, x, start?).and_then(|run| b.binary(BinaryOp::Mul, run, slope?))?;
    b.binary(BinaryOp::Add, rise, height?)
}
