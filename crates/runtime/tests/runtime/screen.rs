//! The screen of a search, on every instruction set: it misses no pair that the exact kernel would take.

use std::collections::BTreeSet;

use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::cpu::{Cpu, Rows, Screen, ScreenScratch, Thresholds, Vectors};

use crate::support::graphs::Random;

const ROWS: usize = Screen::MOST_ROWS - 1;

/// Screens with each query's cutoff at its third best row. Returns the kernel's name, and the share of pairs that survive.
fn check(
    cpu: Cpu,
    (metric, descending): (Metric, bool),
    queries: &[f32],
    rows: &[f32],
    width: usize,
) -> (&'static str, f64) {
    let [all_queries, all_rows] =
        [queries, rows].map(|values| Vec::from_iter(values.chunks(width).map(Some)));
    let screen = Screen::new(cpu, metric, descending, width, Rows::F32(&all_queries));
    let (mut needed, mut thresholds, sign) = (Vec::new(), Vec::new(), if descending { -1.0 } else { 1.0 });
    for (query, vector) in queries.chunks(width).enumerate() {
        let mut distances = vec![0.0; all_rows.len()];
        cpu.distances(
            metric,
            (Vectors::Each(rows), Vectors::Same(vector)),
            width,
            &mut distances,
            &mut |_| {},
        )
        .unwrap();
        let mut sorted = distances.clone();
        sorted.sort_by(|a, b| (sign * a).total_cmp(&(sign * b)));
        thresholds.push(screen.threshold(query, sorted[2]));
        let within = (0..).zip(distances).filter(|(_, distance)| sign * distance <= sign * sorted[2]);
        needed.extend(within.map(|(row, _)| [row, query as u32]));
    }
    let (thresholds, mut pairs) = (Thresholds { each: &thresholds, wants_undefined: true }, Vec::new());
    let kernel =
        screen.survivors(Rows::F32(&all_rows), thresholds, &mut ScreenScratch::default(), &mut pairs);
    let found = BTreeSet::from_iter(&pairs);
    let context = format!("{metric:?} {descending}, width {width}, {kernel} on {}", cpu.instruction_set());
    assert_eq!(found.len(), pairs.len(), "{context}");
    assert!(needed.iter().all(|pair| found.contains(pair)), "{context}");
    (kernel, pairs.len() as f64 / (all_queries.len() * all_rows.len()) as f64)
}

fn searches() -> impl Iterator<Item = (Metric, bool)> {
    Metric::ALL.into_iter().flat_map(|metric| [(metric, false), (metric, true)])
}

#[test]
fn integers_screen_ordinary_vectors_and_leave_few_pairs() {
    let mut random = Random::new(1);
    for (width, count) in [(17, 9), (64, 64), (100, 70), (128, 300), (770, 17)] {
        let (queries, rows) = (random.values(count * width), random.values(ROWS * width));
        for (cpu, search) in Cpu::all().into_iter().flat_map(|cpu| searches().map(move |own| (cpu, own))) {
            let (kernel, share) = check(cpu, search, &queries, &rows, width);
            assert!(share < 0.05, "{search:?}, width {width}, {kernel}: {share}");
            #[cfg(target_arch = "x86_64")]
            match cpu.instruction_set() {
                "avx512" if is_x86_feature_detected!("avx512vnni") => assert_eq!(kernel, "int8"),
                "avx2" => assert_eq!(kernel, "int16"),
                _ => assert_eq!(kernel, "f32"),
            }
        }
    }
}

#[test]
fn no_pair_is_missed_at_any_scale_or_shape() {
    let mut random = Random::new(2);
    let shapes: [fn(usize, f32) -> f32; 8] = [
        |_, x| x * 1e-24,
        |_, x| x * 1e-41,
        |_, x| x * 1e17,
        |_, x| 10_000.0 + x / 64.0,
        |_, x| x.signum(),
        |at, x| x * 10f32.powi(at as i32 % 7 * 3 - 9),
        |at, x| if at % 5 == 0 { x } else { 0.0 },
        // Every value is rounded the same way, by nearly half a step.
        |at, x| if at % 33 == 0 { 127.0 } else { (x * 9.0).round() + 0.499 },
    ];
    for (shape, width) in shapes.into_iter().flat_map(|shape| [1, 3, 33].map(|width| (shape, width))) {
        let [queries, rows] = [20, ROWS].map(|count| {
            Vec::from_iter(random.values(count * width).into_iter().enumerate().map(|(at, x)| shape(at, x)))
        });
        for (cpu, search) in Cpu::all().into_iter().flat_map(|cpu| searches().map(move |own| (cpu, own))) {
            check(cpu, search, &queries, &rows, width);
        }
    }
}

#[test]
fn f32_takes_over_where_bytes_are_too_coarse() {
    // Two clusters lie far apart, so the differences within one are lost in its bytes.
    let (mut random, width) = (Random::new(3), 32);
    let mut clustered = |count: usize| {
        let values = random.values(count * width).into_iter().enumerate();
        Vec::from_iter(values.map(|(at, x)| x + if at / width % 2 == 0 { 20.0 } else { -20.0 }))
    };
    let (queries, rows) = (clustered(40), clustered(ROWS));
    for cpu in Cpu::all() {
        let (kernel, share) = check(cpu, (Metric::L2, false), &queries, &rows, width);
        assert!(kernel != "int8" && share < 0.09, "{kernel}: {share}");
    }
}
