//! Vector distances on every instruction set.

use datafusion_predict_runtime::ErrorKind;
use datafusion_predict_runtime::Metric::{self, Cosine, InnerProduct, L2};
use datafusion_predict_runtime::cpu::Vectors::{self, Each, Same};
use datafusion_predict_runtime::cpu::{AsDouble, Cpu, Float, Stored};
use half::f16;

use crate::support::assert_error;
use crate::support::graphs::Random;

const METRICS: [Metric; 3] = [L2, Cosine, InnerProduct];

fn measure<T: Float>(
    cpu: Cpu,
    metric: Metric,
    sides: [Vectors<T>; 2],
    width: usize,
    rows: usize,
) -> Vec<Option<f64>> {
    let (mut output, mut undefined) = (vec![-777.0; rows], Vec::new());
    cpu.distances::<T>(metric, sides.into(), width, &mut output, &mut |row| undefined.push(row)).unwrap();
    (0..rows).map(|row| (!undefined.contains(&row)).then_some(output[row])).collect()
}

/// The distance, and the size of the terms that it is made of, which scales its rounding error.
fn reference<T: Float>(metric: Metric, a: &[T], b: &[T]) -> (Option<f64>, f64) {
    let sum =
        |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&x, &y)| term(x.into(), y.into())).sum::<f64>();
    let (l2, dot) = (sum(|x, y| (x - y) * (x - y)).sqrt(), sum(|x, y| x * y));
    let norms = sum(|x, _| x * x).sqrt() * sum(|_, y| y * y).sqrt();
    match metric {
        L2 => (Some(l2), l2),
        Cosine => ((norms != 0.0).then_some(1.0 - dot / norms), 1.0),
        InnerProduct => (Some(dot), sum(|x, y| (x * y).abs())),
    }
}

/// Compares the columns with each other, and each with the other's first row as a constant.
#[track_caller]
fn check<T: Float>(left: &[T], right: &[T], width: usize, tolerance: f64) {
    let rows = left.len() / width;
    let (first_left, first_right) = (Same(&left[..width]), Same(&right[..width]));
    let (left, right) = (Each(left), Each(right));
    for sides in [[left, right], [left, first_right], [first_left, right], [first_left, first_right]] {
        for (cpu, metric) in Cpu::all().into_iter().flat_map(|cpu| METRICS.map(|metric| (cpu, metric))) {
            for (row, actual) in measure(cpu, metric, sides, width, rows).into_iter().enumerate() {
                let [a, b] = sides.map(|side| match side {
                    Each(values) => &values[row * width..][..width],
                    Same(values) => values,
                    Vectors::At(values, starts) => &values[starts[row]..][..width],
                });
                let (expected, scale) = reference(metric, a, b);
                let close = match (actual, expected) {
                    (Some(actual), Some(expected)) => (actual - expected).abs() <= tolerance * scale,
                    _ => actual == expected,
                };
                let set = cpu.instruction_set();
                assert!(close, "{metric:?}, width {width}, row {row}, {set}: {actual:?}, not {expected:?}");
            }
        }
    }
}

fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// The distance of one pair on each instruction set, in f32 and in f64.
fn of_pair(metric: Metric, a: &[f32], b: &[f32]) -> Vec<Option<f64>> {
    let (wide_a, wide_b) = (widen(a), widen(b));
    let both = |cpu| {
        let narrow = measure(cpu, metric, [Each(a), Same(b)], a.len(), 1);
        [narrow[0], measure(cpu, metric, [Each(&wide_a), Same(&wide_b)], a.len(), 1)[0]]
    };
    Cpu::all().into_iter().flat_map(both).collect()
}

#[test]
fn any_width_and_number_of_rows() {
    let mut random = Random::new(1);
    for width in (1..=35).chain([63, 64, 65, 127, 128, 129, 768, 1001]) {
        for rows in [1, 2, 3, 4, 5, 6, 9, 17, 35] {
            let (left, right) = (random.values(rows * width), random.values(rows * width));
            check(&left, &right, width, 1e-5);
            // Thirds have digits that f32 would lose.
            let thirds = |values| widen(values).iter().map(|value| value / 3.0).collect::<Vec<_>>();
            check(&thirds(&left), &thirds(&right), width, 1e-13);
        }
    }
}

