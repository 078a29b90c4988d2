//! Both kernels, on every instruction set, against following each row down each tree.

use std::sync::Arc;

use datafusion_predict_runtime::ErrorKind::Input;
use datafusion_predict_runtime::Values;
use datafusion_predict_runtime::cpu::Cpu;
use datafusion_predict_runtime::ir::forest::{Aggregate, FloatType, ForestBuilder, Test, TreeNode};
use datafusion_predict_runtime::ir::{ElementType, Fact, Graph, Op};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::random::{self, FEATURES};
use crate::support::assert_error;

/// The most leaves of a tree that runs by columns.
const COLUMN_LEAVES: usize = 256;

/// A graph with an input of one column for each of the forest's features.
fn graph_of(builder: ForestBuilder, features: &[ElementType]) -> Arc<Graph> {
    let mut graph = Graph::with_inputs(features.iter().map(|&element| Fact::rows(element, 1)));
    graph.push(Op::Trees(builder.build().into()), &Vec::from_iter(0..features.len())).unwrap();
    graph.into()
}

fn check(rng: &mut StdRng, leaves: &[usize], rows: usize, shape: (usize, FloatType, Aggregate)) {
    let trees: Vec<_> = leaves.iter().map(|&leaves| random::tree(rng, leaves, shape.0)).collect();
    let small = leaves.iter().filter(|&&leaves| leaves <= COLUMN_LEAVES).count();
    check_trees(
        rng,
        &trees,
        rows,
        shape,
        &format!("trees({small} by columns, {} by traversal)", trees.len() - small),
    );
}

fn check_trees(
    rng: &mut StdRng,
    trees: &[Vec<TreeNode>],
    rows: usize,
    shape: (usize, FloatType, Aggregate),
    kernels: &str,
) {
    let (outputs, float_type, aggregate) = shape;
    let mut wide: Vec<_> = (0..FEATURES).map(|feature| random::column(rng, feature, rows)).collect();
    let narrow: Vec<Vec<f32>> = wide.iter().map(|all| all.iter().map(|&it| it as f32).collect()).collect();
    let is_narrow: [bool; FEATURES] = rng.random();
    for feature in (0..FEATURES).filter(|&feature| is_narrow[feature]) {
        wide[feature] = narrow[feature].iter().map(|&value| value.into()).collect();
    }
    let column = |at: usize| if is_narrow[at] { Values::F32(&narrow[at]) } else { Values::F64(&wide[at]) };
    let (columns, expected) =
        ((0..FEATURES).map(column).collect::<Vec<_>>(), random::scores(trees, &wide, shape));

    let mut builder = ForestBuilder::new(FEATURES, outputs, float_type, aggregate).unwrap();
    trees.iter().for_each(|tree| builder.add_tree(tree).unwrap());
    let graph = graph_of(
        builder,
        &is_narrow.map(|is_narrow| if is_narrow { ElementType::F32 } else { ElementType::F64 }),
    );
    let tuned = Cpu::all().into_iter().map(|cpu| (cpu.instruction_set(), cpu.compile(&graph).unwrap()));
    for (name, forest) in tuned.chain([("plain", Cpu::detect().compile_plain(&graph))]) {
        assert_eq!(forest.to_string() == kernels, name != "plain", "{forest}");
        let mut scores = vec![f64::NAN; rows * outputs];
        forest.run_f64(&columns, &mut scores).unwrap();
        let wrong = scores.iter().zip(&expected).position(|(score, expected)| score != expected);
        assert_eq!(wrong, None, "{forest} on {name}: {shape:?}, {rows} rows");
    }
}

#[test]
fn every_size_of_tree() {
    let mut rng = StdRng::seed_from_u64(1);
    for leaves in 1..=COLUMN_LEAVES + 2 {
        let float_type = [FloatType::F32, FloatType::F64][leaves % 2];
        for rows in [4, 100, 600] {
            check(
                &mut rng,
                &[leaves, leaves, 1 + leaves / 3, COLUMN_LEAVES + leaves],
                rows,
                (1, float_type, Aggregate::Sum),
            );
        }
    }
}

