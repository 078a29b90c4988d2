//! A failure at each driver call in turn. The simulator asserts, when it is dropped, that nothing leaked.

use cuda_sim::Simulator;
use datafusion_predict_runtime::cuda::Gpu;
use datafusion_predict_runtime::gpu::{Pipeline, Stage};
use datafusion_predict_runtime::{ErrorKind, Result};

use super::data::{Column, perceptron, selected};
use super::query::Query;
use super::support::{open_first, poll_until_done, run_on};

const OUT_OF_MEMORY: i32 = 2;
const UNKNOWN: i32 = 999;

fn small_query() -> Query {
    Query::new(&perceptron(&[3, 5, 1]), 20, 1)
}

/// Counts the driver calls that `work` makes, then runs it once for each with `inject` aimed at that call.
fn fail_each_call(simulator: &Simulator, inject: impl Fn(u64), work: impl Fn() -> Result<()>) {
    let before = simulator.calls();
    work().unwrap();
    let (calls, mut errors) = (simulator.calls() - before, 0);
    assert!(simulator.launches() > 0);
    for call in 1..=calls {
        inject(call);
        if let Err(error) = work() {
            assert!(
                matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory),
                "call {call}: {error}"
            );
            assert!(error.to_string().contains("the CUDA driver could not"), "call {call}: {error}");
            errors += 1;
        }
        simulator.clear_failures();
        assert_eq!((simulator.used_bytes(), simulator.take_findings()), (0, Vec::new()), "call {call}");
    }
    assert!(errors > calls / 2, "only {errors} of {calls} failures were reported");
}

/// Runs `job` on a device of its own. After an error, the pool must be whole and, if `recovers`, usable.
fn on_new_device(recovers: bool, job: impl Fn(&Gpu) -> Result<()>) -> Result<()> {
    let gpu = open_first()?;
    let outcome = job(&gpu);
    assert_eq!(gpu.usage().query_bytes, 0);
    if outcome.is_err() && recovers {
        job(&gpu).unwrap();
    }
    outcome
}

#[test]
fn one_failed_call_gives_the_right_rows_or_an_error_and_the_next_job_works() {
    let simulator = Simulator::required();
    let query = small_query();
    for code in [UNKNOWN, OUT_OF_MEMORY] {
        let work = || on_new_device(true, |gpu| query.run(gpu).map(drop));
        fail_each_call(&simulator, |call| simulator.fail_call(call, code), work);
    }
}

#[test]
fn a_device_lost_at_any_call_leaks_nothing() {
    let simulator = Simulator::required();
    let query = small_query();
    let two_jobs_at_once = |gpu: &Gpu| {
        let mut scope = gpu.scope()?;
        let (first, _abandoned) = (query.submit(&mut scope)?, query.submit(&mut scope)?);
        first.finish().map(|output| query.check(&output))
    };
    let work = || on_new_device(false, two_jobs_at_once);
    fail_each_call(&simulator, |call| simulator.fail_from_call(call, UNKNOWN), work);
}

#[test]
fn a_failure_while_polling_or_in_a_second_download_is_not_forgotten() {
    let simulator = Simulator::required();
    let stage = Stage::TopK { column: 0, k: 1, descending: false, absent_first: false, keep_ties: true };
    let (pipeline, ties) = (Pipeline { stages: vec![stage], outputs: vec![0] }, Column::scalars(&[7u8; 50]));
    let poll = |gpu: &Gpu| {
        let mut job = gpu.scope()?.submit(&pipeline, 50, &[ties.view()])?;
        poll_until_done(&mut job);
        let output = job.finish();
        output.map(|output| assert_eq!(selected(&output), Vec::from_iter(0..50)))
    };
    fail_each_call(&simulator, |call| simulator.fail_call(call, UNKNOWN), || on_new_device(true, poll));
    let wait = |gpu: &Gpu| {
        let output = run_on(gpu, &pipeline, std::slice::from_ref(&ties));
        output.map(|output| assert_eq!(selected(&output), Vec::from_iter(0..50)))
    };
    fail_each_call(&simulator, |call| simulator.fail_call(call, OUT_OF_MEMORY), || on_new_device(true, wait));
}

#[test]
fn a_fault_loses_the_device_until_the_process_restarts() {
    const LOSS: &str = "CUDA_ERROR_ILLEGAL_ADDRESS; restart the process to use this GPU again";
    let simulator = Simulator::required();
    let (gpu, query) = (open_first().unwrap(), small_query());
    let mut scope = gpu.scope().unwrap();
    simulator.fault_after_launches(1);
    assert!(query.submit(&mut scope).unwrap().finish().err().unwrap().to_string().contains(LOSS));
    for error in [
        gpu.check_usable().err().unwrap(),
        query.submit(&mut scope).err().unwrap(),
        gpu.scope().err().unwrap(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Device);
        assert!(error.to_string().contains("lost earlier") && error.to_string().contains(LOSS), "{error}");
    }
    drop((scope, gpu));
    assert!(open_first().err().unwrap().to_string().contains(LOSS));
}

#[test]
fn a_status_from_a_newer_driver_is_reported_by_its_number() {
    let simulator = Simulator::required();
    let gpu = open_first().unwrap();
    simulator.fail_call(1, 123_456);
    let error = gpu.scope().err().unwrap();
    assert_eq!(error.to_string(), "the CUDA driver could not create a stream: error 123456");
    small_query().run(&gpu).unwrap();
}

#[test]
fn the_threads_own_context_is_restored_whichever_call_fails() {
    let (simulator, query) = (Simulator::required(), small_query());
    simulator.set_devices(2);
    for own in [Some(1), None] {
        simulator.set_current_device(own);
        let work = || {
            let outcome = open_first().and_then(|gpu| query.run(&gpu).map(drop));
            assert_eq!(simulator.current_device(), own);
            outcome
        };
        fail_each_call(&simulator, |call| simulator.fail_call(call, UNKNOWN), work);
    }
}
