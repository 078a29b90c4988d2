//! Support vector machines. They are computed in f64, as libsvm does, because the terms of their sums nearly cancel.

use super::linear_models::classes;
use super::{Builder, Call, Lower, Value, features, lengths};
use crate::base::{Result, bail};
use crate::import::onnx::algebra::{ADD, MUL, SUB};
use crate::ir::{Activation, BinaryOp, Data, ElementType, Meaning, Op};

/// libsvm keeps the probability for a pair of classes this far from 0 and 1.
const SMALLEST_PROBABILITY: f64 = 1e-7;

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "SVMClassifier" => classify,
        "SVMRegressor" => regress,
        _ => return None,
    })
}

fn doubles(c: &Call, name: &str) -> Result<Vec<f64>> {
    Ok(c.node.floats(name)?.into_iter().map(f64::from).collect())
}

/// `x` times a matrix that has a column for each of the `offsets`, plus those.
fn affine(b: &mut Builder, x: &Value, weights: Vec<f64>, offsets: Vec<f64>) -> Result<Value> {
    let weights = b.constant(ElementType::F64, Data::F64(weights), vec![x.len(), offsets.len()])?;
    let (product, offsets) = (b.matmul(x, &weights)?, b.vector(ElementType::F64, Data::F64(offsets))?);
    b.binary(ADD, &product, &offsets)
}

/// The kernel of the row with each of the `count` support vectors.
fn kernels(b: &mut Builder, c: &Call, count: usize) -> Result<Value> {
    let (x, mut vectors) = (b.cast(&features(c.at(0)?)?, ElementType::F64)?, doubles(c, "support_vectors")?);
    let (width, parameters) = (x.len(), doubles(c, "kernel_params")?);
    if count == 0 || count.checked_mul(width) != Some(vectors.len()) {
        bail!(Format, "it needs support vectors, each of {width} features");
    }
    if c.node.text("post_transform", "NONE")? != "NONE" {
        bail!(Format, "a post_transform is not supported");
    }
    b.parameters += vectors.len();
    let [gamma, offset, degree] = [0, 1, 2].map(|at| parameters.get(at).copied().unwrap_or(0.0));
    let scaled = |vectors: &[f64], factor: f64| {
        Vec::from_iter((0..vectors.len()).map(|at| factor * vectors[at % count * width + at / count]))
    };
    match c.node.text("kernel_type", "LINEAR")? {
        "LINEAR" => affine(b, &x, scaled(&vectors, 1.0), vec![0.0; count]),
        "POLY" => {
            let base = affine(b, &x, scaled(&vectors, gamma), vec![offset; count])?;
            b.with_number(BinaryOp::Pow, &base, degree)
        }
        "SIGMOID" => {
            let sum = affine(b, &x, scaled(&vectors, gamma), vec![offset; count])?;
            b.activate(Activation::Tanh, &sum)
        }
        "RBF" => {
            // A squared distance is expanded into products, which are small if they are measured from one of the vectors.
            let origin = vectors[..width].to_vec();
            vectors.iter_mut().zip(origin.iter().cycle()).for_each(|(own, origin)| *own -= origin);
            let origin = b.vector(ElementType::F64, Data::F64(origin))?;
            let x = b.binary(SUB, &x, &origin)?;
            let squares = b.binary(MUL, &x, &x).and_then(|squares| b.fold(ADD, &squares, &[1]))?;
            let terms = b.concat(&[&x, &squares.with_shape(vec![1, 1])?], 1)?;
            let own_squares =
                vectors.chunks_exact(width).map(|own| -gamma * own.iter().map(|x| x * x).sum::<f64>());
            let weights = [scaled(&vectors, 2.0 * gamma), vec![-gamma; count]].concat();
            let exponents = affine(b, &terms, weights, own_squares.collect())?;
            b.activate(Activation::Exp, &exponents)
        }
        other => bail!(Format, "the kernel_type {other} is not supported"),
    }
}

fn regress(b: &mut Builder, c: &mut Call) -> Result<Value> {
    if c.node.flag("one_class", false)? {
        bail!(Format, "one_class is not supported; export a OneClassSVM with skl2onnx");
    }
    let (count, weights) =
        (usize::try_from(c.node.int("n_supports", 0)?).unwrap_or(0), doubles(c, "coefficients")?);
    let (kernels, intercepts) = (kernels(b, c, count)?, doubles(c, "rho")?);
    let values = affine(b, &kernels, weights, intercepts).and_then(|sum| b.cast(&sum, ElementType::F32))?;
    b.meanings.insert(values.id, Meaning::Values);
    Ok(values)
}

