//! Times work on one core.

use std::collections::{BinaryHeap, HashMap};
use std::hint::black_box;
use std::time::Instant;

use super::samples;
use super::timing::{Timing, fastest, marginal};
use crate::base::{Metric, Result};
use crate::cpu::{Cpu, Float, Network, Vectors};
use crate::ir::{ElementType, Fact, Graph, Op, Values};
use crate::lowered::JoinTable;
use crate::lowered::pipeline::{JoinKind, Window};
use crate::placement::Work;

/// The rows that the stand-in for a top-k keeps.
const K: usize = 10;

pub(super) fn time(work: Work, rows: usize, deadline: Instant) -> Result<Timing> {
    let seconds = match work {
        Work::Distance { width, double: false } => distance(rows, width, deadline, |value| value as f32),
        Work::Distance { width, double: true } => distance(rows, width, deadline, |value| value),
        Work::Filter => on_column(rows, deadline, filter),
        Work::TopK => on_column(rows, deadline, top_k),
        Work::Trees { steps, small } => trees(rows, steps, small, deadline),
        Work::Join => join(rows, deadline),
        Work::Aggregate { values } => aggregate(rows, values, deadline),
        _ => return network(work, rows, deadline),
    }?;
    Ok(Timing { seconds, effort: seconds })
}

fn network(work: Work, rows: usize, deadline: Instant) -> Result<Timing> {
    let (input, mut output) = (vec![0.0; rows], vec![0.0; rows]);
    marginal(deadline, samples::most_repeats(work), |repeats, deadline| {
        let network = Network::new(Cpu::detect(), &samples::network(work, repeats)?)?;
        fastest(deadline, || {
            network.run(&input, &mut output);
            Ok(())
        })
    })
}

fn distance<T: Float>(rows: usize, width: usize, deadline: Instant, convert: fn(f64) -> T) -> Result<f64> {
    let values: Vec<T> = samples::values().take(2 * width).map(convert).collect();
    let (query, column) = (&values[..width], values[width..].repeat(rows));
    let (cpu, mut output) = (Cpu::detect(), vec![0.0; rows]);
    let operands = [Vectors::Each(&column), Vectors::Same(query)];
    fastest(deadline, || cpu.distances::<T>(Metric::L2, operands.into(), width, &mut output, &mut |_| {}))
}

fn trees(rows: usize, steps: usize, small: bool, deadline: Instant) -> Result<f64> {
    let mut graph = Graph::with_inputs(vec![Fact::rows(ElementType::F32, 1); samples::TREE_FEATURES]);
    graph
        .push(Op::Trees(samples::forest(steps, small)?.into()), &Vec::from_iter(0..samples::TREE_FEATURES))?;
    let (forest, mut scores) = (Cpu::detect().compile(&graph.into())?, vec![0.0; rows]);
    let values: Vec<f32> =
        samples::values().take(samples::TREE_FEATURES * rows).map(|value| value as f32).collect();
    let columns: Vec<Values> = values.chunks(rows).map(Values::F32).collect();
    fastest(deadline, || forest.run_f64(&columns, &mut scores).map(drop))
}

/// Stands in for the query engine's hash join.
fn join(rows: usize, deadline: Instant) -> Result<f64> {
    let (known, keys) = (Vec::from_iter(0..samples::DISTINCT_KEYS as i64), samples::keys(rows));
    let table = JoinTable::new(&[samples::key_column(&known)], known.len(), false)?;
    fastest(deadline, || {
        black_box(table.probe(
            &[samples::key_column(&keys)],
            rows,
            JoinKind::Inner,
            Window { skipped: 0, limit: rows },
        ));
        Ok(())
    })
}

/// Stands in for the query engine's aggregation, which also numbers the groups and then adds up each column.
fn aggregate(rows: usize, values: usize, deadline: Instant) -> Result<f64> {
    let (keys, mut numbers) = (samples::keys(rows), HashMap::new());
    let mut sums = vec![vec![0; samples::DISTINCT_KEYS]; values];
    fastest(deadline, || {
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let groups: Vec<usize> = keys.iter().map(number).collect();
        for sums in black_box(&mut sums) {
            groups.iter().zip(&keys).for_each(|(&group, value)| sums[group] += value);
        }
        Ok(())
    })
}

fn on_column<T>(rows: usize, deadline: Instant, run: fn(&[f64]) -> T) -> Result<f64> {
    let column: Vec<f64> = samples::values().take(rows).collect();
    fastest(deadline, || {
        black_box(run(black_box(&column)));
        Ok(())
    })
}

/// Stands in for the query engine's filter, which also makes a mask and then copies what passes.
fn filter(column: &[f64]) -> Vec<f64> {
    let mask: Vec<bool> = column.iter().map(|&value| value > 0.5).collect();
    column.iter().zip(mask).filter_map(|(&value, passes)| passes.then_some(value)).collect()
}

/// Stands in for the query engine's top-k, which also keeps a heap of keys that compare as bytes.
fn top_k(column: &[f64]) -> BinaryHeap<u64> {
    let mut keys = column.iter().map(|value| value.to_bits());
    let mut heap: BinaryHeap<u64> = keys.by_ref().take(K).collect();
    for key in keys {
        if let Some(mut worst) = heap.peek_mut().filter(|worst| key < **worst) {
            *worst = key;
        }
    }
    heap
}
