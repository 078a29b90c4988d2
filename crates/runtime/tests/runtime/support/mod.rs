//! What the tests share.

pub mod allocator;
pub mod files;
pub mod graphs;
pub mod onnx;
pub mod reference;
pub mod workloads;

use std::fmt::Debug;

use datafusion_predict_runtime::{ErrorKind, Result};

/// Each value is within `absolute + relative * |expected|`. NaN and the infinities must match.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f64], (relative, absolute): (f64, f64), context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let close = match expected {
            _ if expected.is_nan() => actual.to_bits() == f32::NAN.to_bits(),
            _ if expected.is_infinite() => f64::from(actual) == expected,
            _ => (f64::from(actual) - expected).abs() <= absolute + relative * expected.abs(),
        };
        assert!(close, "{context}: value {index} is {actual:e}, not {expected:e}");
    }
}

/// `result` is an error of this kind, and its message holds `phrase`. Returns the message.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, phrase: &str) -> String {
    let error = result.expect_err(phrase);
    let message = error.to_string();
    assert!(message.contains(phrase), "expected \"{phrase}\" in: {message}");
    assert_eq!(error.kind(), kind, "{message}");
    message
}
