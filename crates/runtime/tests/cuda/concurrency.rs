//! One device, used from several threads.

use std::sync::Barrier;
use std::thread;

use cuda_sim::Simulator;
use datafusion_predict_runtime::ErrorKind;

use super::data::perceptron;
use super::query::Query;
use super::support::{TestGpu, open_first};

#[test]
fn threads_that_start_together_upload_shared_weights_once() {
    let simulator = Simulator::required();
    let (gpu, graph, start) = (open_first().unwrap(), perceptron(&[6, 40, 1]), Barrier::new(6));
    thread::scope(|threads| {
        for seed in 0..6 {
            let (query, gpu, start) = (Query::new(&graph, 60, seed), &gpu, &start);
            threads.spawn(move || {
                start.wait();
                query.run(gpu).unwrap();
            });
        }
    });
    assert_eq!((simulator.uploads(), simulator.downloads()), (1 + 6, 6));
}

#[test]
fn threads_that_finish_drop_and_evict_under_a_limit_get_their_own_rows() {
    let (device, graphs) = (TestGpu::open(), [9, 20, 40].map(|hidden| perceptron(&[6, hidden, 1])));
    let gpu = &device.gpu;
    gpu.set_memory_limit(Some(70_000));
    let work = |worker: usize| {
        let mut scope = gpu.scope().unwrap();
        for round in worker * 10..worker * 10 + 10 {
            let query = Query::new(&graphs[round % 3], 20 + round * 37 % 100, round as u64);
            let job = loop {
                match query.submit(&mut scope) {
                    Ok(job) => break job,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
                }
                thread::yield_now();
            };
            if round % 5 == 0 {
                gpu.release_idle();
            }
            if round % 4 != 0 {
                query.check(&job.finish().unwrap());
            }
        }
    };
    thread::scope(|threads| (0..4).for_each(|worker| drop(threads.spawn(move || work(worker)))));
    assert_eq!(gpu.usage().query_bytes, 0);
    assert!(gpu.usage().cached_bytes <= 70_000);
    assert_eq!(device.launches(), gpu.usage().kernel_launches);
}

#[test]
fn each_step_of_a_job_may_be_on_a_new_thread() {
    fn elsewhere<T: Send>(step: impl FnOnce() -> T + Send) -> T {
        thread::scope(|threads| threads.spawn(step).join().unwrap())
    }
    let _driver = Simulator::unless_real_gpu();
    let query = Query::new(&perceptron(&[6, 9, 1]), 100, 1);
    let gpu = elsewhere(|| open_first().unwrap());
    let mut scope = elsewhere(|| gpu.scope().unwrap());
    let mut job = elsewhere(|| query.submit(&mut scope).unwrap());
    elsewhere(|| super::support::poll_until_done(&mut job));
    let output = elsewhere(|| job.finish().unwrap());
    elsewhere(|| drop((scope, gpu)));
    query.check(&output);
    elsewhere(|| drop(output));
}
