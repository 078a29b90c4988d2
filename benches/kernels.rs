//! The CPU kernels on one core, with each instruction set that it has. Throughput is in multiply-adds, values or
//! bytes.

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use datafusion_predict_runtime::cpu::{Cpu, Vectors};
use datafusion_predict_runtime::ir::{Activation, Graph, Linear, Op};
use datafusion_predict_runtime::{Metric, Values};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Each input is this large, so that it comes from memory as a table's rows do.
const INPUT_VALUES: usize = 16 << 20;
/// The rows of one call, as in DataFusion.
const BATCH_ROWS: usize = 8192;

fn random(count: usize, scale: f32) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(count as u64);
    (0..count).map(|_| rng.random_range(-scale..scale)).collect()
}

fn network(widths: &[usize]) -> Graph {
    let mut graph = Graph::new(widths[0]);
    for (layer, pair) in widths.windows(2).enumerate() {
        let weights = random(pair[0] * pair[1], (pair[0] as f32).sqrt().recip());
        let activation = if layer + 2 < widths.len() { Activation::Relu } else { Activation::Identity };
        graph.then(Op::Linear(Linear { activation, ..Linear::new(weights, pair[1]) }.into())).unwrap();
    }
    graph
}

/// Times `graph` on one batch after another. `work` is what it does for a row.
fn time_graph(criterion: &mut Criterion, group: &str, name: &str, graph: Graph, work: usize, input: &[f32]) {
    let rows = BATCH_ROWS.min((1 << 29) / work);
    let graph = Arc::new(graph);
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements((rows * work) as u64));
    for cpu in Cpu::all() {
        let executable = cpu.compile(&graph).unwrap();
        let mut batches = input.chunks_exact(rows * graph.input_width()).cycle();
        let mut output = vec![0.0; rows * graph.output_width()];
        group.bench_function(format!("{name}/{}", cpu.instruction_set()), |bencher| {
            bencher.iter(|| executable.run(&[Values::F32(batches.next().unwrap())], &mut output).unwrap());
        });
    }
}

fn networks(criterion: &mut Criterion) {
    let input = random(INPUT_VALUES, 1.0);
    let shapes =
        [[32, 64, 32, 1], [128, 256, 128, 1], [768, 1024, 1024, 1], [30, 50, 21, 3], [100, 300, 70, 10]];
    for widths in shapes {
        let (graph, name) = (network(&widths), widths.map(|width| width.to_string()).join("-"));
        let work = graph.multiply_adds();
        time_graph(criterion, "network", &name, graph, work, &input);
    }
}

fn functions(criterion: &mut Criterion) {
    const WIDTH: usize = 64;
    let input = random(BATCH_ROWS * WIDTH, 4.0);
    let activations =
        [Activation::Relu, Activation::Tanh, Activation::Sigmoid, Activation::Gelu].map(Op::Activation);
    for op in activations.into_iter().chain([Op::Softmax { log: false }, Op::LayerNorm { epsilon: 1e-5 }]) {
        let (mut graph, name) = (Graph::new(WIDTH), op.to_string());
        graph.then(op).unwrap();
        time_graph(criterion, "function", &name, graph, WIDTH, &input);
    }
}

fn distances(criterion: &mut Criterion) {
    let input = random(4 * INPUT_VALUES, 1.0);
    let mut group = criterion.benchmark_group("distance");
    let cases = [
        (Metric::L2, 100),
        (Metric::L2, 128),
        (Metric::L2, 768),
        (Metric::Cosine, 128),
        (Metric::InnerProduct, 128),
    ];
    for ((metric, width), cpu) in
        cases.into_iter().flat_map(|case| Cpu::all().into_iter().map(move |cpu| (case, cpu)))
    {
        let (query, mut output) = (random(width, 1.0), vec![0.0; BATCH_ROWS]);
        let mut batches = input.chunks_exact(BATCH_ROWS * width).cycle();
        group.throughput(Throughput::BytesDecimal((BATCH_ROWS * width * size_of::<f32>()) as u64));
        group.bench_function(format!("{metric:?}-{width}/{}", cpu.instruction_set()), |bencher| {
            bencher.iter(|| {
                let operands = [Vectors::Each(batches.next().unwrap()), Vectors::Same(&query)];
                cpu.distances::<f32>(metric, operands.into(), width, &mut output, &mut |_| {}).unwrap();
            });
        });
    }
}

criterion_group!(benches, networks, functions, distances);
criterion_main!(benches);
