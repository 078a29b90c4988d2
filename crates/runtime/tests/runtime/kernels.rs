//! Whole graphs on every instruction set, against the f64 reference.

use datafusion_predict_runtime::cpu::{self, Cpu};
use datafusion_predict_runtime::ir::Activation::{Gelu, Identity, Relu, Tanh};
use datafusion_predict_runtime::ir::{BinaryOp, Graph, Linear, Op};
use datafusion_predict_runtime::passes::optimize;
use datafusion_predict_runtime::{ErrorKind, FeatureSource, Values};

use crate::support::allocator::measure;
use crate::support::graphs::{Prepared, Random, chain, on_every_cpu};
use crate::support::reference::evaluate;
use crate::support::{assert_close, assert_error};

/// Each side of every vector length, panel width and change of stride.
const WIDTHS: [usize; 22] =
    [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 25, 31, 33, 47, 49, 64, 65, 81, 129, 256];

const ONE_STEP: (f64, f64) = (1e-5, 1e-5);

#[track_caller]
fn check(graph: &Graph, input: &[f32], tolerance: (f64, f64)) {
    let expected = evaluate(graph, input);
    for cpu in on_every_cpu(graph) {
        let context = format!("{graph} of width {} on {}", graph.input_width(), cpu.instruction_set);
        assert_close(&cpu.run(input), &expected, tolerance, &context);
    }
}

/// Scores the rows of `input` from a column for each feature. Every other column is stored as f64.
fn by_columns(cpu: &Prepared, graph: &Graph, input: &[f32]) -> Vec<f32> {
    let width = graph.input_width();
    let singles =
        Vec::from_iter((0..width).map(|at| Vec::from_iter(input[at..].iter().step_by(width).copied())));
    let doubles = Vec::from_iter(singles.iter().map(|own| Vec::from_iter(own.iter().map(|&x| f64::from(x)))));
    let sources = singles.iter().zip(&doubles).enumerate().map(|(at, (singles, doubles))| match at % 2 {
        0 => FeatureSource::Other {
            bytes: bytemuck::cast_slice(doubles),
            value_bytes: size_of::<f64>(),
            convert: Box::new(|first, to| {
                to.iter_mut().zip(&doubles[first..]).for_each(|(to, &x)| *to = x as f32)
            }),
        },
        _ => FeatureSource::F32(singles),
    });
    let mut output = vec![0.0; input.len() / width * graph.output_width()];
    cpu.executable.run_sources(&Vec::from_iter(sources), &mut output).unwrap();
    output
}

