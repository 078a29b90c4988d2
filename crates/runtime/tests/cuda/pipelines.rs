//! Stages in a row, and the copies that they cost.

use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::pipeline::{Operand, Stage};

use super::data::{Column, largest, perceptron, random, selected, values, widen};
use super::query::Query;
use super::reference;
use super::support::{TestGpu, assert_close, open_first, simulator};

#[test]
fn filter_network_and_top_k_find_the_best_rows() {
    let device = TestGpu::open();
    let output = Query::new(&perceptron(&[32, 64, 32, 1]), 300, 1).run(&device.gpu).unwrap();
    assert_eq!(device.launches(), output.kernel_launches());
    // The count, five row numbers and five scores, each rounded up to 8 bytes.
    assert_eq!(output.bytes_downloaded(), 8 + 24 + 24);
    let columns = 300 * (4 + 32 * 4);
    assert!((columns..columns + 8192).contains(&output.bytes_uploaded()));
}

#[test]
fn a_job_is_one_upload_and_one_download_and_weights_go_up_once() {
    let Some(simulator) = simulator() else { return };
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
