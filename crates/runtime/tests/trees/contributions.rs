//! The kernel for SHAP values, on every instruction set, against the definition: a mean over all subsets of the features.

use std::sync::Arc;

use datafusion_predict_runtime::Values;
use datafusion_predict_runtime::cpu::Cpu;
use datafusion_predict_runtime::ir::forest::{Aggregate, FloatType, ForestBuilder, TreeNode};
use datafusion_predict_runtime::ir::{Attribution, ElementType, Fact, Graph, Op, Scorer};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::random::{self, FEATURES};

/// The weight of the training data at each node.
fn covers(rng: &mut StdRng, tree: &[TreeNode]) -> Vec<f32> {
    let mut covers = vec![0.0; tree.len()];
    // Children come after their parents.
    for at in (0..tree.len()).rev() {
        covers[at] = match tree[at] {
            TreeNode::Split { yes, no, .. } => covers[yes] + covers[no],
            _ => (1 << rng.random_range(0..12)) as f32,
        };
    }
    covers
}

/// The mean result below the node `at`, when only the features in the bit set `known` are known.
fn expectation(
    tree: &[TreeNode],
    covers: &[f32],
    at: usize,
    (row, known, output): (&[f64], usize, usize),
) -> f64 {
    let below = |child| expectation(tree, covers, child, (row, known, output));
    match &tree[at] {
        TreeNode::Leaf { output: own, value } => f64::from(*own == output) * value,
        TreeNode::Leaves(values) => values[output],
        split @ &TreeNode::Split { feature, .. } if known >> feature & 1 == 1 => {
            below(random::next(split, row))
        }
        &TreeNode::Split { yes, no, .. } => {
            [yes, no].map(|child| f64::from(covers[child] / covers[at]) * below(child)).iter().sum()
        }
    }
}

fn shapley(trees: &[(Vec<TreeNode>, Vec<f32>)], row: &[f64], output: usize) -> Vec<f64> {
    let worth =
        |known| trees.iter().map(|(tree, covers)| expectation(tree, covers, 0, (row, known, output))).sum();
    let worth: Vec<f64> = (0..1 << FEATURES).map(worth).collect();
    let factorial = |n: usize| (1..=n).product::<usize>() as f64;
    let of = |feature: usize| {
        let gain = |known: usize| {
            let size = known.count_ones() as usize;
            factorial(size) * factorial(FEATURES - size - 1) / factorial(FEATURES)
                * (worth[known | 1 << feature] - worth[known])
        };
        (0..worth.len()).filter(|known| known >> feature & 1 == 0).map(gain).sum()
    };
    (0..FEATURES).map(of).chain([worth[0]]).collect()
}

#[test]
fn contributions_are_shapley_values() {
    let mut rng = StdRng::seed_from_u64(5);
    for (leaves, rows) in
        [(1, 3), (2, 1), (3, 17), (4, 40), (7, 129), (20, 300), (61, 33), (61, 33), (300, 20)]
    {
        let (outputs, output) = (3, leaves % 3);
        let mut builder = ForestBuilder::new(FEATURES, outputs, FloatType::F64, Aggregate::Sum).unwrap();
        let grow = |_| {
            let tree = random::tree(&mut rng, leaves, outputs);
            let covers = covers(&mut rng, &tree);
            builder.add_tree_with_covers(&tree, &covers).unwrap();
            (tree, covers)
        };
        let trees = Vec::from_iter((0..9).map(grow));
        let (owners, scorer) = ((0..FEATURES as u32).collect(), Scorer::Trees(builder.build().into()));
        let attribution =
            Attribution { features: FEATURES, owners, output: Some(output), scale: 1.0, scorer };
        let mut graph = Graph::with_inputs(vec![Fact::rows(ElementType::F64, 1); FEATURES]);
        graph
            .push_as(ElementType::F32, Op::Contributions(attribution.into()), &Vec::from_iter(0..FEATURES))
            .unwrap();
        let graph = Arc::new(graph);

        let columns = Vec::from_iter((0..FEATURES).map(|feature| random::column(&mut rng, feature, rows)));
        let of_row =
            |row: usize| shapley(&trees, &Vec::from_iter(columns.iter().map(|column| column[row])), output);
        let expected = Vec::from_iter((0..rows).map(of_row));
        for cpu in Cpu::all() {
            let (executable, mut results) =
                (cpu.compile(&graph).unwrap(), vec![f32::NAN; rows * (FEATURES + 1)]);
            assert!(executable.to_string().contains(cpu.instruction_set()), "{executable}");
            executable
                .run(&Vec::from_iter(columns.iter().map(|column| Values::F64(column))), &mut results)
                .unwrap();
            for (actual, expected) in results.chunks(FEATURES + 1).zip(&expected) {
                let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
                let is_close = |(&actual, expected): (&f32, &f64)| {
                    (f64::from(actual) - expected).abs() <= 2e-5 * largest
                };
                assert!(
                    actual.iter().zip(expected).all(is_close),
                    "{executable}, {leaves} leaves: {actual:?} {expected:?}"
                );
            }
        }
    }
}
