//! The screen of a join on a distance, against distances in f64.

use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::gpu::{Cutoffs, Stage};
use datafusion_predict_runtime::search::{Cpu, Rows, Screen};

use super::data::{Column, random, selected};
use super::support::TestGpu;

const WIDTH: usize = 19;
const QUERIES: usize = 9;
const ROWS: usize = 1500;
const K: usize = 5;

fn distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let sum =
        |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>();
    match metric {
        Metric::L2 => sum(|a, b| (a - b) * (a - b)).sqrt(),
        Metric::Cosine => 1.0 - sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        Metric::InnerProduct => sum(|a, b| a * b),
    }
}

/// Asserts that each query's best `K` rows and their ties survive, by their rank and then by a threshold. Returns how many
/// pairs survived each way.
fn check(device: &TestGpu, metric: Metric, descending: bool, queries: &[f32], rows: &[f32]) -> [usize; 2] {
    let lists = Vec::from_iter(queries.chunks(WIDTH).map(Some));
    let screen = Screen::new(Cpu::detect(), metric, descending, WIDTH, Rows::F32(&lists));
    let (mut needed, mut thresholds, sign) = (Vec::new(), Vec::new(), if descending { -1.0 } else { 1.0 });
    for (number, query) in queries.chunks(WIDTH).enumerate() {
        let badness = Vec::from_iter(rows.chunks(WIDTH).map(|row| sign * distance(metric, query, row)));
        let mut sorted = Vec::from_iter(badness.iter().copied().filter(|own| !own.is_nan()));
        sorted.sort_by(f64::total_cmp);
        needed
            .extend((0..ROWS).filter(|&row| badness[row] <= sorted[K - 1]).map(|row| row * QUERIES + number));
        thresholds.push(screen.threshold(number, sign * sorted[K - 1]));
    }
    [(vec![f32::NEG_INFINITY; QUERIES], Some(K)), (thresholds, None)].map(|(thresholds, nearest)| {
        let cutoffs = Cutoffs { thresholds, wants_undefined: false, nearest };
        let stage = Stage::Screen { vectors: 0, queries: screen.for_gpu().unwrap().into(), cutoffs };
        let survivors = selected(&device.run(vec![stage], &[], &[Column::vectors(rows, WIDTH)]));
        assert!(needed.iter().all(|pair| survivors.contains(pair)), "{metric:?}, {descending}, {nearest:?}");
        survivors.len()
    })
}

fn every_order() -> impl Iterator<Item = (Metric, bool)> {
    [Metric::L2, Metric::Cosine, Metric::InnerProduct]
        .into_iter()
        .flat_map(|metric| [(metric, false), (metric, true)])
}

#[test]
fn few_more_pairs_survive_than_are_needed() {
    let (device, queries, mut rows) = (TestGpu::open(), random(1, QUERIES * WIDTH), random(2, ROWS * WIDTH));
    rows[0] = f32::NAN;
    for (metric, descending) in every_order() {
        for survivors in check(&device, metric, descending, &queries, &rows) {
            assert!(survivors <= QUERIES * K * 5 / 4, "{survivors} for {metric:?}");
        }
    }
}

#[test]
fn no_needed_pair_is_lost_to_rounding() {
    let device = TestGpu::open();
    let moved = |seed, count, centre: f32, spread: f32| {
        Vec::from_iter(random(seed, count * WIDTH).iter().map(|value| centre + spread * value))
    };
    // The rows differ by less than a product's rounding, repeat, are tiny, or are too large to have a form.
    for (centre, spread) in [(1000.0, 1e-4), (1.0, 1e-7), (0.0, 1e-20), (0.0, 1e19)] {
        for (metric, descending) in every_order() {
            check(&device, metric, descending, &moved(3, QUERIES, 0.0, 1.0), &moved(4, ROWS, centre, spread));
        }
    }
}