#[test]
fn symmetric_trees_of_every_depth() {
    let mut rng = StdRng::seed_from_u64(4);
    for (depth, outputs) in (2..=16).zip([1, 3].into_iter().cycle()) {
        let mut trees =
            Vec::from_iter([depth, 2, depth].map(|depth| random::symmetric_tree(&mut rng, depth, outputs)));
        trees.insert(1, random::tree(&mut rng, 7, outputs));
        for (rows, aggregate) in [(3, Aggregate::Sum), (100, Aggregate::Max), (600, Aggregate::Sum)] {
            let kernels = "trees(4 by columns, 0 by traversal) with 3 symmetric";
            check_trees(&mut rng, &trees, rows, (outputs, FloatType::F32, aggregate), kernels);
        }
    }
}

#[test]
fn any_number_of_rows() {
    let mut rng = StdRng::seed_from_u64(2);
    for rows in [0, 1, 4, 5, 7, 31, 32, 33, 127, 128, 129, 255, 256, 257, 511, 513, 2047, 2048, 2049, 5000] {
        for float_type in [FloatType::F32, FloatType::F64] {
            check(&mut rng, &[2, 64, 63, 9, 31, 256, 700, 12, 5], rows, (2, float_type, Aggregate::Sum));
        }
    }
}

#[test]
fn every_way_of_combining_leaves() {
    let mut rng = StdRng::seed_from_u64(3);
    for aggregate in [Aggregate::Sum, Aggregate::Average, Aggregate::Min, Aggregate::Max] {
        for outputs in [1, 2, 3, 7] {
            for trees in [1, 4, 60] {
                let leaves: Vec<_> = (0..trees).map(|_| rng.random_range(1..400)).collect();
                let float_type = if rng.random() { FloatType::F32 } else { FloatType::F64 };
                for rows in [3, 70, 300] {
                    check(&mut rng, &leaves, rows, (outputs, float_type, aggregate));
                }
            }
        }
    }
}

#[test]
fn a_tree_may_be_deeper_than_the_stack() {
    const DEPTH: usize = 200_000;
    let level = |level: usize| {
        let (test, yes, no) = (Test::AtMost(level as f64), 2 * level + 1, 2 * level + 2);
        let leaf = TreeNode::Leaf { output: 0, value: level as f64 };
        [TreeNode::Split { feature: 0, test, yes, no, missing_is_yes: false }, leaf]
    };
    let nodes: Vec<_> =
        (0..DEPTH).flat_map(level).chain([TreeNode::Leaf { output: 0, value: -1.0 }]).collect();
    let mut builder = ForestBuilder::new(1, 1, FloatType::F64, Aggregate::Sum).unwrap();
    builder.add_tree(&nodes).unwrap();
    let mut scores = [0.0; 3];
    let forest = Cpu::detect().compile(&graph_of(builder, &[ElementType::F64])).unwrap();
    forest.run_f64(&[Values::F64(&[2.5, 199_999.0, f64::NAN])], &mut scores).unwrap();
    assert_eq!(scores, [3.0, 199_999.0, -1.0]);
}

#[test]
fn columns_that_do_not_fit_are_refused() {
    let split = TreeNode::Split { feature: 1, test: Test::Below(0.0), yes: 1, no: 2, missing_is_yes: true };
    let mut builder = ForestBuilder::new(2, 1, FloatType::F32, Aggregate::Sum).unwrap();
    builder.add_tree(&[split, TreeNode::Leaves(vec![1.0]), TreeNode::Leaves(vec![2.0])]).unwrap();
    builder.set_base(&[0.5]).unwrap();
    let (forest, mut scores) =
        (Cpu::detect().compile(&graph_of(builder, &[ElementType::F32; 2])).unwrap(), [0.0; 2]);
    let column = Values::F32(&[-1.0, 0.0]);
    forest.run(&[column; 2], &mut scores).unwrap();
    assert_eq!(scores, [1.5, 2.5]);
    assert_error(
        forest.run(&[column, Values::F32(&[])], &mut scores),
        Input,
        "input 1 has 0 F32 values, not 2 rows",
    );
    assert_error(forest.run(&[], &mut scores), Input, "takes 2 inputs");
}
