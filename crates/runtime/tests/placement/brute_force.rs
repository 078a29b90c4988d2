//! The placer against a search of every placement, priced from the rates by this file alone.

use std::collections::HashSet;

use datafusion_predict_runtime::placement::{Obstacle, Placer, Resources, Side, Step, Value, Work, Workload};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{MEMORY, RATES, assert_close, chain, profile, resources, step};

fn random_step(random: &mut StdRng, weights: usize) -> Step {
    let work = |random: &mut StdRng| match random.random_range(0..6) {
        0 => Work::Unmeasured,
        1 => Work::Filter,
        2 => Work::TopK,
        3 => Work::Distance { width: random.random_range(1..30), double: random.random() },
        _ => Work::MatrixProduct { inputs: random.random_range(1..20), outputs: random.random_range(1..20) },
    };
    let works = (0..random.random_range(1..3)).map(|_| work(random)).collect();
    let pin = [Some(Side::Cpu), Some(Side::Gpu)].get(random.random_range(0..16)).copied().flatten();
    Step {
        pin,
        has_gpu_kernel: pin.is_some() || random.random_bool(0.9),
        weight_bytes: random.random_range(0..=weights),
        weights_resident: random.random(),
        batches_per_job: random.random_range(1..4),
        working_bytes: if pin.is_none() && random.random_bool(0.05) { MEMORY + 1 } else { 100 },
        ..Step::new(works, random.random_range(0..1000), random.random_range(100..1000))
    }
}

fn random_case(seed: u64, weights: usize) -> (Workload, Resources) {
    let random = &mut StdRng::seed_from_u64(seed);
    let count: usize = random.random_range(1..=12);
    let steps = (0..count).map(|_| random_step(random, weights)).collect();
    let most_bytes = [1_000, 10_000, 40_000][random.random_range(0..3)];
    let values = (0..random.random_range(count..=2 * count)).map(|_| {
        let first_reader = random.random_range(0..=count);
        Value {
            producer: first_reader.checked_sub(1),
            consumers: (first_reader..count).filter(|_| random.random_bool(0.3)).collect(),
            needed_on_host: random.random_bool(0.2),
            bytes: random.random_range(0..most_bytes),
            copies: random.random_range(0..4),
        }
    });
    let workload = Workload { steps, values: values.collect() };
    let threads = random.random_range(1..5);
    (workload, Resources { threads, ..resources(random.random_range(1..6), random.random_range(1..4)) })
}

fn cost(workload: &Workload, resources: &Resources, sides: &[Side]) -> f64 {
    let batches = |step: &Step| (step.rows as f64 / step.rows_per_batch as f64).ceil();
    let partitions = workload.steps.iter().map(batches).fold(1.0, f64::max).min(resources.partitions as f64);
    let on_first_gpu = (0..partitions as usize).filter(|p| p % resources.gpus.len() == 0).count();
    let gpu_share = on_first_gpu as f64 / partitions;
    let copy = |bytes, copies| bytes as f64 / RATES.bytes_per_second + copies as f64 * RATES.latency_seconds;

    let mut total = 0.0;
    let mut copied = HashSet::new();
    for (index, (step, &side)) in workload.steps.iter().zip(sides).enumerate() {
        for work in &step.works {
            let (operations, launches) = match *work {
                Work::MatrixProduct { inputs, outputs } => (inputs * outputs, 1.0),
                Work::Distance { width, .. } => (width, 1.0),
                Work::Filter => (1, 3.0),
                Work::TopK => (1, 4.0),
                _ => (0, 0.0),
            };
            let operations = (operations * step.rows) as f64;
            let jobs = (batches(step) / step.batches_per_job as f64).ceil();
            let launching = jobs * launches * RATES.launch_seconds;
            total += match side {
                Side::Cpu => operations / RATES.cpu_multiply_adds / partitions.min(resources.threads as f64),
                Side::Gpu => (operations / RATES.gpu_multiply_adds + launching) * gpu_share,
            };
        }
        if side == Side::Gpu && !step.weights_resident && step.weight_bytes > 0 {
            total += copy(step.weight_bytes, 1);
        }
        for (id, value) in workload.values.iter().enumerate() {
            let read_across =
                value.consumers.contains(&index) && value.producer.map_or(Side::Cpu, |p| sides[p]) != side;
            let brought_home = value.producer == Some(index) && value.needed_on_host && side == Side::Gpu;
            if (read_across || brought_home) && copied.insert(id) {
                total += copy(value.bytes, value.copies) * gpu_share;
            }
        }
    }
    total
}

