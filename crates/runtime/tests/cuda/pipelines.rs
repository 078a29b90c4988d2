//! Stages in a row, and the copies that they cost.

use cuda_sim::Simulator;
use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::gpu::{Comparison, Element, HostColumn, Operand, Pipeline, Stage, Term};

use super::data::{Column, filter, largest, network, perceptron, random, selected, values, widen};
use super::query::Query;
use super::reference;
use super::support::{TestGpu, assert_close, open_first, poll_until_done, run_on};

#[test]
fn filter_network_and_top_k_find_the_best_rows() {
    let device = TestGpu::open();
    let output = Query::new(&perceptron(&[32, 64, 32, 1]), 300, 1).run(&device.gpu).unwrap();
    assert_eq!(device.launches(), output.traffic.kernel_launches);
    // The count, five row numbers, five scores and the rows scored, each rounded up to 8 bytes.
    assert_eq!(output.traffic.bytes_downloaded, 8 + 24 + 24 + 8);
    let columns = 300 * (4 + 32 * 4);
    assert!((columns..columns + 8192).contains(&output.traffic.bytes_uploaded));
}

#[test]
fn a_job_is_one_upload_and_one_download_and_weights_go_up_once() {
    let simulator = Simulator::required();
    let (gpu, graph) = (open_first().unwrap(), perceptron(&[6, 9, 1]));
    assert!(!gpu.has_weights(&graph));
    for jobs in 1..=3 {
        Query::new(&graph, 100, jobs).run(&gpu).unwrap();
        assert_eq!((simulator.uploads(), simulator.downloads()), (1 + jobs, jobs));
        assert!(gpu.has_weights(&graph));
    }
}

#[test]
fn a_search_finds_the_farthest_vectors() {
    let device = TestGpu::open();
    let (vectors, query) = (random(1, 200 * 24), widen(&random(2, 24)));
    let expected: Vec<f64> =
        vectors.chunks(24).map(|vector| reference::distance(Metric::L2, &widen(vector), &query)).collect();
    let distance = Stage::Distance { metric: Metric::L2, left: 0, right: Operand::Constant(query.into()) };
    let output = device.run(vec![distance, largest(1, 7)], &[1], &[Column::vectors(&vectors, 24)]);
    let rows = reference::largest(0..200, 7, |row| expected[row]);
    assert_eq!(selected(&output), rows);
    let expected: Vec<f64> = rows.iter().map(|&row| expected[row]).collect();
    assert_close(values::<f64>(&output, 0), &expected, 1e-6, "the distances");
}

#[test]
fn submitting_waits_for_nothing_and_a_task_is_woken_once() {
    let simulator = Simulator::required();
    let (gpu, query) = (open_first().unwrap(), Query::new(&perceptron(&[6, 9, 1]), 100, 1));
    let mut job = query.submit(&mut gpu.scope().unwrap()).unwrap();
    // The simulator runs a kernel only when the host waits or polls.
    assert_eq!(simulator.launches(), 0);
    let calls = simulator.calls();
    assert_eq!(poll_until_done(&mut job), 2);
    // One question, one wait and the event's release, each between entering and leaving the context.
    assert_eq!(simulator.calls() - calls, 3 * 3);
    let launches = simulator.launches();
    let output = job.finish().unwrap();
    query.check(&output);
    assert_eq!(launches, output.traffic.kernel_launches);
}

#[test]
fn each_stage_reads_what_the_earlier_ones_left() {
    let device = TestGpu::open();
    let (encoder, ranker, features) = (perceptron(&[5, 8, 3]), perceptron(&[4, 1]), random(3, 400 * 5));
    let origin = [0.1, -0.2, 0.3];
    let stages = vec![
        network(&encoder, &[0]),
        Stage::Pick { column: 1, index: 2 },
        largest(2, 200),
        Stage::Distance { metric: Metric::L2, left: 1, right: Operand::Constant(origin.into()) },
        filter(3, Comparison::Lt, Term::Float(1.5)),
        network(&ranker, &[1, 3]),
        largest(4, 6),
    ];
    let output = device.run(stages, &[4], &[Column::vectors(&features, 5)]);

    let codes = reference::network(&encoder, &features);
    let code = |row: usize| &codes[row * 3..][..3];
    let distance = |row| reference::distance(Metric::L2, code(row), &origin);
    let rank = |row| {
        let joined: Vec<f32> = code(row).iter().chain([&distance(row)]).map(|&value| value as f32).collect();
        reference::network(&ranker, &joined)[0]
    };
    let mut near = reference::largest(0..400, 200, |row| code(row)[2]);
    near.retain(|&row| distance(row) < 1.5);
    assert!((7..200).contains(&near.len()), "the filter should matter, but keeps {} rows", near.len());
    let rows = reference::largest(near, 6, rank);
    assert_eq!(selected(&output), rows);
    assert_close(values::<f32>(&output, 0), &Vec::from_iter(rows.into_iter().map(rank)), 1e-5, "the ranks");
}

#[test]
fn an_empty_batch_gives_empty_columns_of_the_right_types() {
    let device = TestGpu::open();
    let columns = [Column::vectors::<f32>(&[], 4).present_where(|_| true)];
    let mut stages = vec![
        network(&perceptron(&[4, 9, 2]), &[0]),
        Stage::Class(1),
        Stage::Distance { metric: Metric::Cosine, left: 0, right: Operand::Column(0) },
    ];
    for selection in [None, Some(&[][..])] {
        let pipeline = Pipeline { stages: stages.clone(), outputs: vec![1, 2, 3] };
        let output = run_on(&device.gpu, &pipeline, &columns).unwrap();
        assert_eq!((output.rows(), output.selection(), output.column(0).width), (0, selection, 2));
        assert!(values::<f32>(&output, 0).is_empty());
        assert!(values::<i64>(&output, 1).is_empty());
        assert!(values::<f64>(&output, 2).is_empty());
        stages.extend([filter(2, Comparison::Eq, Term::Signed(1)), largest(3, 5)]);
    }
    assert_eq!((device.launches(), device.gpu.usage().cached_bytes), (0, 0));
}

#[test]
fn vectors_may_have_no_values() {
    let device = TestGpu::open();
    let column = HostColumn { element: Element::F32, width: 0, values: &[], present: None };
    let distance = |metric| Stage::Distance { metric, left: 0, right: Operand::Constant([].into()) };
    let stages = vec![distance(Metric::L2), distance(Metric::Cosine), Stage::Widen(0)];
    let pipeline = Pipeline { stages, outputs: vec![1, 2, 3] };
    let output = device.gpu.scope().unwrap().submit(&pipeline, 2, &[column]).unwrap().finish().unwrap();
    assert_eq!(values::<f64>(&output, 0), [0.0, 0.0]);
    assert_eq!(output.column(1).present, Some(&[0, 0][..]));
    assert!(values::<f64>(&output, 2).is_empty());
    assert!(device.launches() > 0);
}
