//! The kernel for trees, against a plain walk of the same nodes.

use std::sync::Arc;

use datafusion_predict_runtime::cuda::{self, GpuModel};
use datafusion_predict_runtime::gpu::{Features, Stage};
use datafusion_predict_runtime::ir::forest::{Aggregate, FloatType, ForestBuilder, Test, TreeNode};
use datafusion_predict_runtime::ir::{ElementType, Fact, Graph, InputSpec, Op, ValueType};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::data::{Column, values};
use super::support::TestGpu;

const ROWS: usize = 300;
const SPLITS: usize = 255;

/// Values on both sides of every kind of edge, some of which only f64 tells apart.
fn edges() -> Vec<f64> {
    let around = |x: f64| [x, x.next_up(), x.next_down(), (x as f32).into(), (x as f32).next_up().into()];
    let centres = [0.0, -0.0, 0.1, -0.1, 1.0, 2.0, 1e-42, -3e38, 1e300, f64::INFINITY, f64::NEG_INFINITY];
    centres.into_iter().flat_map(around).collect()
}

/// A full tree whose leaves number themselves, in the output `output`.
fn tree(rng: &mut StdRng, features: usize, output: usize) -> Vec<TreeNode> {
    let edges = edges();
    let node = |index: usize| {
        if index >= SPLITS {
            return TreeNode::Leaf { output, value: index as f64 };
        }
        let some = Vec::from_iter(edges.choose_multiple(rng, 20).copied());
        let test = [Test::Below(some[0]), Test::AtMost(some[0]), Test::OneOf(some)][index % 3].clone();
        let (feature, missing_is_yes) = (rng.random_range(0..features), rng.random());
        TreeNode::Split { feature, test, yes: 2 * index + 1, no: 2 * index + 2, missing_is_yes }
    };
    (0..=2 * SPLITS).map(node).collect()
}

fn leaf_of(nodes: &[TreeNode], row: &[f64], float_type: FloatType) -> f64 {
    let mut index = 0;
    while let TreeNode::Split { feature, test, yes, no, missing_is_yes } = &nodes[index] {
        let value = if float_type == FloatType::F32 { (row[*feature] as f32).into() } else { row[*feature] };
        let passes = match test {
            _ if value.is_nan() => *missing_is_yes,
            Test::Below(threshold) => value < *threshold,
            Test::AtMost(threshold) => value <= *threshold,
            Test::OneOf(members) => members.contains(&value),
        };
        index = if passes { *yes } else { *no };
    }
    index as f64
}

/// The widths are on both sides of each size of block, and the last is too wide for shared memory.
#[test]
fn every_row_reaches_the_leaves_of_a_plain_walk() {
    let (device, rng) = (TestGpu::open(), &mut StdRng::seed_from_u64(1));
    for (width, count) in [(1, 1), (32, 4), (33, 5), (64, 3), (65, 7), (128, 6), (129, 6)] {
        for float_type in [FloatType::F32, FloatType::F64] {
            let trees = Vec::from_iter((0..count).map(|output| tree(rng, width, output)));
            let mut builder = ForestBuilder::new(width, count, float_type, Aggregate::Sum).unwrap();
            trees.iter().for_each(|nodes| builder.add_tree(nodes).unwrap());
            let mut graph = Graph::with_inputs([Fact::rows(ElementType::F64, width)]);
            graph.push_as(ElementType::F32, Op::Trees(builder.build().into()), &[Graph::INPUT]).unwrap();
            let input =
                InputSpec { name: String::new(), value_type: ValueType::F64, width, accepts_missing: true };
            let Some(GpuModel::Script(script)) = cuda::compile(&Arc::new(graph), &[input], count) else {
                panic!()
            };

            let choices = [edges(), vec![f64::NAN; 4]].concat();
            let rows = Vec::from_iter((0..ROWS * width).map(|_| *choices.choose(rng).unwrap()));
            let stage =
                Stage::Script { script, features: vec![Features { column: 0, width, may_be_missing: true }] };
            let output = device.run(vec![stage], &[1], &[Column::vectors(&rows, width)]);
            let leaves = rows
                .chunks(width)
                .flat_map(|row| trees.iter().map(|nodes| leaf_of(nodes, row, float_type) as f32));
            assert_eq!(
                values::<f32>(&output, 0),
                Vec::from_iter(leaves),
                "{width} features of {float_type:?}"
            );
        }
    }
}