/// Compares `left` as it is stored with the same values widened, against one vector and in a shuffled order.
fn check_stored<T: Stored>(left: &[T], widened: &[T::Wide], query: &[T::Wide]) {
    let (width, rows) = (query.len(), left.len() / query.len());
    let starts = Vec::from_iter((0..rows).rev().map(|row| row * width));
    for (cpu, metric) in Cpu::all().into_iter().flat_map(|cpu| METRICS.map(|metric| (cpu, metric))) {
        let mut expected = measure(cpu, metric, [Each(widened), Same(query)], width, rows);
        for side in [Each(left), Vectors::At(left, &starts)] {
            let (mut output, mut undefined) = (vec![0.0; rows], Vec::new());
            cpu.distances(metric, (side, Same(query)), width, &mut output, &mut |row| undefined.push(row))
                .unwrap();
            let actual =
                Vec::from_iter((0..rows).map(|row| (!undefined.contains(&row)).then_some(output[row])));
            assert_eq!(actual, expected, "{metric:?}, width {width}, {}", cpu.instruction_set());
            expected.reverse();
        }
    }
}

#[test]
fn narrow_types_give_the_bits_of_their_widened_values() {
    let mut random = Random::new(5);
    for width in [1, 7, 15, 16, 17, 31, 32, 33, 100, 128, 300, 4200] {
        let (mut values, query) = (random.values(11 * width), random.values(width));
        values[width..2 * width].fill(0.0);
        let mut halves = Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
        (halves[2 * width], halves[3 * width], halves[4 * width]) =
            (f16::NAN, f16::INFINITY, f16::MIN_POSITIVE_SUBNORMAL);
        check_stored(&halves, &Vec::from_iter(halves.iter().map(|x| x.to_f32())), &query);
        check_stored(&Vec::from_iter(values.iter().map(|&x| AsDouble(x))), &widen(&values), &widen(&query));
        let bytes = Vec::from_iter(values.iter().map(|&x| (x * 200.0) as i8));
        let widened = Vec::from_iter(bytes.iter().map(|&x| f32::from(x)));
        check_stored(&bytes, &widened, &query);
        check_stored(&bytes, &widened, &widened[..width]);
    }
}

#[test]
fn the_sums_of_bytes_are_exact() {
    for width in [256, 257, 4113, 40_000] {
        let (row, query, terms) = (vec![-128i8; width], vec![127.0; width], width as f64);
        for (cpu, side) in
            Cpu::all().into_iter().flat_map(|cpu| [Each(&row[..]), Same(&row[..])].map(|side| (cpu, side)))
        {
            for (metric, expected) in [(L2, (65_025.0 * terms).sqrt()), (InnerProduct, -16_256.0 * terms)] {
                let mut output = [0.0];
                cpu.distances(metric, (side, Same(&query)), width, &mut output, &mut |_| {}).unwrap();
                assert_eq!(output, [expected], "{metric:?}, width {width}, {}", cpu.instruction_set());
            }
        }
    }
}

#[test]
fn rows_that_overflow_or_underflow_f32_are_redone() {
    let mut random = Random::new(2);
    let scales = [1.0, 3e38, 1e25, 1e19, 1e-14, 1e-16, 1e-20, 1e-23, 1e-30, 1e-42, 0.0];
    for width in [1, 5, 16, 37] {
        let mut rows = |scales: &[f32]| -> Vec<f32> {
            scales
                .iter()
                .flat_map(|&scale| random.values(width).into_iter().map(move |x| x * scale))
                .collect()
        };
        for scale in scales {
            check(&rows(&scales), &rows(&[scale; 11]), width, 1e-5);
        }
    }
}

