//! The top-k, against a sort.

use std::cmp::Ordering;

use datafusion_predict_runtime::gpu::{Comparison, Pipeline, Stage, Term};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::data::{Column, Value, filter, largest, random, selected, values};
use super::reference;
use super::support::{TestGpu, run_on};

/// Asserts that a top-k of column 0 keeps what a stable sort puts first. `order` compares two values.
fn check<T: Value>(device: &TestGpu, keys: &[Option<T>], order: impl Fn(&T, &T) -> Ordering, stage: Stage) {
    let Stage::TopK { k, descending, absent_first, keep_ties, .. } = stage else { unreachable!() };
    let compare = |&a: &usize, &b: &usize| match (&keys[a], &keys[b]) {
        (Some(a), Some(b)) if descending => order(b, a),
        (Some(a), Some(b)) => order(a, b),
        (a, b) if absent_first => a.is_some().cmp(&b.is_some()),
        (a, b) => a.is_none().cmp(&b.is_none()),
    };
    let mut sorted: Vec<usize> = (0..keys.len()).collect();
    sorted.sort_by(compare);
    let (first, rest) = sorted.split_at(k.min(keys.len()));
    let ties = rest.iter().filter(|row| keep_ties && compare(row, &first[k - 1]).is_eq());
    let mut expected: Vec<usize> = first.iter().chain(ties).copied().collect();
    expected.sort();

    // Absent rows hold values that differ, which must not break their tie.
    let present: Vec<T> = keys.iter().flatten().copied().collect();
    let filled = keys.iter().enumerate().map(|(row, key)| key.unwrap_or(present[row % present.len()]));
    let mut column = Column::scalars(&Vec::from_iter(filled));
    if present.len() < keys.len() {
        column = column.present_where(|row| keys[row].is_some());
    }
    let case = format!("{:?} {stage:?}", T::ELEMENT);
    assert_eq!(selected(&device.run(vec![stage], &[], &[column])), expected, "{case}");
}

fn top(k: usize, descending: bool) -> Stage {
    Stage::TopK { column: 0, k, descending, absent_first: false, keep_ties: false }
}

#[test]
fn every_type_is_ordered_by_all_of_its_bytes() {
    let (device, mut rng) = (TestGpu::open(), StdRng::seed_from_u64(1));
    macro_rules! check {
        ($order:ident: $($type:ty),*) => {$(
            // With few choices for each byte, rows still tie when the later bytes are reached.
            let mut byte = || [0x00, 0x7f, 0x80, 0xff][rng.random_range(0..4)];
            let keys: Vec<_> = (0..60).map(|_| Some(<$type>::from_le_bytes(std::array::from_fn(|_| byte())))).collect();
            let lowest = |index: u8| {
                let mut bytes = [0x41; size_of::<$type>()];
                bytes[0] = index.wrapping_mul(37);
                Some(<$type>::from_le_bytes(bytes))
            };
            for keys in [keys, (0..60).map(lowest).collect()] {
                check(&device, &keys, <$type>::$order, top(7, true));
                check(&device, &keys, <$type>::$order, top(38, false));
            }
        )*};
    }
    check!(cmp: i8, i16, i32, i64, u8, u16, u32, u64);
    check!(total_cmp: f32, f64);
}

#[test]
fn nan_infinities_and_zeros_take_their_places_in_the_total_order() {
    let device = TestGpu::open();
    let narrow = [0.0, f32::NAN, -1.0, f32::INFINITY, -f32::NAN, -0.0, f32::NEG_INFINITY, 1e-45];
    let ascending = [4, 6, 2, 5, 0, 7, 3, 1];
    for column in [Column::scalars(&narrow), Column::scalars(&narrow.map(f64::from))] {
        for k in 1..8 {
            let mut expected = ascending[..k].to_vec();
            expected.sort();
            assert_eq!(
                selected(&device.run(vec![top(k, false)], &[], std::slice::from_ref(&column))),
                expected
            );
        }
        assert_eq!(selected(&device.run(vec![top(2, true)], &[], &[column])), [1, 3]);
    }
}