fn is_allowed(workload: &Workload, sides: &[Side]) -> bool {
    let steps = || workload.steps.iter().zip(sides);
    let on_gpu = || steps().filter(|&(_, &side)| side == Side::Gpu).map(|(step, _)| step);
    let weights: usize = on_gpu().map(|step| step.weight_bytes).sum();
    steps().all(|(step, &side)| step.pin.is_none_or(|pin| pin == side))
        && (on_gpu().all(|step| step.pin.is_some())
            || on_gpu().all(|step| step.has_gpu_kernel && weights + step.working_bytes <= MEMORY))
}

fn least_cost(workload: &Workload, resources: &Resources) -> f64 {
    let count = workload.steps.len();
    (0..1 << count)
        .map(|bits| (0..count).map(|step| [Side::Cpu, Side::Gpu][bits >> step & 1]).collect::<Vec<_>>())
        .filter(|sides| is_allowed(workload, sides))
        .map(|sides| cost(workload, resources, &sides))
        .fold(f64::INFINITY, f64::min)
}

#[test]
fn the_placers_cost_is_the_least() {
    let (profile, mut divided) = (profile(), 0);
    for seed in 0..600 {
        let (workload, resources) = random_case(seed, MEMORY / 13);
        let placement = Placer::new(&profile, &workload, &resources).unwrap().place();
        assert!(
            !placement.obstacles.contains(&Some(Obstacle::CrowdedOut))
                && is_allowed(&workload, &placement.sides),
            "seed {seed}"
        );
        let least = least_cost(&workload, &resources);
        assert_close(cost(&workload, &resources, &placement.sides), least);
        assert_close(placement.seconds, least);
        assert_close(
            placement.cpu_seconds,
            cost(&workload, &resources, &vec![Side::Cpu; workload.steps.len()]),
        );

        let is_free = |step: usize| workload.steps[step].pin.is_none() && placement.obstacles[step].is_none();
        let chosen: HashSet<Side> = (0..workload.steps.len())
            .filter(|&step| is_free(step))
            .map(|step| placement.sides[step])
            .collect();
        divided += usize::from(chosen.len() == 2);
    }
    assert!(divided > 200, "only {divided} workloads were divided by cost");
}

#[test]
fn a_crowded_gpu_gets_what_fits() {
    let (profile, mut inexact) = (profile(), 0);
    for seed in 0..200 {
        let (workload, resources) = random_case(seed, MEMORY * 2 / 3);
        let placement = Placer::new(&profile, &workload, &resources).unwrap().place();
        assert!(is_allowed(&workload, &placement.sides), "seed {seed}");
        assert_close(placement.seconds, cost(&workload, &resources, &placement.sides));
        if !placement.obstacles.contains(&Some(Obstacle::CrowdedOut)) {
            assert_close(placement.seconds, least_cost(&workload, &resources));
        } else {
            let only_pins: Vec<Side> =
                workload.steps.iter().map(|step| step.pin.unwrap_or(Side::Cpu)).collect();
            assert!(placement.seconds <= cost(&workload, &resources, &only_pins) + 1e-9, "seed {seed}");
            inexact += 1;
        }
    }
    assert!(inexact > 20, "only {inexact} workloads were crowded");
}

/// Too long to search, but a chain's least cost follows from the least for each prefix.
#[test]
fn long_chains_match_dynamic_programming() {
    for seed in 0..40 {
        let random = &mut StdRng::seed_from_u64(seed);
        let sizes: Vec<(usize, usize)> =
            (0..1000).map(|_| (random.random_range(1..9), random.random_range(1..7400))).collect();
        let bytes: Vec<usize> = (0..=1000).map(|_| random.random_range(0..1000 << (seed % 10))).collect();
        let copy = |bytes: usize| 0.5 + bytes as f64 / 1000.0;
        let (mut on_cpu, mut on_gpu) = (0.0, f64::INFINITY);
        for (&(seconds, weights), &input) in sizes.iter().zip(&bytes) {
            (on_cpu, on_gpu) = (
                f64::min(on_cpu, on_gpu + copy(input)) + seconds as f64,
                f64::min(on_gpu, on_cpu + copy(input)) + seconds as f64 / 100.0 + 0.25 + copy(weights),
            );
        }

        let steps = sizes.iter().map(|&(seconds, weight_bytes)| Step { weight_bytes, ..step(seconds) });
        let (workload, mut resources) = (chain(steps.collect(), &bytes), resources(1, 1));
        resources.gpus[0].usable_bytes = usize::MAX;
        let placement = Placer::new(&profile(), &workload, &resources).unwrap().place();
        assert_close(placement.seconds, f64::min(on_cpu, on_gpu + copy(bytes[1000])));
    }
}