/// A network that uses every kernel.
fn network(random: &mut Random) -> Graph {
    let first = [random.linear(19, 45, Relu), Op::LayerNorm { epsilon: 1e-5 }, random.affine(45, Gelu)];
    let mut graph = chain(19, first);
    graph.push(Op::Binary(BinaryOp::Add), &[3, 1]).unwrap();
    graph.then_with(BinaryOp::Mul, random.constants(45)).unwrap();
    for op in [random.linear(45, 21, Tanh), random.linear(21, 3, Identity), Op::Softmax { log: false }] {
        graph.then(op).unwrap();
    }
    graph
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn every_instruction_set_of_this_processor_is_tested() {
    let names: Vec<&str> = Cpu::all().iter().map(Cpu::instruction_set).collect();
    assert_eq!(names.first(), Some(&Cpu::detect().instruction_set()));
    assert_eq!(names.last(), Some(&"portable"));
    #[cfg(target_arch = "x86_64")]
    assert_eq!(names.contains(&"avx2"), is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"));
    #[cfg(target_arch = "aarch64")]
    assert!(names.contains(&"neon"));
}

#[test]
fn a_linear_layer_of_any_shape() {
    let mut random = Random::new(1);
    for inputs in WIDTHS {
        for outputs in WIDTHS {
            let activation = random.pick(&[Identity, Relu, Tanh]);
            let rows = random.pick(&[1, 2, 5, 7, 11, 25]);
            let graph = chain(inputs, [random.linear(inputs, outputs, activation)]);
            check(&graph, &random.values(rows * inputs), ONE_STEP);
        }
    }
}

#[test]
fn layers_whose_weights_are_read_in_several_slabs() {
    let mut random = Random::new(2);
    for (inputs, outputs) in [(1025, 5), (2051, 37), (9001, 4), (9001, 1), (769, 515)] {
        let graph =
            chain(inputs, [random.linear(inputs, outputs, Relu), random.linear(outputs, 6, Identity)]);
        check(&graph, &random.values(29 * inputs), (1e-4, 1e-4));
    }
}

#[test]
fn row_wise_and_element_wise_steps_of_any_width() {
    let mut random = Random::new(3);
    for width in WIDTHS {
        let input = random.values(13 * width);
        let softmaxes = [false, true].map(|log| Op::Softmax { log });
        for op in [Op::LayerNorm { epsilon: 1e-2 }, random.affine(width, Tanh), Op::Reshape]
            .into_iter()
            .chain(softmaxes)
        {
            check(&chain(width, [op]), &input, ONE_STEP);
        }
        for op in [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div] {
            let mut graph = Graph::new(width);
            graph.then_with(op, random.constants(width)).unwrap();
            check(&graph, &input, ONE_STEP);
        }
    }
}

#[test]
fn any_number_of_rows() {
    let mut random = Random::new(4);
    let graph = network(&mut random);
    for rows in (0..=50).chain([95, 96, 97, 191, 192, 193, 385, 1001]) {
        check(&graph, &random.values(rows * 19), ONE_STEP);
    }
}

#[test]
fn random_graphs_before_and_after_the_passes() {
    for seed in 0..500 {
        let mut random = Random::new(seed);
        let graph = random.graph();
        let rows = random.pick(&[1, 3, 10, 31, 200]);
        let input = random.values(rows * graph.input_width());
        check(&graph, &input, (1e-4, 1e-4));
        check(&optimize(graph, cpu::evaluate), &input, (1e-4, 1e-4));
    }
}

#[test]
fn layer_norm_keeps_its_digits_far_from_zero() {
    let input: Vec<f32> = (0..32).map(|i| 10_000.0 + (i % 4) as f32).collect();
    check(&chain(32, [Op::LayerNorm { epsilon: 1e-5 }]), &input, ONE_STEP);
}

#[test]
fn row_wise_steps_treat_extreme_values_as_pytorch_does() {
    let (nan, inf, ln_half) = (f64::NAN, f64::INFINITY, 0.5f64.ln());
    let [softmax, log_softmax] = [false, true].map(|log| Op::Softmax { log });
    let layer_norm = Op::LayerNorm { epsilon: 1e-5 };
    let mut cases = vec![
        (&softmax, [-inf, 0.0, 0.0], [0.0, 0.5, 0.5]),
        (&softmax, [3e38, -3e38, 0.0], [1.0, 0.0, 0.0]),
        (&log_softmax, [-inf, 0.0, 0.0], [-inf, ln_half, ln_half]),
        (&log_softmax, [3e38, -3e38, 0.0], [0.0, -inf, -3e38]),
        (&layer_norm, [-inf, 0.0, 0.0], [nan; 3]),
        (&layer_norm, [7.0; 3], [0.0; 3]),
    ];
    for op in [&softmax, &log_softmax, &layer_norm] {
        cases.extend([[nan, 0.0, 1.0], [inf, 0.0, 1.0], [-inf; 3]].map(|row| (op, row, [nan; 3])));
    }
    for (op, row, expected) in cases {
        for cpu in on_every_cpu(&chain(3, [op.clone()])) {
            let context = format!("{op} of {row:?} on {}", cpu.instruction_set);
            assert_close(&cpu.run(&row.map(|x| x as f32)), &expected, (1e-6, 0.0), &context);
        }
    }
}

#[test]
fn a_value_that_is_not_finite_is_never_lost_whatever_its_column() {
    let mut random = Random::new(5);
    for width in [1, 3, 8, 19, 37] {
        for special in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut input = random.values(width * width);
            input.iter_mut().step_by(width + 1).for_each(|value| *value = special);
            let layers = [1, 20].map(|outputs| random.linear(width, outputs, Relu));
            let softmaxes = [false, true].map(|log| Op::Softmax { log });
            for op in layers.into_iter().chain(softmaxes).chain([Op::LayerNorm { epsilon: 1e-5 }]) {
                check(&chain(width, [op]), &input, ONE_STEP);
            }
        }
    }
}

#[test]
fn a_zero_weight_does_not_hide_an_infinite_feature() {
    for outputs in [1, 9] {
        let graph = chain(2, [Op::Linear(Linear::new([0.0, 1.0].repeat(outputs), outputs).into())]);
        for cpu in on_every_cpu(&graph) {
            assert_eq!(bits(&cpu.run(&[f32::INFINITY, 1.0])), bits(&vec![f32::NAN; outputs]));
        }
    }
}

#[test]
fn a_row_has_the_same_bits_whatever_its_batch_position_or_neighbours() {
    let mut random = Random::new(6);
    let deep = chain(1100, [random.linear(1100, 50, Relu), random.linear(50, 1, Identity)]);
    for graph in [network(&mut random), deep].into_iter().chain((0..40).map(|seed| Random::new(seed).graph()))
    {
        let (features, outputs) = (graph.input_width(), graph.output_width());
        let mut input = random.values(211 * features);
        input[5 * features] = f32::NAN;
        input[40 * features..41 * features].fill(f32::INFINITY);
        for cpu in on_every_cpu(&graph) {
            let alone: Vec<f32> = input.chunks(features).flat_map(|row| cpu.run(row)).collect();
            for (first, rows) in [(0, 211), (1, 210), (3, 7), (6, 25), (17, 193)] {
                let together = cpu.run(&input[first * features..][..rows * features]);
                let expected = &alone[first * outputs..][..rows * outputs];
                assert_eq!(bits(&together), bits(expected), "{graph} on {}", cpu.instruction_set);
            }
        }
    }
}

#[test]
fn fused_layers_give_the_bits_of_separate_ones() {
    let mut random = Random::new(11);
    for (inputs, hidden) in WIDTHS.into_iter().zip(WIDTHS[..19].iter().rev().copied()) {
        for outputs in [1, 3, 5] {
            let layers = [
                random.affine(inputs, Identity),
                random.linear(inputs, hidden, Gelu),
                random.linear(hidden, 9, Relu),
                random.linear(9, 7, Identity),
                random.linear(7, inputs, Identity),
                random.linear(inputs, outputs, Tanh),
                Op::Softmax { log: false },
            ];
            let (graph, mut input) =
                (chain(inputs, layers.into_iter().take(5 + outputs.min(2))), random.values(250 * inputs));
            (input[inputs], input[3 * inputs]) = (f32::NAN, f32::INFINITY);
            for cpu in on_every_cpu(&graph).iter().filter(|cpu| cpu.instruction_set != "portable") {
                assert!(cpu.executable.fuses_columns(), "{graph} on {}", cpu.instruction_set);
                let alone: Vec<f32> = input.chunks(inputs).flat_map(|row| cpu.run(row)).collect();
                for together in [cpu.run(&input), by_columns(cpu, &graph, &input)] {
                    assert_eq!(bits(&together), bits(&alone), "{graph} on {}", cpu.instruction_set);
                }
            }
        }
    }
}

#[test]
fn columns_give_the_bits_that_rows_give() {
    let mut random = Random::new(10);
    for (width, rows) in [(2, 1), (7, 9), (8, 8), (19, 211), (32, 1000), (65, 15)] {
        let (graph, input) = (chain(width, [random.linear(width, 5, Tanh)]), random.values(rows * width));
        for cpu in on_every_cpu(&graph) {
            let output = by_columns(&cpu, &graph, &input);
            assert_close(&output, &evaluate(&graph, &input), ONE_STEP, cpu.instruction_set);
            assert_eq!(bits(&output), bits(&cpu.run(&input)));
        }
    }
}

#[test]
fn threads_can_share_one_executable() {
    let mut random = Random::new(7);
    let graph = network(&mut random);
    let cpu = &on_every_cpu(&graph)[0];
    let inputs = [(); 4].map(|()| random.values(2000 * 19));
    std::thread::scope(|scope| {
        for input in &inputs {
            let expected = evaluate(&graph, input);
            scope.spawn(move || (0..20).for_each(|_| assert_close(&cpu.run(input), &expected, ONE_STEP, "")));
        }
    });
}

#[test]
fn a_cold_batch_allocates_the_arena_and_a_warm_one_nothing() {
    let mut random = Random::new(8);
    let (graph, input) = (network(&mut random), random.values(5000 * 19));
    let mut output = vec![0.0; 5000 * 3];
    for cpu in on_every_cpu(&graph) {
        let mut run = |rows: usize| {
            measure(|| {
                cpu.executable.run(&[Values::F32(&input[..rows * 19])], &mut output[..rows * 3]).unwrap()
            })
            .1
        };
        let arena = cpu.executable.needs().arena_bytes;
        assert!((arena..arena + 256).contains(&run(1).largest), "{}", cpu.instruction_set);
        assert_eq!([1, 5000, 77].map(|rows| run(rows).calls), [0; 3], "{}", cpu.instruction_set);
    }
}

#[test]
fn buffers_that_are_not_the_same_whole_rows_are_refused() {
    let cpu = &on_every_cpu(&chain(3, [Random::new(9).linear(3, 2, Relu)]))[0];
    for (features, results) in [(6, 2), (7, 4), (6, 5), (0, 2), (3, 0)] {
        let result = cpu.executable.run(&[Values::F32(&vec![0.0; features])], &mut vec![0.0; results]);
        assert_error(result, ErrorKind::Input, " rows of ");
    }
}