#[test]
fn ties_and_absent_rows_are_right_under_every_option() {
    let device = TestGpu::open();
    let keys: Vec<Option<i16>> =
        (0..40).map(|row| (row % 4 != 1).then_some(row * 7 % 5 * 200 - 300)).collect();
    for options in 0..8 {
        let [descending, absent_first, keep_ties] = [1, 2, 4].map(|bit| options & bit != 0);
        for k in [1, 6, 10, 11, 30, 31, 40, 41, usize::MAX] {
            check(
                &device,
                &keys,
                i16::cmp,
                Stage::TopK { column: 0, k, descending, absent_first, keep_ties },
            );
        }
    }
}

#[test]
fn ties_are_cut_or_kept_across_blocks() {
    let device = TestGpu::open();
    let keys: Vec<Option<u16>> = (0..3500u32).map(|row| Some((row * 7919 % 13 * 100) as u16)).collect();
    for (k, keep_ties) in [(1, false), (200, false), (1700, false), (200, true), (3499, false)] {
        let stage = Stage::TopK { column: 0, k, descending: true, absent_first: false, keep_ties };
        check(&device, &keys, u16::cmp, stage);
    }
}

#[test]
fn more_ties_than_expected_cost_a_second_download_and_lose_no_row() {
    let device = TestGpu::open();
    let columns = [Column::scalars(&[7u8; 500]), Column::scalars(&Vec::from_iter(0..500i64))];
    let stage = Stage::TopK { column: 0, k: 2, descending: false, absent_first: false, keep_ties: true };
    let output = device.run(vec![stage], &[1], &columns);
    assert_eq!(selected(&output), Vec::from_iter(0..500));
    assert_eq!(values::<i64>(&output, 0), Vec::from_iter(0..500));
    assert!(output.traffic.bytes_downloaded > 8 + 500 * (4 + 8));
}

#[test]
fn keeping_no_rows_needs_no_kernel() {
    let device = TestGpu::open();
    for keep_ties in [false, true] {
        let stage = Stage::TopK { column: 0, k: 0, descending: false, absent_first: false, keep_ties };
        let pipeline = Pipeline { stages: vec![stage, Stage::Widen(0)], outputs: vec![1] };
        let output = run_on(&device.gpu, &pipeline, &[Column::scalars(&[1.0f32, 1.0])]).unwrap();
        assert_eq!(
            (output.rows(), output.selection(), values::<f64>(&output, 0)),
            (0, Some(&[][..]), &[][..])
        );
    }
    assert_eq!(device.launches(), 0);
}

#[test]
fn it_chooses_among_the_selected_rows_however_few_they_are() {
    let device = TestGpu::open();
    let scores = random(2, 1500);
    let columns = [Column::scalars(&scores), Column::scalars(&Vec::from_iter(0..1500u32))];
    for first in [700, 1490, 1497, 1500] {
        let stages = vec![filter(1, Comparison::GtEq, Term::Unsigned(first as u64)), largest(0, 10)];
        let output = device.run(stages, &[0], &columns);
        let rows = reference::largest(first..1500, 10, |row| scores[row].into());
        assert_eq!(selected(&output), rows);
        assert_eq!(values::<f32>(&output, 0), Vec::from_iter(rows.iter().map(|&row| scores[row])));
    }
}

#[test]
fn any_number_of_rows_takes_four_launches() {
    let device = TestGpu::open();
    let scores = random(3, 40_000);
    for k in [1, 10, 3000] {
        let output = device.run(vec![largest(0, k)], &[], &[Column::scalars(&scores)]);
        assert_eq!(selected(&output), reference::largest(0..scores.len(), k, |row| scores[row].into()));
        // Two more put the count and the rows' numbers into the download.
        assert_eq!(output.traffic.kernel_launches, 4 + 2);
    }
}
