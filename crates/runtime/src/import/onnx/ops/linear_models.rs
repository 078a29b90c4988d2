//! The ONNX-ML linear models, and what all its classifiers share: links, labels and ZipMap.

use super::{Builder, Call, Lower, Value, features};
use crate::base::{Result, bail};
use crate::import::onnx::algebra::ADD;
use crate::ir::{Activation, BinaryOp, Data, ElementType, Meaning, Op, UnaryOp};

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "LinearRegressor" => |b, c| {
            let scores = product(b, c, usize::try_from(c.node.int("targets", 1)?).unwrap_or(0))?;
            regress(b, &scores, c.node.text("post_transform", "NONE")?)
        },
        "LinearClassifier" => |b, c| {
            let classes = classes(b, c)?;
            let scores = product(b, c, classes.len())?;
            classify(b, c, &classes, &scores, Meaning::Scores)
        },
        "ZipMap" => |b, c| {
            let (classes, scores) = (classes(b, c)?, c.at(0)?);
            if classes.len() != scores.len() {
                let (labels, scores) = (classes.len(), scores.len());
                bail!(
                    Format,
                    "it has {labels} labels for {scores} scores; export with options={{'zipmap': False}}"
                );
            }
            let labels = b.labels_in(classes.id);
            b.labels.extend(labels.map(|labels| (scores.id, labels)));
            Ok(scores.clone())
        },
        _ => return None,
    })
}

fn product(b: &mut Builder, c: &Call, outputs: usize) -> Result<Value> {
    let x = b.cast(&features(c.at(0)?)?, ElementType::F32)?;
    let (weights, intercepts) = (c.node.floats("coefficients")?, c.node.floats("intercepts")?);
    if outputs.checked_mul(x.len()) != Some(weights.len()) || ![0, outputs].contains(&intercepts.len()) {
        bail!(
            Format,
            "its coefficients and intercepts do not fit {} features and {outputs} outputs",
            x.len()
        );
    }
    b.parameters += weights.len() + intercepts.len();
    let weights = b.constant(ElementType::F32, Data::F32(weights), vec![outputs, x.len()])?;
    let (scores, intercepts) = (b.linear(&x, &weights)?, b.vector(ElementType::F32, Data::F32(intercepts))?);
    if intercepts.len() == 0 { Ok(scores) } else { b.binary(ADD, &scores, &intercepts) }
}

pub(super) fn classes(b: &mut Builder, c: &Call) -> Result<Value> {
    match c.node.texts("classlabels_strings")? {
        words if !words.is_empty() => b.texts(&words),
        _ => {
            let numbers = [c.node.ints("classlabels_ints")?, c.node.ints("classlabels_int64s")?].concat();
            b.vector(ElementType::Int, Data::I64(numbers))
        }
    }
}

fn link(b: &mut Builder, scores: &Value, name: &str) -> Result<Value> {
    let softmax = Op::Softmax { log: false };
    match name {
        "NONE" => Ok(scores.clone()),
        "LOGISTIC" => b.activate(Activation::Sigmoid, scores),
        "SOFTMAX" => b.along(scores, &[1], softmax),
        "SOFTMAX_ZERO" => {
            let (size, nothing) = (b.unary(UnaryOp::Abs, scores)?, b.scalar(scores.kind, f64::NEG_INFINITY)?);
            let is_zero = b.with_number(BinaryOp::LessOrEqual, &size, 1e-7)?;
            b.choose(&is_zero, &nothing, scores).and_then(|scores| b.along(&scores, &[1], softmax))
        }
        _ => bail!(Format, "the post_transform {name} is not supported"),
    }
}

pub(super) fn regress(b: &mut Builder, scores: &Value, link_name: &str) -> Result<Value> {
    if scores.len() == 1 && link_name != "NONE" {
        bail!(Format, "the post_transform {link_name} of a single target is not supported");
    }
    let values = link(b, scores, link_name)?;
    b.meanings.insert(values.id, Meaning::Values);
    Ok(values)
}

/// Gives the label, and then the linked scores. `unlinked` is what the scores mean if there is no link.
pub(super) fn classify(
    b: &mut Builder,
    c: &mut Call,
    classes: &Value,
    scores: &Value,
    unlinked: Meaning,
) -> Result<Value> {
    let linked = link(b, scores, c.node.text("post_transform", "NONE")?)?;
    b.meanings.insert(linked.id, if linked.id == scores.id { unlinked } else { Meaning::Probabilities });
    c.more.push(linked);
    let winner = b.reduce(scores, &[1], &|run| Op::ArgMax { run })?;
    b.gather(classes, 0, &winner.with_shape(vec![1])?)
}