#[test]
fn values_worked_by_hand() {
    let cases: [(_, &[f32], &[f32], _); 13] = [
        (L2, &[10_000.0, 10_000.0], &[10_000.0, 10_000.0], Some(0.0)),
        (L2, &[10_000.0, 10_000.0], &[10_000.0, 10_001.0], Some(1.0)),
        (L2, &[1.0, 2.0], &[4.0, 6.0], Some(5.0)),
        (L2, &[f32::INFINITY, 2.0], &[4.0, 6.0], Some(f64::INFINITY)),
        (L2, &[], &[], Some(0.0)),
        (InnerProduct, &[1.0, 2.0, 3.0], &[4.0, -5.0, 6.0], Some(12.0)),
        (InnerProduct, &[3e38, 3e38], &[3e38, -3e38], Some(0.0)),
        (Cosine, &[1.0, 0.0], &[0.0, 5.0], Some(1.0)),
        (Cosine, &[3.0, 4.0], &[-6.0, -8.0], Some(2.0)),
        (Cosine, &[1.0, 2.0], &[0.0, 0.0], None),
        (Cosine, &[0.0, -0.0], &[1.0, 2.0], None),
        (Cosine, &[0.0, 0.0], &[0.0, 0.0], None),
        (Cosine, &[], &[], None),
    ];
    for (metric, a, b, expected) in cases {
        for actual in of_pair(metric, a, b) {
            assert_eq!(actual, expected, "{metric:?} of {a:?} and {b:?}");
        }
    }
}

#[test]
fn a_cosine_distance_stays_within_its_range_and_is_zero_to_itself() {
    let mut random = Random::new(3);
    for width in 1..200 {
        let a = random.values(width);
        assert!(of_pair(Cosine, &a, &a).iter().all(|&distance| distance == Some(0.0)), "width {width}");
        for factor in [0.3, -0.7] {
            let parallel: Vec<f32> = a.iter().map(|x| x * factor).collect();
            assert!(
                of_pair(Cosine, &a, &parallel)
                    .iter()
                    .all(|distance| (0.0..=2.0).contains(&distance.unwrap()))
            );
        }
    }
}

#[test]
fn nan_in_any_position_leaves_a_distance_undefined() {
    for (metric, position) in METRICS.into_iter().flat_map(|metric| (0..21).map(move |at| (metric, at))) {
        let mut a = [1.0; 21];
        a[position] = -f32::NAN;
        let distances = [of_pair(metric, &a, &[2.0; 21]), of_pair(metric, &[2.0; 21], &a)].concat();
        assert!(distances.iter().all(Option::is_none), "{metric:?}: {distances:?}");
    }
}

#[test]
fn a_distance_is_the_same_whatever_its_batch_and_beside_a_constant_or_a_column() {
    let mut random = Random::new(4);
    for width in [3, 37, 128] {
        let (column, query) = (random.values(43 * width), random.values(width));
        for (cpu, metric) in Cpu::all().into_iter().flat_map(|cpu| METRICS.map(|metric| (cpu, metric))) {
            let one = |row| measure(cpu, metric, [Each(row), Same(&query)], width, 1);
            let alone: Vec<_> = column.chunks(width).flat_map(one).collect();
            assert_eq!(measure(cpu, metric, [Each(&column), Same(&query)], width, 43), alone);
            assert_eq!(measure(cpu, metric, [Same(&query), Each(&column)], width, 43), alone);
            assert_eq!(measure(cpu, metric, [Each(&column), Each(&query.repeat(43))], width, 43), alone);
            assert_eq!(measure(cpu, metric, [Each(&column[width..]), Same(&query)], width, 42), alone[1..]);
            assert_eq!(measure(cpu, metric, [Each(&[]), Same(&query)], width, 0), []);
        }
    }
}

#[test]
fn operands_of_the_wrong_length_are_refused() {
    let values = [1.0f32; 7];
    for sides in [[Each(&values[..]), Same(&values[..3])], [Each(&values[..6]), Same(&values[..2])]] {
        let result = Cpu::detect().distances::<f32>(L2, sides.into(), 3, &mut [0.0; 2], &mut |_| {});
        assert_error(result, ErrorKind::Input, "not 2 vectors of 3 values");
    }
}
