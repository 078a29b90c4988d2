//! What SQL cannot show: which buffers are shared, and the input types that no importer declares yet.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, FixedSizeListArray, Float32Array, Float64Array, Int32Array,
    LargeListArray, ListArray, StringArray, UInt64Array,
};
use datafusion::arrow::datatypes::{Float32Type, Int8Type};
use datafusion_predict_runtime::{InputSpec, Meaning, Signature, ValueType, Values};

use super::Argument;
use super::column::Column;
use super::features::{Buffer, Features};

fn input(value_type: ValueType, width: usize, accepts_missing: bool) -> InputSpec {
    InputSpec { name: "input".to_owned(), value_type, width, accepts_missing }
}

fn features(inputs: &[InputSpec], arrays: &[ArrayRef]) -> Result<Features, String> {
    let signature = Signature {
        feature_names: Vec::new(),
        inputs: inputs.to_vec(),
        outputs: 1,
        meaning: Meaning::Values,
        labels: None,
        gives_class: false,
        assumptions: Vec::new(),
        tasks: Vec::new(),
        unsupported_head: None,
    };
    let arguments: Vec<Argument> =
        arrays.iter().map(|array| Argument { name: "x", value: Arc::clone(array).into() }).collect();
    Features::new("m", &signature, &arguments, arrays[0].len(), inputs.len() == 1)
        .map_err(|problem| problem.into_message())
}

fn valid_rows(features: &Features) -> Vec<bool> {
    features.nulls.iter().flatten().collect()
}

/// The same rows as each kind of list. Row `i` is `[2i, 2i + 1]`, or NULL if `i` is in `nulls`.
fn lists(rows: usize, nulls: &[usize]) -> [ArrayRef; 3] {
    let rows = || {
        (0..rows).map(|i| (!nulls.contains(&i)).then_some([Some(2.0 * i as f32), Some(2.0 * i as f32 + 1.0)]))
    };
    [
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(LargeListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(rows(), 2)),
    ]
}

#[test]
fn lists_of_f32_are_not_copied_even_if_sliced_or_with_a_null_row() {
    for nulls in [&[][..], &[5]] {
        for list in lists(12, nulls) {
            let start =
                Column::new(&list).unwrap().values.as_primitive::<Float32Type>().values()[6..].as_ptr();
            let slice = list.slice(3, 8);
            let features =
                features(&[input(ValueType::F32, 2, false)], std::slice::from_ref(&slice)).unwrap();
            let values = match (&features.columns[..], &features.buffers[..]) {
                ([column], []) => column.as_primitive::<Float32Type>().values(),
                ([], [Buffer::F32(values)]) => values,
                _ => panic!("{}", list.data_type()),
            };
            assert_eq!(values.as_ptr(), start, "{}", list.data_type());
            assert_eq!((values[0], values[values.len() - 1]), (6.0, 21.0));
            assert_eq!(features.nulls.map_or(0, |mask| mask.null_count()), nulls.len());
        }
    }
}

#[test]
fn many_null_rows_are_left_out() {
    for list in lists(4, &[0, 2]) {
        let features = features(&[input(ValueType::F32, 2, false)], &[list]).unwrap();
        features.with_values(|values| assert_eq!(values, [Values::F32(&[2.0, 3.0, 6.0, 7.0])]));
        assert_eq!(valid_rows(&features), [false, true, false, true]);
    }
}

#[test]
fn columns_are_dealt_to_typed_inputs_in_order() {
    let inputs = [
        input(ValueType::F64, 1, false),
        input(ValueType::F32, 1, false),
        input(ValueType::F32, 1, false),
        input(ValueType::I64, 1, false),
        input(ValueType::Text, 2, false),
    ];
    let own = Float32Array::from(vec![7.0, 8.0]);
    let arrays: [ArrayRef; 5] = [
        Arc::clone(&lists(2, &[])[0]),
        Arc::new(own.clone()),
        Arc::new(Int32Array::from(vec![-1, 16_777_217])),
        Arc::new(StringArray::from(vec!["a", "b"])),
        Arc::new(DictionaryArray::<Int8Type>::from_iter(["z", "y"])),
    ];
    features(&inputs, &arrays).unwrap().with_values(|values| {
        let text = ["a", "z", "b", "y"].map(Some);
        let expected = [
            Values::F64(&[0.0, 2.0]),
            Values::F32(&[1.0, 3.0]),
            Values::F32(&[7.0, 8.0]),
            Values::I64(&[-1, 16_777_217]),
            Values::Text(&text),
        ];
        assert_eq!(values, expected);
        assert!(matches!(values[2], Values::F32(column) if column.as_ptr() == own.values().as_ptr()));
    });
}

#[test]
fn scalar_columns_reach_a_network_uncopied() {
    let columns = [vec![1.0, 2.0], vec![3.0, 4.0]].map(Float32Array::from);
    let arrays = columns.clone().map(|column| Arc::new(column) as ArrayRef);
    let features = features(&[input(ValueType::F32, 2, false)], &arrays).unwrap();
    let addresses = Vec::from_iter(
        features.columns.iter().map(|column| column.as_primitive::<Float32Type>().values().as_ptr()),
    );
    assert_eq!(addresses, columns.map(|column| column.values().as_ptr()));
}

#[test]
fn a_list_is_dealt_out_to_single_inputs_in_one_pass() {
    for list in lists(21, &[3]) {
        let features =
            features(&[input(ValueType::F32, 1, true), input(ValueType::F32, 1, true)], &[list]).unwrap();
        let expected = |at| Vec::from_iter((0..21).filter(|&row| row != 3).map(|row| (2 * row + at) as f32));
        features
            .with_values(|values| assert_eq!(values, [Values::F32(&expected(0)), Values::F32(&expected(1))]));
        let [Buffer::F32(first), Buffer::F32(second)] = &features.buffers[..] else { panic!() };
        assert_eq!(first.inner().data_ptr(), second.inner().data_ptr());
    }
}

#[test]
fn a_null_is_missing_only_for_an_input_that_accepts_that() {
    let inputs =
        [input(ValueType::F64, 1, true), input(ValueType::Text, 1, true), input(ValueType::F32, 1, false)];
    let arrays: [ArrayRef; 3] = [
        Arc::new(Float64Array::from(vec![None, Some(1.0), Some(2.0)])),
        Arc::new(StringArray::from(vec![Some("a"), None, Some("c")])),
        Arc::new(Float32Array::from(vec![Some(4.0), Some(5.0), None])),
    ];
    let features = features(&inputs, &arrays).unwrap();
    assert_eq!(valid_rows(&features), [true, true, false]);
    features.with_values(|values| {
        assert!(matches!(values[0], Values::F64([missing, 1.0]) if missing.is_nan()), "{values:?}");
        assert_eq!(values[1..], [Values::Text(&[Some("a"), None]), Values::F32(&[4.0, 5.0])]);
    });
}

#[test]
fn an_integer_input_takes_nothing_that_it_cannot_hold() {
    let integers = [input(ValueType::I64, 1, false)];
    let error = |array: ArrayRef| features(&integers, &[array]).err().unwrap();
    assert_eq!(
        error(Arc::new(Float64Array::from(vec![1.5]))),
        "'x' has type Float64, but m takes integers there"
    );
    assert!(error(Arc::new(UInt64Array::from(vec![u64::MAX]))).contains("18446744073709551615"));
}