/// There is a machine for each pair of classes, whose score is positive for the first. The class with most wins is chosen.
fn classify(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (labels, sizes) = (classes(b, c)?, lengths(&c.node.ints("vectors_per_class")?)?);
    let (count, classes) = (sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size)), labels.len());
    let (kernels, coefficients, intercepts) =
        (kernels(b, c, count)?, doubles(c, "coefficients")?, doubles(c, "rho")?);
    let machines = intercepts.len();
    if classes < 2
        || sizes.len() != classes
        || coefficients.len() != (classes - 1) * count
        || machines != classes * (classes - 1) / 2
    {
        bail!(Format, "its coefficients do not fit {classes} classes and {count} support vectors");
    }
    b.spend((count + classes).saturating_mul(machines))?;
    b.parameters += coefficients.len();
    let starts =
        Vec::from_iter(sizes.iter().scan(0, |next, size| Some(std::mem::replace(next, *next + size))));
    let (mut weights, mut ballots) = (vec![0.0; count * machines], vec![0.0; machines * classes]);
    let pairs = (0..classes).flat_map(|first| (first + 1..classes).map(move |second| (first, second)));
    for (machine, (first, second)) in pairs.enumerate() {
        // A vector has a coefficient for each class but its own.
        for (class, row) in [(first, second - 1), (second, first)] {
            for vector in starts[class]..starts[class] + sizes[class] {
                weights[vector * machines + machine] = coefficients[row * count + vector];
            }
        }
        (ballots[machine * classes + first], ballots[machine * classes + second]) = (1.0, -1.0);
    }
    let scores = affine(b, &kernels, weights, intercepts)?;
    let wins =
        b.number_with(BinaryOp::Less, 0.0, &scores).and_then(|wins| b.cast(&wins, ElementType::F64))?;
    // If no first class wins, each class has a vote for every earlier one.
    let votes = affine(b, &wins, ballots, (0..classes).map(|class| class as f64).collect())?;

    let (slopes, offsets) = (doubles(c, "prob_a")?, doubles(c, "prob_b")?);
    let (results, meaning) = match (slopes.len(), classes) {
        // The second is scikit-learn's `decision_function`. ONNX Runtime gives the two in the other order.
        (0, 2) => (affine(b, &scores, vec![1.0, -1.0], vec![0.0; 2])?, Meaning::Scores),
        (0, _) => (scores, Meaning::Values),
        _ => (probabilities(b, &scores, slopes, offsets, classes)?, Meaning::Probabilities),
    };
    let results = b.cast(&results, ElementType::F32)?;
    b.meanings.insert(results.id, meaning);
    b.labels
        .extend(b.labels_in(labels.id).filter(|_| meaning != Meaning::Values).map(|own| (results.id, own)));
    c.more.push(results);
    let winner = b.reduce(&votes, &[1], &|run| Op::ArgMax { run })?;
    b.gather(&labels, 0, &winner.with_shape(vec![1])?)
}

/// Platt's scaling of each machine's score, and then one probability for each class.
fn probabilities(
    b: &mut Builder,
    scores: &Value,
    slopes: Vec<f64>,
    offsets: Vec<f64>,
    classes: usize,
) -> Result<Value> {
    let [slopes, offsets] = [slopes, offsets].map(|own| {
        b.constant(ElementType::F64, Data::F64(own.iter().map(|own| -own).collect()), scores.shape.clone())
    });
    let logits = b.binary(MUL, scores, &slopes?).and_then(|scaled| b.binary(ADD, &scaled, &offsets?))?;
    let pairs = b.activate(Activation::Sigmoid, &logits)?;
    let pairs = b.with_number(BinaryOp::Max, &pairs, SMALLEST_PROBABILITY)?;
    let pairs = b.with_number(BinaryOp::Min, &pairs, 1.0 - SMALLEST_PROBABILITY)?;
    b.push(Op::Couple { classes }, &[&pairs], ElementType::F64, vec![1, classes])
}
