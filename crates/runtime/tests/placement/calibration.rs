//! Calibration on the simulated driver.

use cuda_sim::Simulator;
use datafusion_predict_runtime::ErrorKind;
use datafusion_predict_runtime::cuda::{Gpu, probe};
use datafusion_predict_runtime::gpu::{Element, HostColumn, Pipeline, Predicate, Stage};
use datafusion_predict_runtime::placement::{Fingerprint, Profile, Side, Step, Work, calibrate};

use crate::rates::Rates;
use crate::support::{RATES, price_alone, resources};

pub fn open_all() -> Vec<Gpu> {
    probe().unwrap().iter().map(|info| Gpu::open(info).unwrap()).collect()
}

#[test]
fn it_runs_kernels_and_leaves_no_memory() {
    let simulator = Simulator::acquire();
    simulator.set_devices(2);
    let gpus = open_all();
    let profile = calibrate(&gpus).unwrap();
    println!("{profile}");

    assert!(simulator.launches_on(0) > 0 && simulator.uploads() > 0 && simulator.downloads() > 0);
    assert_eq!(simulator.launches_on(1), 0, "GPUs of one name share their timings");
    assert_eq!(simulator.used_bytes(), 0);
    assert_eq!(profile.fingerprint(), &Fingerprint::current());
    assert_eq!(profile.fingerprint().gpus.len(), 2);
    assert_eq!(Profile::from_json(&profile.to_json().unwrap()).unwrap(), profile);
}

#[test]
fn the_cost_of_opening_is_measured() {
    let simulator = Simulator::acquire();
    simulator.set_opening_time(std::time::Duration::from_millis(300));
    let json: serde_json::Value =
        serde_json::from_str(&calibrate(&open_all()).unwrap().to_json().unwrap()).unwrap();
    assert!(json["gpus"][0]["opening_seconds"].as_f64().unwrap() >= 0.3, "{json}");
}

#[test]
fn gpus_of_different_names_are_each_timed() {
    let simulator = Simulator::acquire();
    simulator.set_devices(2);
    let mut devices = probe().unwrap();
    devices[1].name.push_str(" II");
    let gpus: Vec<Gpu> = devices.iter().map(|info| Gpu::open(info).unwrap()).collect();
    calibrate(&gpus).unwrap();
    assert!(simulator.launches_on(0) > 0 && simulator.launches_on(1) > 0);
    assert_eq!(simulator.used_bytes(), 0);
}

#[test]
fn without_gpus_the_driver_is_not_called() {
    let simulator = Simulator::acquire();
    let profile = calibrate(&[]).unwrap();
    assert_eq!((simulator.calls(), profile.fingerprint().gpus.len()), (0, 0));
}

#[test]
fn sizes_over_the_memory_limit_are_left_out() {
    const LIMIT: usize = 200_000;
    let simulator = Simulator::acquire();
    let gpus = open_all();
    gpus[0].set_memory_limit(Some(LIMIT));
    let json: serde_json::Value =
        serde_json::from_str(&calibrate(&gpus).unwrap().to_json().unwrap()).unwrap();
    for size in json["gpus"][0]["kernels"]["element_wise"].as_object().unwrap().keys() {
        let values: usize = size.split('x').map(|size| size.parse::<usize>().unwrap()).product();
        assert!(values * size_of::<f32>() <= LIMIT, "{size}");
    }

    gpus[0].set_memory_limit(Some(100));
    assert_eq!(calibrate(&gpus).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(simulator.used_bytes(), 0);
}

#[test]
fn a_failing_device_is_an_error() {
    for (call, stays_broken) in [(1, false), (30, false), (150, true)] {
        let simulator = Simulator::acquire();
        let gpus = open_all();
        if stays_broken {
            simulator.fail_from_call(call, 999)
        } else {
            simulator.fail_call(call, 719)
        }
        let error = calibrate(&gpus).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Device, "{error}");
        assert!(error.to_string().starts_with("calibrating cuda:0: "), "{error}");
        assert_eq!(simulator.used_bytes(), 0);
    }
}

#[test]
fn the_launches_that_are_charged_are_the_backends() {
    let _simulator = Simulator::acquire();
    let mut scope = open_all()[0].scope().unwrap();
    let mut launches = |stage: &Stage, repeats| {
        let column = HostColumn { element: Element::F64, width: 1, values: &[0; 8 * 2000], present: None };
        let pipeline = Pipeline { stages: vec![stage.clone(); repeats], outputs: vec![0] };
        scope.submit(&pipeline, 2000, &[column]).unwrap().finish().unwrap().traffic.kernel_launches
    };
    let rates = Rates { gpu_multiply_adds: 1e30, launch_seconds: 1.0, ..RATES };
    let profile = rates.profile(Fingerprint::current()).unwrap();
    for (work, stage) in [
        (Work::Filter, Stage::Filter(Predicate::IsAbsent(0))),
        (Work::TopK, Stage::TopK { column: 0, k: 2, descending: true, absent_first: false, keep_ties: true }),
    ] {
        let charged = price_alone(&profile, Step::new(vec![work], 4, 4), &resources(1, 1), Side::Gpu);
        assert_eq!(charged, (launches(&stage, 2) - launches(&stage, 1)) as f64, "{work:?}");
    }
}
